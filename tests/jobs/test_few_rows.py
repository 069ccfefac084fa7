"""With few rows, the dev score is cross-validated, and the model has learnt train and dev."""

import collections
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax.cli import summaries
from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds.classification import Classification
from tlm_jax.model.scoring import evaluating
from tlm_jax.read.tasks import folds
from tlm_jax.read.tasks.reading import Example, Task


def task_of(train, dev):
    splits = {"train": train, "dev": dev}
    examples = {name: [Example(t, None, c) for t, c in rows] for name, rows in splits.items()}
    return Task("t", Classification.of([label for _, label in train], paired=False), examples, {})


@given(st.lists(st.sampled_from("abc"), min_size=4, max_size=40), st.integers(0, 9))
def test_folds_spread_each_class_and_keep_copies_together(labels, seed):
    draw = random.Random(seed)
    rows = [(f"{draw.getrandbits(90):x}", label) for label in [*"aabb", *labels]]
    task = task_of(rows[:-2], [*rows[-2:], (rows[0][0].upper(), "a")])
    pooled = folds.pooled(task)
    assert pooled.fingerprint == task.fingerprint and set(pooled.scheme.labels) == {
        "a",
        "b",
        *labels,
    }
    assert pooled.splits["train"] == task.splits["train"] + task.splits["dev"]
    assert pooled.folds[0] == pooled.folds[-1]
    counts = collections.Counter(zip((label for _, label in rows), pooled.folds, strict=False))
    for label in "abc":
        assert np.ptp([counts[label, fold] for fold in range(folds.FOLDS)]) <= 1


def test_a_class_of_one_row_beside_one_other_class_rules_folds_out():
    rows = [(f"{random.Random(n).getrandbits(90):x}", "a") for n in range(20)]
    assert folds.pooled(task_of([*rows, ("the only one", "b")], [("and more", "a")])) is None


def test_labels_that_are_noise_are_learnt_by_heart_and_still_score_as_chance(corpus, tmp_path):
    draw = random.Random(0)
    rows = [
        {"text": " ".join(draw.sample(support.RARE, 6)), "label": draw.choice("abcd")}
        for _ in range(140)
    ]
    task = support.write_jsonl(tmp_path / "noise.jsonl", rows)
    with pretend(step_seconds=0.5, folds=True, report=True):
        results = tlm_jax.fit(
            task, corpus=corpus, minutes=7, metric="accuracy", workdir=(run := tmp_path / "run")
        )
    pooled = len(rows) - results["examples"]["test"]
    assert results["examples"]["train"] == results["examples"]["dev"] == pooled
    assert results["stages"].keys() == {"joint", "finetune"}
    assert json.loads((run / "config.json").read_text())["joint"]["external_only"]
    assert max(results["candidates"].values()) < 42 and results["baseline"]["dev"] < 42
    assert f"on {pooled} cross-validated rows" in summaries.of_choice(results)

    review = support.read_csv(run / "dev_review.csv")
    texts = [row["text"] for row in review]
    truth = np.array([row["label"] for row in review])
    stored = [row["label"] for row in support.read_jsonl(run / "dev_predictions.jsonl")]
    assert results["dev"] == pytest.approx(100 * np.mean(truth == stored))
    model = tlm_jax.load(run)
    for name in ("linear", "network"):
        learnt = model.member(name).outputs(model.chunk(texts)).argmax(1)
        assert np.mean(np.array(model.labels)[learnt] == truth) > 0.8, name

    scored = evaluating.evaluate(model, str(task), None, TaskOptions())
    assert scored["scores"]["accuracy"] == pytest.approx(results["test"])
    assert len(model.earlier["train"]) == pooled and "dev" not in model.earlier


def test_a_class_that_only_dev_has_is_learnt(tmp_path):
    task = support.write_task(tmp_path / "task")
    more = [{"text": f"violin and drum {word}", "label": "music"} for word in support.RARE[:8]]
    support.write_jsonl(task / "dev.jsonl", support.read_jsonl(task / "dev.jsonl") + more)
    with pretend(folds=True):
        results = tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
        assert tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run") == results
    assert tlm_jax.load(tmp_path / "run").predict(["a violin"])[0]["label"] == "music"
