import json
import shutil

from tests import support
from tests.support import command


def test_main_ends_with_a_table_and_its_run_predicts_from_standard_input(records, tmp_path):
    out, errors = command(
        "main", "--config", "base", *support.flags({"records": records}), cwd=tmp_path
    )
    results = json.loads((tmp_path / "runs/base/results.json").read_text())
    assert out.splitlines()[1].split()[:4] == [
        "topics",
        "macro_f1",
        *(f"{results[s]:.2f}" for s in ("dev", "test")),
    ]
    assert out.splitlines()[2].split()[:3] == [
        "linear",
        "model",
        f"{results['baseline']['dev']:.2f}",
    ]
    assert "24/24" in errors and "Attention: plain" in errors
    out, _ = command(
        "predict", "--run", "runs/base", stdin="ship wave tide\n\nsoup oven bread\n", cwd=tmp_path
    )
    assert [json.loads(line)["label"] for line in out.splitlines()] == ["sea", None, "food"]


def test_the_tools_that_take_a_run(run, task, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert "Confusion matrix" in command("evaluate", "--run", copy, "--task", task)[0]
    out, _ = command("attention", "--run", copy, "--task", task, "--out", tmp_path / "heads.png")
    assert "Of 4 heads" in out and (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")
    assert command("report", "--run", copy)[0].strip() == str(copy / "report.html")
    assert support.contents(copy) == support.contents(run)
    for data in copy.glob("checkpoints/finetune/*/weights/ocdbt*/d/*"):
        data.unlink()
    errors = command("predict", "--run", copy, stdin="ship", status=2)[1]
    assert "half copied" in errors and len(errors.splitlines()) == 1
