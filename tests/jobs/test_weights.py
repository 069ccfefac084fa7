"""Rows' weights reach every member. Each text has two labels, and the weights say which wins."""

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax.model import loading

NEXT = {"food": "sea", "sea": "sky", "sky": "food"}


def contested(folder):
    """The true label has twice as many rows, and the next one ten times their weight."""
    train = [row | {"w": 1} for row in 2 * support.examples(150, 0)]
    train += [row | {"label": NEXT[row["label"]], "w": 20} for row in support.examples(150, 0)]
    support.write_jsonl(folder / "train.jsonl", train)
    dev = [row | {"label": NEXT[row["label"]]} for row in support.examples(60, 1)]
    support.write_jsonl(folder / "dev.jsonl", dev)
    return folder


def pairs(count, seed):
    return [row | {"text_pair": row["text"][:-3]} for row in support.examples(count, seed)]


def test_they_travel_in_records_to_the_network_and_the_others(tmp_path):
    task = contested(tmp_path / "task")
    keys = {
        "task.weight_column": "w",
        "selection.method": "none",
        "blend": True,
        "vectors.size": 16,
    }
    tlm_jax.write_records(task, support.config(keys, "quick"), tmp_path / "records")
    keys |= {"records": tmp_path / "records", "task.metric": "accuracy"}
    del keys["task.weight_column"]
    results = support.train(tmp_path / "run", keys, name="quick")
    assert results["candidates"].keys() == {"linear", "vectors", "network", "blend"}
    assert min(results["candidates"].values()) > 70 and results["baseline"]["dev"] > 70


def test_the_aligner_learns_the_weightier_label(tmp_path):
    votes = ("a", 1), ("a", 1), ("b", 20)
    rows = [row | {"label": label, "w": w} for row in pairs(30, 0) for label, w in votes]
    support.write_jsonl(tmp_path / "task/train.jsonl", rows)
    support.write_jsonl(tmp_path / "task/dev.jsonl", (r | {"label": "b"} for r in pairs(20, 1)))
    keys = {"task.path": tmp_path / "task", "task.weight_column": "w", "selection.method": "none"}
    keys |= {"blend": True, "vectors.size": 16, "joint.steps": 0, "finetune.steps": 4}
    support.train(tmp_path / "run", keys, name="quick")
    model = loading.open_model(str(tmp_path / "run"))
    chunk = model.chunk([(row["text"], row["text_pair"]) for row in pairs(20, 1)])
    assert (model.member("aligner").outputs(chunk).argmax(1) == 1).all()


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_sample_weight_decides_in_the_estimators(kind):
    rows = support.examples(120, 0)
    is_sea = np.array([row["label"] == "sea" for row in rows], int)
    y = np.r_[is_sea, is_sea, 1 - is_sea]
    y = {"classes": y, "labels": np.c_[y, 1 - y], "numbers": y + 0.5}[kind]
    texts = [row["text"] for row in rows]
    model = (tlm_jax.TextRegressor if kind == "numbers" else tlm_jax.TextClassifier)(minutes=0.2)
    with pretend():
        plain = model.fit(3 * texts, y).score(texts, y[-120:])
        weighed = model.fit(3 * texts, y, np.repeat([1, 1, 20], 120)).score(texts, y[-120:])
    assert plain < 0.1 < weighed
