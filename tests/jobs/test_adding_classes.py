import json

import numpy as np
import pytest

from tests import support
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.model import loading
from tlm_jax.network.training import inheriting

BARELY = {"joint.steps": 0, "finetune.steps": 1, "finetune.learning_rate": 1e-9}


@pytest.fixture(scope="module")
def wider_task(tmp_path_factory):
    """`harbour` comes between `food` and `sea`, so the old classes get other numbers."""
    return support.write_task(
        tmp_path_factory.mktemp("wider") / "topics",
        lambda row: row | {"label": "harbour"} if "harbour" in row["text"] else row,
    )


def started_from(run):
    return json.loads((run / "manifest.json").read_text())["inputs"]["init_from"]


def test_the_finetune_config_goes_on_from_the_classifier(run, wider_task, tmp_path, caplog):
    keys = {"init_from": run, "task.path": wider_task} | BARELY
    results = support.train(tmp_path, keys, name="finetune")
    assert "whose head is kept" in caplog.text
    model = loading.open_network(run)
    before = model.network.weights(model.mix)["heads"]["task_0"]
    after = support.weights(tmp_path)
    np.testing.assert_allclose(
        after["heads/task_0/dense/kernel"], before["dense"]["kernel"], atol=1e-6
    )
    for name, old in before["out"].items():
        new = after[f"heads/task_0/out/{name}"]
        np.testing.assert_allclose(new[..., [0, 2, 3]], old, atol=1e-6)
        np.testing.assert_allclose(new[..., 1], old.mean(-1), atol=1e-6)
    assert support.train(tmp_path, keys, name="finetune") == results


def test_a_run_from_before_the_key_keeps_its_start(run, wider_task, tmp_path):
    keys = {"init_from": run, "task.path": wider_task} | BARELY
    results = support.train(tmp_path, keys | {"finetune.keep_classes": False}, name="finetune")
    assert "joint step" in started_from(tmp_path)
    manifest, config = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("manifest", "config")
    )
    manifest["format_version"] = 2  # the last that lacked the key
    del manifest["settings"]["finetune.keep_classes"], config["finetune"]["keep_classes"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "config.json").write_text(json.dumps(config))
    support.reseal(tmp_path)
    assert support.train(tmp_path, keys, name="finetune") == results


def test_a_joint_stage_keeps_the_joint_head(run, wider_task, tmp_path):
    joint = {"joint.steps": 1, "joint.learning_rate": 1e-9, "selection.method": "none"}
    support.train(tmp_path, {"init_from": run, "task.path": wider_task} | BARELY | joint)
    name = "heads/task_0/out/kernel"
    wanted = support.weights(run, "joint")[name]
    np.testing.assert_allclose(support.weights(tmp_path)[name][:, [0, 2, 3]], wanted, atol=1e-6)


def test_classes_are_matched_by_name_and_a_dropped_one_goes():
    head = {"out": {"bias": np.array([1.0, 2.0, 9.0])}}
    old, new = Multilabel(("a", "b", "c")), Multilabel(("B", "new", "a"))
    assert inheriting.head_for_classes(head, old, new)["out"]["bias"].tolist() == [2, 1.5, 1]
