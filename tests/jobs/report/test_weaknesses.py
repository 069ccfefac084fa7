import csv
import json
import shutil

import numpy as np
import pytest
from sklearn import metrics

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax.jobs.report import page
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.model.runs.run import Run
from tlm_jax.model.scoring import evaluation_text, weaknesses


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def quote(row):
    return {"text": f"row {row}"}


def test_a_run_from_records_alone_has_each_predictions_row(run, task):
    for split in ("dev", "test"):
        rows = read_csv(run / f"{split}_review.csv")
        given = support.read_jsonl(task / f"{split}.jsonl")
        assert [(r["file"], int(r["line"]), r["text"], r["label"]) for r in rows] == [
            (f"{split}.jsonl", line, r["text"], r["label"]) for line, r in enumerate(given, 1)
        ]
        stored = support.read_jsonl(run / f"{split}_predictions.jsonl")
        assert [(r["predicted"], float(r["confidence"])) for r in rows] == [
            (r["label"], round(max(r["probabilities"].values()), 4)) for r in stored
        ]
        assert list(stored[0]) == ["label", "probabilities"]


def test_the_rows_of_a_file_that_was_cut_keep_their_lines(tmp_path):
    lines = ["text,label", *(f"={r['text']},{r['label']}" for r in support.examples(90, 0))]
    (tmp_path / "all.csv").write_text("\n".join(lines))
    with pretend():
        tlm_jax.fit(tmp_path / "all.csv", minutes=0.2, workdir=tmp_path / "run")
    rows = read_csv(tmp_path / "run/test_review.csv")
    assert {row["file"] for row in rows} == {"all.csv"}
    assert [f"{r['text']},{r['label']}" for r in rows] == [
        "'" + lines[int(row["line"]) - 1] for row in rows
    ]


def test_500_long_names_agree_with_scikit_learn_and_fit_a_terminal():
    rng = np.random.default_rng(0)
    names = tuple(f"{'a_long_name_' * 6}{number}" for number in range(500))
    scheme = Classification(names)
    truth = np.arange(3000) % 500
    logits = rng.standard_normal((3000, 500))
    logits[np.arange(3000), truth] += rng.uniform(2, 14, 3000)
    logits[truth == 7, 9] = 30
    readings = scheme.readings(logits)
    guess = readings.argmax(1)
    found = weaknesses.of(scheme, truth, readings, names, quote)
    f1 = 100 * metrics.f1_score(truth, guess, average=None)
    assert [row["f1"] for row in found["worst_classes"]] == pytest.approx(sorted(f1)[:8])
    pair = found["confused_pairs"][0]
    assert (pair["label"], pair["predicted"], pair["count"]) == (names[7], names[9], 6)
    assert all(int(example["text"][4:]) % 500 == 7 for example in pair["examples"])
    for row in found["coverage"]:
        kept = readings.max(1) >= row["min_confidence"]
        wanted = 100 * kept.mean(), 100 * metrics.accuracy_score(truth[kept], guess[kept])
        assert (row["coverage"], row["accuracy"]) == pytest.approx(wanted)
    rest = {
        "examples": 3000,
        "split": "dev",
        "scores": {},
        "trained_on": None,
        "absent_classes": [],
    }
    text = evaluation_text.as_text(found | rest | scheme.breakdown(truth, guess, names))
    assert len(text.splitlines()) < 100 and max(map(len, text.splitlines())) <= 80


def test_one_of_several_labels_may_be_missed_or_added_alone():
    truth = np.array([[1, 0], [1, 0], [0, 0], [1, 0], [1, 1]], bool)
    readings = np.array([[0.4, 0.1], [0.1, 0.1], [0.2, 0.7], [0.4, 0.6], [0.9, 0.9]])
    found = weaknesses.of(Multilabel(("a", "b")), truth, readings, ("a", "b"), quote)
    assert [tuple(pair.values()) for pair in found["confused_pairs"]] == [
        ("a", None, 2, [quote(1), quote(0)]),
        (None, "b", 1, [quote(2)]),
        ("a", "b", 1, [quote(3)]),
    ]


def test_the_page_leads_with_the_weaknesses(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    found = json.loads((copy / "findings.json").read_text())
    scheme = Classification(("<b>", "y"))
    found |= weaknesses.of(scheme, np.array([0, 1]), np.eye(2)[[1, 1]], scheme.labels, quote)
    (copy / "findings.json").write_text(json.dumps(found))
    support.reseal(copy)
    page.write(Run(str(copy)))
    text = (copy / "report.html").read_text()
    parts = ("confused pairs", "<bdi>&lt;b&gt;</bdi>", "row 0", "When to trust", "Training and")
    assert sorted(parts, key=text.index) == list(parts)
