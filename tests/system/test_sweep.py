import csv
import json
import signal
import statistics

import jax
import pytest

from tests import support
from tests.system.test_interruptions import wait_for
from tlm_jax.network.training import loop
from tlm_jax.study import studies, sweeps


def test_a_sweep_shares_its_work_survives_a_kill_and_picks_by_dev(corpus, task, run, tmp_path):
    arguments = [
        *("--config", "base", "--workdir", tmp_path, "--task", task, "--seeds", 2),
        *support.flags({"corpus.path": corpus, "selection.top_k": 5}),
        *("--grid", "joint.rho2", 1, 5, "--tune", "finetune.learning_rate", 0.5, 5e-3),
    ]
    process = support.start("sweep", *arguments)
    wait_for(process, lambda: len(list(tmp_path.glob("runs/*/*/metrics.jsonl"))) == 2)
    process.kill()
    support.finish(process, -signal.SIGKILL)
    table, _ = support.command("sweep", *arguments)

    assert len(list(tmp_path.glob("data/*"))) == 3
    assert len(list(tmp_path.glob("runs/*/*/results.json"))) == 8
    assert len(list(tmp_path.glob("runs/*/*/checkpoints/joint"))) == 2
    with open(tmp_path / "results.csv") as file:
        lines = {line["row"]: line for line in csv.DictReader(file)}
    assert list(lines) == ["majority class", "TF-IDF, linear model", "joint.rho2=1", "joint.rho2=5"]
    line = lines["joint.rho2=1"]
    assert line["chosen"] == "finetune.learning_rate=0.005" and line["chosen"] in table
    # Its first seed borrowed a joint stage, and still equals a run that stands alone.
    files = (path / "test_predictions.jsonl" for path in (tmp_path / line["run"], run))
    assert next(files).read_bytes() == next(files).read_bytes()
    assert float(line["flops"]) == json.loads((run / "results.json").read_text())["flops"]
    scores = [
        json.loads((path / "results.json").read_text())["test"]
        for path in (tmp_path / line["run"]).parent.iterdir()
        if json.loads((path / "config.json").read_text())["finetune"]["learning_rate"] == 5e-3
    ]
    assert float(line["test"]) == pytest.approx(statistics.mean(scores))
    assert f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" in table
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_continues_on_another_number_of_devices(records, tmp_path, monkeypatch, caplog):
    def sweep(devices, keys):
        monkeypatch.setattr(
            "tlm_jax.network.runtime.devices.find", lambda _: jax.devices()[:devices]
        )
        cells = studies.plan("base", support.TINY | {"records": str(records)} | keys)
        return list(sweeps.run(cells, str(tmp_path), seeds=2, whole_seeds=False))

    def pause_or_fail(self, state, monitor, *rest):
        pause(self, state, monitor, *rest)
        if list(tmp_path.glob("runs/*/*/results.json")):
            raise KeyboardInterrupt

    pause = loop.StageLoop._pause
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.StageLoop, "_pause", pause_or_fail)
        sweep(1, {"joint.accumulation": 2, "finetune.accumulation": 2, "device.remat": True})
    begun = sorted(tmp_path.glob("runs/*/*"))
    (outcome,) = sweep(2, {"mesh.fsdp": 2})
    assert len(begun) == 2 and sorted(tmp_path.glob("runs/*/*")) == begun
    assert (
        "is already finished" in caplog.text and "Continuing from finetune step 10" in caplog.text
    )
    assert all(results["test"] > 80 for results in outcome.results)
