import os

from tlm_jax.jobs import scratch
from tlm_jax.model.runs.run import Run
from tlm_jax.model.timing.budget import Budget


def begun(workdir, task="one"):
    budget = Budget(Run(str(workdir)), 60, 0, None, {"task": task}, choices={"data": {}})
    budget.save()
    os.makedirs(folder := scratch.folder_for(budget), exist_ok=True)
    return folder


def test_a_stopped_job_finds_its_data_again_until_its_workdir_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "cache"))
    folder = begun(tmp_path / "first")
    assert begun(tmp_path / "first") == folder != begun(tmp_path / "first", "another task")
    begun(tmp_path / "second")
    assert os.path.exists(folder)
    (tmp_path / "first/fit.json").unlink()
    other = begun(tmp_path / "second")
    assert os.path.exists(other) and not os.path.exists(folder)
