"""Runs that go on although a checkpoint is damaged, or the model that they began from is gone."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.support import contents, flip, train
from tests.system.test_interruptions import losses, start_hosts
from tlm_jax import TlmError
from tlm_jax.network.training import checkpoints, loop


def stop_after(stage, step, workdir, keys):
    pause = loop.StageLoop._pause

    def pause_and_stop(self, state, monitor, *rest):
        pause(self, state, monitor, *rest)
        if (self._stage.name, monitor.progress.step) == (stage, step):
            raise KeyboardInterrupt

    with mock.patch.object(loop.StageLoop, "_pause", pause_and_stop):  # noqa: SIM117
        with pytest.raises(KeyboardInterrupt):
            train(workdir, keys)


def spoil(run, checkpoint, item):
    files = (
        path for path in (run / "checkpoints" / checkpoint / item).rglob("*") if path.is_file()
    )
    return flip(max(files, key=lambda path: path.stat().st_size))


def test_each_stage_falls_back_on_the_checkpoint_before(records, run, tmp_path, caplog):
    keys = {"records": records, "checkpoint.every": 10}
    stop_after("joint", 24, tmp_path, keys)
    path = spoil(tmp_path, "joint/24", "weights")
    stop_after("finetune", 20, tmp_path, keys)
    assert f"{path.name} is damaged" in caplog.text
    assert "Falling back on the checkpoint before, joint step 20." in caplog.text
    spoil(tmp_path, "finetune/20", "optimizer")
    for path in tmp_path.glob("checkpoints/*/*/[_c]*"):  # Orbax's own two, which have no checksum
        if path.name != checkpoints.CHECKSUMS_FILE:
            path.write_bytes(path.read_bytes()[:30])
    for name in ("model.json", "tokenizer.json", "config.json"):  # a start writes these again
        flip(tmp_path / name)
    with pytest.raises(TlmError, match=r"config\.json is damaged.*Delete it"):
        train(tmp_path, keys)
    (tmp_path / "config.json").unlink()
    train(tmp_path, keys)
    assert "Falling back on the checkpoint before, finetune step 10." in caplog.text
    np.testing.assert_equal(support.weights(tmp_path), support.weights(run))
    assert losses(tmp_path) == losses(run)
    for stage in ("joint", "finetune"):  # the spare ones are gone
        assert len({tuple(checkpoints.saved_steps(str(r), stage)) for r in (tmp_path, run)}) == 1


def test_two_hosts_fall_back_together_and_nothing_is_deleted_without_a_way_on(records, tmp_path):
    keys, run = {"checkpoint.every": 5, "finetune.steps": 0}, tmp_path / "run"
    stop_after("joint", 10, run, keys | {"records": records})
    spoil(run, "joint/10", "weights")
    spoil(run, "joint/5", "optimizer")
    before = contents(run)
    with pytest.raises(TlmError, match=r"joint/10 is damaged.*no sound one before it"):
        train(run, keys | {"records": records})
    assert contents(run) == before
    spoil(run, "joint/5", "optimizer")  # flips the bit back
    first, _ = (support.finish(host)[1] for host in start_hosts(records, run, keys))
    assert "Falling back on the checkpoint before, joint step 5." in first


def test_a_fine_tuned_run_outlives_its_init_from(run, task, tmp_path, caplog):
    source, tuned = shutil.copytree(run, tmp_path / "source"), tmp_path / "tuned"
    keys = {"init_from": source, "task.path": task, "joint.steps": 0}
    stop_after("finetune", 10, tuned, keys)
    shutil.rmtree(source)
    results = train(tuned, keys)
    assert "init_from cannot be opened" in caplog.text
    np.testing.assert_equal(support.weights(tuned), support.weights(run))
    assert train(tuned, keys) == results == json.loads((tuned / "results.json").read_text())
    assert tlm_jax.load(tuned).predict(["ship wave tide"])[0]["label"] == "sea"
    before = contents(tuned)
    other_task = support.write_task(
        tmp_path / "other", lambda row: row | {"text": f"A {row['text']}"}
    )
    for change, options, message in (
        ({"finetune.steps": 9}, {}, "finetune.steps was 40"),
        ({"task.path": other_task}, {}, "made from other inputs"),
        ({"init_from": tmp_path / "mistyped"}, {}, "mistyped does not exist"),
        ({}, {"overwrite": True}, "source does not exist"),
    ):
        with pytest.raises(TlmError, match=message):
            train(tuned, keys | change, **options)
    assert contents(tuned) == before
