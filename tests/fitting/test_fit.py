import json
import shutil

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tests.support import read_jsonl
from tlm_jax import TlmError
from tlm_jax.cli import summaries


def column(path, key):
    return [row[key] for row in read_jsonl(path)]


def probabilities(rows):
    return np.array([list(row["probabilities"].values()) for row in rows])


def assert_predicts_as_stored(run, texts):
    rows = tlm_jax.load(run).predict(texts)
    stored = read_jsonl(run / "test_predictions.jsonl")
    np.testing.assert_allclose(probabilities(rows), probabilities(stored), atol=1e-4)
    return [row["label"] for row in rows]


def test_too_few_minutes_give_the_linear_model_and_say_so(task, tmp_path, caplog):
    with pretend():
        results = tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    assert "too few for a network" in caplog.text and results["choice"] == "linear"
    assert results["test"] > 90 and results["baseline"]["test"] > 90
    assert "The baseline, TF-IDF of the raw text" in summaries.of_choice(results)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert_predicts_as_stored(tmp_path / "moved", column(task / "test.jsonl", "text"))
    with pytest.raises(TlmError, match="no network"):
        tlm_jax.export_hf(moved, tmp_path / "out")


def test_another_request_is_refused_unless_it_overwrites(task, run, tmp_path, caplog):
    with pretend():
        first = tlm_jax.fit(task, minutes=0.2, workdir=tmp_path)
        assert tlm_jax.fit(task, workdir=tmp_path) == first and "already finished" in caplog.text
        with pytest.raises(TlmError, match=r"minutes was 0.2, and is now 0.3"):
            tlm_jax.fit(task, minutes=0.3, workdir=tmp_path)
        with pytest.raises(TlmError, match="nowhere"):
            tlm_jax.fit(task, corpus="nowhere", workdir=tmp_path, overwrite=True)
        assert (tmp_path / "linear.npz").exists()
        again = tlm_jax.fit(task, minutes=0.3, metric="accuracy", workdir=tmp_path, overwrite=True)
        assert again["metric"] == "accuracy"
        with pytest.raises(TlmError, match="did not make"):
            tlm_jax.fit(task, workdir=run)


def test_the_last_lines_tell_a_gap_from_chance():
    results = {
        "task": "tickets",
        "metric": "accuracy",
        "examples": {"dev": 400, "test": 500},
        "candidates": {"linear": 80.0, "blend": 83.0},
        "choice": "blend",
        "test": 84.0,
        "baseline": {"test": 81.0},
        "intervals": {"split": "test", "score": [81.2, 86.9], "gap": [0.4, 5.5]},
    }
    score, gap = summaries.of_choice(results).splitlines()[-2:]
    assert "84.0 (95% interval 81.2 to 86.9)" in score
    assert "81.0" in gap and "+3.0 (+0.4 to +5.5) is more than chance" in gap
    results["intervals"]["gap"][0] = -0.4
    assert summaries.of_choice(results).endswith("could be chance.")


def test_a_bad_corpus_or_repeat_is_refused_before_anything_is_lost(task, index, tmp_path):
    run = tmp_path / "run"
    odd = support.write_jsonl(tmp_path / "odd.jsonl", [{"one": "a b c", "two": "d e f"}])
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=run)
        tlm_jax.fit(task, minutes=0.3, workdir=tmp_path / "other")
        shutil.copytree(index, run / "index")
        before = support.contents(run)
        for arguments, message in (
            ({"corpus": odd, "overwrite": True}, "--corpus_column"),
            ({"corpus": run / "index", "overwrite": True}, "would be replaced"),
            ({"repeat": tmp_path / "other"}, "no repeat of that one"),
            ({"repeat": tmp_path / "nowhere"}, "does not exist"),
        ):
            with pytest.raises(TlmError, match=message):
                tlm_jax.fit(task, workdir=run, **arguments)
        assert support.contents(run) == before
        tlm_jax.fit(task, minutes=0.2, corpus=odd, corpus_column="two", workdir=tmp_path / "odd")


def test_to_overwrite_spares_an_index_that_fit_did_not_make(task, index, tmp_path):
    shutil.copytree(index, tmp_path / "index")
    with pretend():
        for _ in range(2):
            tlm_jax.fit(task, minutes=0.2, workdir=tmp_path, overwrite=True)
    assert support.contents(tmp_path / "index") == support.contents(index)


def test_a_tiny_blend_is_trained_stored_and_predicted_with(task, tmp_path):
    with pretend(step_seconds=10):
        results = tlm_jax.fit(task, minutes=1.3, workdir=tmp_path, metric="accuracy")
    assert list(results["candidates"]) == ["linear", "vectors", "network", "blend"]
    weights = json.loads((tmp_path / "blend.json").read_text())["weights"]
    assert results["choice"] == "blend" and weights.keys() == {"linear", "vectors", "network"}
    texts, truth = (column(task / "test.jsonl", key) for key in ("text", "label"))
    labels = assert_predicts_as_stored(tmp_path, texts)
    assert results["test"] == pytest.approx(100 * np.mean(np.array(labels) == truth))
    assert results["test"] > 90 and tlm_jax.load(tmp_path).embed(texts[:2]).shape == (2, 32)
