"""`compare` and `suggest`, on linear models."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import tlm_jax
from tests import support
from tests.model.stand_ins import model_of
from tests.pretending import pretend
from tlm_jax import TlmError
from tlm_jax.cli import launcher
from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds.classification import Classification
from tlm_jax.study import comparing, comparison_text, suggesting


def fit(folder, name, rows, **options):
    path = support.write_jsonl(folder / f"{name}.jsonl", rows)
    with pretend():
        return tlm_jax.fit(path, minutes=0.2, workdir=folder / name, **options)["workdir"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first has never met `food`, so its classes have other numbers."""
    folder = tmp_path_factory.mktemp("runs")
    lacking = [row for row in support.examples(150, 1) if row["label"] != "food"]
    return fit(folder, "old", lacking), fit(folder, "new", support.examples(150, 2))


def compare(models, task, metric=None):
    return comparing.compare(list(models), str(task), None, metric, TaskOptions())


def test_both_are_scored_on_rows_that_neither_was_trained_on(runs, tmp_path):
    fresh = support.examples(90, 3)
    met = [support.read_jsonl(f"{run}.jsonl")[:40] for run in runs]
    report = compare(runs, support.write_jsonl(tmp_path / "t.jsonl", fresh + met[0] + met[1]))
    assert report["best"] == runs[1] and 55 < report["trained_on"] == 170 - report["scored"]

    report = compare(runs, support.write_jsonl(tmp_path / "t.jsonl", fresh))
    assert report["trained_on"] == 0
    truth = np.array([row["label"] for row in fresh])
    is_right = []
    for run, found in zip(runs, report["models"], strict=True):
        guess = [row["label"] for row in tlm_jax.load(run).predict(r["text"] for r in fresh)]
        assert found["score"] == pytest.approx(
            100 * metrics.f1_score(truth, guess, average="macro")
        )
        assert found["bytes"] > 0 < found["texts_a_second"]
        is_right.append(truth == guess)
    assert len(found["rows_fixed"]) == (is_right[1] & ~is_right[0]).sum() >= 25
    assert found["classes_gained"][0]["name"] == "food" and found["gap_interval"][0] > 0
    assert f"{runs[1]} is best" in comparison_text.as_text(report)


def test_a_model_cannot_be_told_from_itself_and_its_own_file_gives_its_test(runs):
    report = compare([runs[1], f"{runs[1]}/"], f"{runs[1]}.jsonl", "accuracy")
    assert report["split"] == "test" and report["best"] == runs[1] and report["lead"]["gap"] == 0
    assert "cannot tell" in comparison_text.as_text(report)


def test_regressions_are_compared_and_are_not_mixed_with_classes(runs, tmp_path):
    models = [fit(tmp_path, f"r{n}", support.scored_pairs(n, n)) for n in (60, 200)]
    task = support.write_jsonl(tmp_path / "t.jsonl", support.scored_pairs(80, 9))
    assert "pearson" in comparison_text.as_text(compare(models, task))
    for given, message in (
        ([runs[0], models[0]], "is a classification"),
        (runs[:1], "at least two"),
    ):
        with pytest.raises(TlmError, match=message):
            compare(given, task)


def test_suggestions_are_new_and_unsure_and_fit_reads_them_back(runs, tmp_path, monkeypatch):
    labelled = support.read_jsonl(f"{runs[0]}.jsonl")
    fresh = support.examples(300, 4)
    pool = [{"id": n, "text": row["text"]} for n, row in enumerate(fresh + labelled + fresh)]
    source, out = support.write_jsonl(tmp_path / "pool.jsonl", pool), tmp_path / "next.csv"
    flags = f"--run={runs[0]} --input={source} --rows=30 --out={out} --keep=id"
    monkeypatch.setattr("sys.argv", ["tlm", "suggest", *flags.split()])
    launcher.main()
    rows = support.read_csv(out)
    assert list(rows[0]) == ["id", "text", "guess", "confidence", "label"]
    assert all(pool[int(row["id"])]["text"] == row["text"] and not row["label"] for row in rows)
    truth = {row["text"]: row["label"] for row in fresh}
    answers = [truth[text] for text in {row["text"] for row in rows}]
    assert len(answers) == 30 and answers.count("food") > 12  # it has never met that class

    lines = out.read_text().splitlines()
    filled = [line + truth[row["text"]] for line, row in zip(lines[1:], rows, strict=True)]
    out.write_text("\n".join([lines[0], *filled]))
    words = "fit", f"{runs[0]}.jsonl", str(out), "--minutes=0.2", f"--workdir={tmp_path}/run"
    monkeypatch.setattr("sys.argv", ["tlm", *words])
    with pretend():
        launcher.main()
    assert tlm_jax.load(tmp_path / "run").predict(["soup and bread"])[0]["label"] == "food"
    report = compare([f"{tmp_path}/run", runs[0]], f"{runs[0]}.jsonl")
    own = json.loads((tmp_path / "run/results.json").read_text())
    assert (report["split"], report["models"][0]["score"]) == ("test", own["test"])


def undecided():
    return model_of(Classification(("a", "b")), outputs=lambda c: np.zeros((len(c.texts), 2)))


def test_suggestions_are_unlike_each_other():
    alike = [f"my parcel number {n} is late" for n in range(100)]
    others = ["wrong colour", "refund please", "app crashes", "forgot password"]
    chosen = suggesting.choose(undecided(), alike + others, 10)
    assert set(others) < {candidate.text for candidate in chosen}


def test_suggesting_takes_no_more_memory_for_more_texts():
    def peak(count):
        tracemalloc.start()
        suggesting.choose(
            undecided(), (f"text {n}" for n in itertools.islice(itertools.count(), count)), 10
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(300)  # imports
    assert peak(60_000) < 1.3 * peak(15_000)
