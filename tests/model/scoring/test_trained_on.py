import dataclasses
import json

import pytest

import tlm_jax
from tests import support
from tlm_jax.config.schema import TaskOptions
from tlm_jax.model.scoring import evaluating, evaluation_text
from tlm_jax.model.scoring.split import Origin
from tlm_jax.read.tasks import reading

ROWS = support.examples(120, 5)
READING = {"task.split_seed": 7, "task.label_separator": "|", "task.text_column": "said"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """From RECORDS, so that the run's config says nothing of how the file was read."""
    folder = tmp_path_factory.mktemp("own")
    rows = [{"text": "-", "said": row["text"], "label": f"{row['label']}|any"} for row in ROWS]
    file = support.write_jsonl(folder / "tickets.jsonl", rows)
    tlm_jax.write_records(file, support.config(READING), folder / "records")
    keys = {"records": folder / "records", "joint.steps": 0}
    support.train(folder / "run", keys)
    return tlm_jax.load(folder / "run"), folder


@pytest.mark.parametrize("split", [None, "test", "dev"])
def test_the_runs_own_file_is_cut_as_it_was(trained, split):
    model, folder = trained
    results = json.loads((folder / "run/results.json").read_text())
    report = evaluating.evaluate(model, str(folder / "tickets.jsonl"), split, TaskOptions())
    assert report["trained_on"] == 0 and report["examples"] == results["examples"][split or "test"]
    assert report["scores"] == pytest.approx(results[f"{split or 'test'}_scores"])


def test_texts_that_were_trained_on_are_counted_in_any_file_and_any_case(trained, tmp_path):
    model, folder = trained
    trained_on = json.loads((folder / "run/results.json").read_text())["examples"]["train"]
    rows = [{"said": row["text"].upper(), "label": row["label"]} for row in ROWS]
    file = support.write_jsonl(tmp_path / "new.jsonl", [*rows, {"said": "Unheard", "label": "sea"}])
    report = evaluating.evaluate(model, str(file), None, TaskOptions())
    assert report["trained_on"] == trained_on
    assert report["scored"] == report["examples"] - trained_on
    assert report["scores"] == report["scores_without_trained_on"] != report["scores_as_published"]
    said = " ".join(evaluation_text.as_text(report).split())
    assert f"{trained_on} of these texts were trained on" in said and "leave them out" in said


def test_the_runs_own_folder_is_read_with_its_own_encoding_and_columns(trained, tmp_path):
    for split, count in (("train", 30), ("dev", 6), ("test", 9)):
        lines = (f"{'да' if n % 2 else 'нет'},это {split} номер {n}\n" for n in range(count))
        (tmp_path / f"{split}.csv").write_text("".join(lines), "cp1251")
    options = TaskOptions(text_column="1", label_column="0", encoding="cp1251")
    task = reading.read_task(str(tmp_path), options)
    model = dataclasses.replace(trained[0], schemes=(task.scheme,))
    model.earlier = {}
    model.origin = Origin(task.fingerprint, task.columns, "accuracy", task.reading)
    _, (examples, _) = evaluating._examples(model, str(tmp_path), None, TaskOptions())
    assert [example.text for example in examples] == [f"это test номер {n}" for n in range(9)]
