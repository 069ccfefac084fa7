"""A task of entities, from its file to everything that a user does with the model."""

import csv
import json
import random
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tlm_jax
from tests import entities, support
from tests.pretending import no_joint_stage, pretend
from tlm_jax import TlmError
from tlm_jax.cli import launcher
from tlm_jax.model import loading

TEXTS, SPANS = zip(*entities.examples(60, 2), strict=True)  # those of test
ODD = [
    "Zoe\u0308",
    "👩\u200d🚒",
    "❤\ufe0f",
    "\u00a0",
    "\r\n",
    "  ",
    "\u200b",
    "ＢＯ",
    "ﬁ",
    "İ",
    "東京",
]
ODD += ["[SEP]", "\ud83d", "\0", "\u0301", "½", "ask ", "flew to ", "Baba", "Dade ", "Kiki", " "]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("spans")
    with pretend(step_seconds=0.5, report=True), no_joint_stage():
        tlm_jax.fit(
            entities.write_task(place / "task", sizes=(1500, 150, 60)), workdir=place / "run"
        )
    return place


@pytest.fixture(scope="module", params=["kept", "network"])
def model(place, request):
    return (tlm_jax.load if request.param == "kept" else loading.open_network)(place / "run")


def tlm(capsys, *arguments):
    with mock.patch("sys.argv", ["tlm", *map(str, arguments)]):
        launcher.main()
    return capsys.readouterr().out


def test_the_printed_score_is_that_of_predict(place, model):
    assert (model.kind, model.labels) == ("spans", ("LOC", "PER"))
    assert entities.f1(model.predict(TEXTS), SPANS) == pytest.approx(model.scores["test"])
    assert model.scores["test"] > 90
    results = json.loads((place / "run/results.json").read_text())
    assert results["dev"] >= results["baseline"]["dev"] == results["candidates"]["crf"] > 90


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from(ODD), max_size=14).map("".join), min_size=1, max_size=6))
def test_a_span_is_its_slice_of_the_text_as_given(model, texts):
    texts = [f"{text} , ask Baba{text}" for text in texts] + texts
    predictions = model.predict(texts)
    assert any(prediction["spans"] for prediction in predictions) or "Baba " not in texts[0]
    for text, prediction in zip(texts, predictions, strict=True):
        end = 0
        for span in prediction["spans"]:
            assert list(span) == ["start", "end", "label", "text", "confidence"]
            assert end <= span["start"] < (end := span["end"])
            assert text[span["start"] : end] == span["text"] == span["text"].strip()
            assert text[end : end + 1] not in ("\u0308", "\u0301", "\ufe0f")
            assert 0 < span["confidence"] < 1


def test_case_is_seen(model):
    marked, plain = model.predict(["baba , ask Dade Kiki .", "baba , ask dade kiki ."])
    assert entities.triples(marked) == [(11, 20, "PER")]
    assert marked["spans"][0]["confidence"] > max([0, *(s["confidence"] for s in plain["spans"])])


def test_a_long_document_loses_no_entity_at_an_edge(model):
    text, spans = entities.example(random.Random(5), clauses=1600)
    assert len(model.chunk([text]).tokens[0]) > 8192
    (found,) = model.predict([text])
    assert {span[:2] for span in entities.triples(found)} >= {span[:2] for span in spans}


def test_options_that_do_not_apply_are_refused(model):
    for call in (
        lambda: model.predict(["a"], top_k=2),
        lambda: model.predict(["a"], explain=2),
        lambda: model.embed(["a"]),
    ):
        with pytest.raises(TlmError, match="marks spans"):
            call()
    with pytest.raises(TlmError, match="single texts"):
        model.predict([("a", "b")])
    assert model.predict([TEXTS[1], "", None], min_confidence=1) == [{"spans": []}] * 3


def test_predict_writes_each_format(place, tmp_path, capsys):
    texts = [" 😀 baba ,\r\n ask Dade Kiki .", "", *TEXTS[:5]]
    with open(tmp_path / "notes.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    wanted = list(map(entities.triples, tlm_jax.load(place / "run").predict(texts)))
    assert wanted[0] == [(16, 25, "PER")]
    readers = {
        "jsonl": support.read_jsonl,
        "csv": lambda out: [{"spans": json.loads(row["spans"])} for row in support.read_csv(out)],
        "parquet": lambda out: pq.read_table(out).to_pylist(),
    }
    for ending, read in readers.items():
        out = tmp_path / f"out.{ending}"
        tlm(
            capsys,
            "predict",
            "--run",
            place / "run",
            "--input",
            tmp_path / "notes.csv",
            "--out",
            out,
        )
        assert list(map(entities.triples, read(out))) == wanted


def test_evaluate_names_each_way_to_go_wrong(place, tmp_path, capsys):
    text = "<b> baba , ask Dade Kiki , flew to Baba ."
    labels = [[], [[0, 3, "PER"]], [[20, 24, "PER"], [35, 39, "PER"]]]
    task = support.write_jsonl(tmp_path / "a.jsonl", [{"text": text, "spans": s} for s in labels])
    command = "evaluate", "--run", place / "run", "--task", task
    found = json.loads(tlm(capsys, *command, "--json"))
    counts = {way: its["count"] for way, its in found["span_mistakes"].items()}
    assert counts == {"missed": 1, "spurious": 4, "wrong_bounds": 1, "wrong_type": 1}
    assert found["classes"]["PER"]["examples"] == 3
    assert "Kiki (PER) → Dade Kiki (PER)" in tlm(capsys, *command)


def test_compare_suggest_and_fit_again(place, tmp_path, capsys):
    pool = [text for text, _ in entities.examples(40, 7)] + [f"@{TEXTS[0][:9]} , ask Baba ."]
    support.write_jsonl(tmp_path / "pool.jsonl", ({"text": text} for text in pool))
    more = tmp_path / "more.csv"
    tlm(
        capsys, "suggest", "--run", place / "run", "--input", tmp_path / "pool.jsonl", "--out", more
    )
    rows = support.read_csv(more)
    with open(more, "w", newline="") as file:  # all but the first are labelled as guessed
        labelled = ([row["text"], row["guess"]] for row in rows[1:])
        csv.writer(file).writerows([["text", "label"], [rows[0]["text"], ""], *labelled])
    with pretend(report=True):
        results = tlm_jax.fit(place / "task", more=more, minutes=0.2, workdir=tmp_path / "run")
    assert (results["choice"], results["examples"]["train"]) == ("crf", 1500 + len(rows) - 1)

    runs = place / "run", tmp_path / "run"
    found = json.loads(tlm(capsys, "compare", *runs, "--task", place / "task", "--json"))
    assert found["models"][1]["score"] == pytest.approx(results["test"])


def test_the_report_shows_mistakes_as_text_and_confidences_are_calibrated(tmp_path):
    def noisy(rng):
        text, spans = entities.example(rng)
        return text + " <i>", [span for span in spans if rng.random() < 0.7]

    task = entities.write_task(tmp_path / "task", noisy, (600, 600, 900))
    with pretend(report=True):
        tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert "Spurious: " in page
    assert "&lt;i&gt;" in page
    assert "<i>" not in page
    found = support.read_jsonl(tmp_path / "run/test_predictions.jsonl")
    rows = zip(found, entities.examples(900, 2, noisy), strict=True)
    pairs = [
        (span["confidence"], triple in true)
        for prediction, (_, true) in rows
        for span, triple in zip(prediction["spans"], entities.triples(prediction), strict=True)
    ]
    confidence, accuracy = np.mean(pairs, 0)
    assert confidence == pytest.approx(accuracy, abs=0.05)


def test_a_script_with_no_spaces(tmp_path):
    with pretend():
        task = entities.write_task(tmp_path / "task", entities.thai_example)
        assert tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")["test"] > 90


def test_joint_training_beside_a_classifier_on_a_mesh_and_from_that_run(task, corpus, tmp_path):
    def long(rng):
        return entities.example(rng, clauses=rng.choice([1, 2, 12]))

    spans = entities.write_task(tmp_path / "names", long, (150, 30, 30))
    values = {"task.path": [str(spans), str(task)], "corpus.path": str(corpus), "mesh.fsdp": 2}
    values |= {"finetune.steps": 120, "vocabulary.size": 600, "finetune.adversarial": 0}
    values |= {"model.primed": True, "model.heads": 4, "model.local_layers": 1, "model.window": 2}
    values["finetune.learning_rate"] = 0.02
    results = support.train(tmp_path / "run", values, devices=4)["tasks"]["names"]
    assert results["test"] > 70
    model = tlm_jax.load(tmp_path / "run/tasks/names")
    texts, truths = zip(*entities.examples(30, 2, long), strict=True)
    assert entities.f1(model.predict(texts), truths) == pytest.approx(results["test"])

    values = {key: value for key, value in values.items() if key.startswith("finetune")}
    values |= {"records": tmp_path / "run/records", "joint.steps": 0}
    again = support.train(tmp_path / "again", values | {"init_from": tmp_path / "run"})
    assert again["tasks"]["names"]["baseline"] == results["baseline"]  # from the RECORDS alone
    assert again["tasks"]["names"]["test"] > 70
