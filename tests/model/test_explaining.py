"""Explanations, of models whose reasons are known."""

import collections
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tests.model.stand_ins import model_of
from tests.pretending import pretend
from tlm_jax.cli import launcher
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression

WORTH = {"superb": 3.0, "fine": 1.0, "dull": -2.0}


def worth(text):
    sides = [text] if isinstance(text, str) else text
    return sum(value * side.count(word) for side in sides for word, value in WORTH.items())


def counting(scheme, seen=None):
    """Its last output is the sum of its words' worth, and any other is 0."""

    def outputs(chunk):
        if seen is not None:
            seen.extend(chunk.texts)
        return np.array([[0] * (scheme.outputs - 1) + [worth(text)] for text in chunk.texts])

    return model_of(scheme, outputs=outputs)


def reasons(model, text, count=3):
    (row,) = model.predict([text], explain=count)
    return [(why["text"], why["weight"]) for why in row["explanation"]]


@pytest.mark.parametrize("kind", [Classification, Multilabel])
def test_a_words_weight_is_its_share_of_the_log_odds(kind):
    model = counting(kind(("bad", "good")))
    assert reasons(model, 'A fine cast, "superb", if dull.', 2) == [("superb", 3), ("fine", 1)]


def test_the_reasons_are_those_of_the_label_that_was_given():
    assert reasons(counting(Classification(("bad", "good"))), "fine but dull", 1) == [("dull", 2)]
    none = counting(Multilabel(("good",)))
    assert reasons(none, "fine but dull", 1) == [("dull", 2)]


def test_a_regressions_words_are_ranked_by_size_and_keep_their_sign():
    model = counting(Regression(deviation=10.0))
    assert reasons(model, "fine but dull", 2) == [("dull", -20), ("fine", 10)]


def test_either_text_of_a_pair_can_decide():
    model = counting(Classification(("bad", "good"), paired=True))
    assert reasons(model, ("a fine one", "a superb one"), 2) == [("superb", 3), ("fine", 1)]


@given(st.integers(0, 300), st.integers(0, 300))
def test_a_long_text_takes_few_trials_and_its_phrase_holds_the_word(before, after):
    seen = []
    model = counting(Classification(("bad", "good")), seen)
    ((phrase, weight),) = reasons(model, "so " * before + "superb" + " on" * after, 1)
    assert len(seen) <= 20 and weight == 3 and "superb" in phrase
    assert len(phrase.split()) <= 1 + (before + after) / 20


@given(st.text(" \n\u00a0.'aé\u0301😀日本ไม่ดี", max_size=60), st.integers(1, 30))
def test_phrases_are_parts_of_the_text_as_it_was_given(text, count):
    found = reasons(counting(Classification(("bad", "good"))), text, count)
    assert len(found) <= count and bool(found) == bool(text.strip())
    assert all(phrase.strip() and phrase in text for phrase, _ in found)
    assert collections.Counter("".join(phrase for phrase, _ in found)) <= collections.Counter(text)


def test_the_command_gives_the_same_rows_in_each_format(task, tmp_path, monkeypatch):
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    rows = [{"id": 7, "text": "Near the old ship."}, {"id": "x", "text": ""}]
    source = support.write_jsonl(tmp_path / "in.jsonl", rows)
    for ending in ("jsonl", "csv", "parquet"):
        flags = f"--run={tmp_path}/run --input={source} --out={tmp_path}/out.{ending} --keep=id"
        monkeypatch.setattr("sys.argv", ["tlm", "predict", *flags.split(), "--explain=1"])
        launcher.main()
    full, empty = support.read_jsonl(tmp_path / "out.jsonl")
    assert full["explanation"][0]["text"] == "ship" and empty["explanation"] == []
    assert (
        json.loads(support.read_csv(tmp_path / "out.csv")[0]["explanation"]) == full["explanation"]
    )
    first, second = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert (first["id"], first["label"], first["explanation"]) == ("7", "sea", full["explanation"])
    assert first["probabilities.sea"] == full["probabilities"]["sea"] and second["label"] is None
    with pytest.raises(tlm_jax.TlmError, match="explain must be at least 1"):
        tlm_jax.load(tmp_path / "run").predict(["a"], explain=0)
