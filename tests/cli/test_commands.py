import pytest

from tests.support import command
from tlm_jax.cli import console
from tlm_jax.errors import StoppedError


def test_the_data_tools_chain_and_never_import_jax(corpus, task, tmp_path):
    steps = [
        ("Indexed 600 passages", "build_index", "--corpus", f"{corpus}/*.jsonl", "--out", "index"),
        (
            "of the corpus",
            "select_data",
            "--index",
            "index",
            "--task",
            task,
            "--top-k",
            3,
            "--out",
            "wide",
        ),
        ("K=1", "select_data", "--selection", "wide", "--top_k", 1, "--out", "narrow"),
        (
            "90 train",
            "write_records",
            "--selection",
            "narrow",
            "--task",
            task,
            "--config",
            "cpu",
            "--out",
            "records",
        ),
    ]
    for result, *arguments in steps:
        out, errors = command(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.split("|")[-1].strip() for line in errors.splitlines()}
        assert result in out and "tlm_jax.jobs.data_steps" in imported and "jax" not in imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main", "--config", "base", "--config.joint.stpes=1"], "joint.stpes"),
        (["main", "--config", "nope"], "There is no config nope"),
        (["main"], "--config"),
        (["build_index", "--corpus", "missing", "--out", "x"], "missing does not exist"),
        (
            ["build_index", "--corpus", ".", "--out", "x", "--max_word", "3"],
            "Did you mean --max_words?",
        ),
        (
            ["select_data", "--index", "missing", "--task", "t", "--out", "x"],
            "missing does not exist",
        ),
    ],
)
def test_a_mistake_exits_2_with_one_line(tmp_path, arguments, message):
    out, errors = command(*arguments, status=2, cwd=tmp_path)
    assert out == "" and len(errors.splitlines()) == 1 and message in errors
    assert not list(tmp_path.iterdir())


def test_a_stopped_run_is_told_to_repeat_its_command_as_it_was(monkeypatch, capsys):
    def stopped():
        raise StoppedError("Run the same command to continue.")

    monkeypatch.setattr("sys.argv", ["main", "--overwrite"])
    monkeypatch.setattr("tlm_jax.store.progress.show", lambda: None)
    with pytest.raises(SystemExit, match="143"):
        console.run(stopped)
    assert capsys.readouterr().err == "Run the same command to continue.\n"
