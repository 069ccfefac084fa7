"""Which rows `evaluate` and `predict` read for a model, whose weights do not matter here."""

import numpy as np
import pytest

from tests.model.stand_ins import model_of
from tests.task_files import (
    NAMES,
    SETS,
    TEXTS,
    as_csv,
    bits,
    read,
    write_csv,
    write_hub_parquet,
)
from tlm_jax import TlmError
from tlm_jax.cli import summaries
from tlm_jax.config.schema import TaskOptions
from tlm_jax.model.input_files import InputFiles
from tlm_jax.model.scoring import evaluating, evaluation_text
from tlm_jax.model.scoring.split import Origin
from tlm_jax.read import sources


def trained_on(path, **options):
    """A model of that task, which takes the outputs of its head in turn."""
    task = read(path, **options)

    def outputs(chunk):
        turns = np.arange(len(chunk.texts)) % task.scheme.outputs
        return 40 * np.eye(task.scheme.outputs)[turns] - 20

    origin = Origin(task.fingerprint, task.columns, "", task.reading)
    return task, model_of(task.scheme, origin, outputs, config={"task.path": [str(path)]})


def scored(model, path, split=None):
    name, (examples, _) = evaluating._examples(model, str(path), split, TaskOptions())
    return name, examples


def test_numbers_and_class_names_match_both_ways(tmp_path):
    named = write_hub_parquet(tmp_path / "a.parquet", TEXTS[:24], [0, 1, 2] * 8, NAMES)
    numbers = as_csv(tmp_path, [0, 1, 2] * 9 + [-1])
    for own, other, rows in ((named, numbers, 27), (numbers, named, 24)):
        report = evaluating.evaluate(trained_on(own)[1], str(other), None, TaskOptions())
        assert (report["examples"], report["scores"]["accuracy"]) == (rows, 100)
    _, model = trained_on(
        write_csv(tmp_path / "b.csv", ("text", "label"), zip(TEXTS, NAMES * 8, strict=False))
    )
    with pytest.raises(TlmError, match="has the labels 0, 1, 2"):  # nothing says which is which
        evaluating.evaluate(model, str(numbers), None, TaskOptions())


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_is_scored_on_the_rows_that_its_own_version_held_out(tmp_path, version):
    path = as_csv(tmp_path, ["usual"] * 115 + ["rare"] * 5 + ["-1"] * 9)
    task, model = trained_on(path, rules=version)
    assert task.splits["test"] != read(path, rules=3 - version).splits["test"]
    assert scored(model, path) == ("test", task.splits["test"])
    assert scored(model, path, "dev") == ("dev", task.splits["dev"])


def test_a_run_with_no_record_of_its_texts_warns_of_its_changed_file(tmp_path, caplog):
    _, model = trained_on(as_csv(tmp_path, NAMES * 8))
    path = as_csv(tmp_path, NAMES * 9)
    report = evaluating.evaluate(model, str(path), None, TaskOptions())
    assert (report["split"], report["trained_on"]) == ("all", None)
    assert "no record of its training texts" in caplog.text


def test_the_models_own_classes_are_never_taken_for_no_label(tmp_path):
    _, model = trained_on(as_csv(tmp_path, [-1, 0, 1, 2] * 8), missing_labels="")
    del model.origin.reading["missing_labels"]
    _, examples = scored(model, as_csv(tmp_path, [-1, 2, "NA", 0]))
    assert [example.label for example in examples] == ["-1", "2", "0"]


def test_several_columns_are_found_again_without_flags(tmp_path):
    rows = [("a title", TEXTS[i], *bits(names)) for i, names in enumerate(SETS)]
    path = write_csv(tmp_path / "a.csv", ("title", "body", *NAMES), rows)
    task, model = trained_on(path, text_column="title,body", label_column=",".join(NAMES))
    assert scored(model, path) == ("test", task.splits["test"])
    for options in (TaskOptions(), TaskOptions(text_column="title", pair_column="body")):
        texts = InputFiles(sources.find(str(path)), model, options).texts("")
        assert list(texts) == [f"a title\n{text}" for text in TEXTS[:30]]


def test_class_folders_are_scored_and_predicted_a_file_a_row(tmp_path):
    for name, count in (("own", 24), ("other", 3)):
        for i in range(count):
            (folder := tmp_path / name / NAMES[i % 3]).mkdir(parents=True, exist_ok=True)
            (folder / f"{i}.txt").write_text(f"{name}\n{i}")
    task, model = trained_on(tmp_path / "own")
    assert scored(model, tmp_path / "own") == ("test", task.splits["test"])
    name, examples = scored(model, tmp_path / "other")
    texts = InputFiles(sources.find(str(tmp_path / "other")), model, TaskOptions()).texts("")
    assert name == "all"
    assert [e.text for e in examples] == list(texts) == ["other\n2", "other\n0", "other\n1"]


@pytest.mark.parametrize("cells", [NAMES * 8, [str(names) for names in SETS]])
def test_a_class_that_the_rows_lack_is_named_beside_the_score(tmp_path, cells):
    _, model = trained_on(as_csv(tmp_path, cells))
    report = evaluating.evaluate(model, str(as_csv(tmp_path, ["tools"])), None, TaskOptions())
    assert report["absent_classes"] == ["birds", "fruit"]
    assert "no example of birds, fruit" in evaluation_text.as_text(report)


def test_the_table_of_a_run_names_a_class_that_a_split_lacks():
    results = {"task": "a", "metric": "macro_f1", "dev": 50.0, "test": 100.0, "seconds": 1}
    results |= {"tokens": 1, "flops": 1.0, "absent_classes": {"test": ["rare"]}}
    results["examples"] = {"train": 8, "dev": 1, "test": 1}
    assert "100.00\n  The test split has no example of rare." in summaries.of_networks(results)
