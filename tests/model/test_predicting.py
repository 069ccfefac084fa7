import csv
import json
import random
import shutil

import huggingface_hub.constants
import numpy as np
import pytest

import tlm_jax
from tests import prose, support
from tests.support import read_jsonl
from tlm_jax import TlmError
from tlm_jax.config.schema import TaskOptions
from tlm_jax.model import predicting
from tlm_jax.model.input_files import InputFiles
from tlm_jax.model.scoring import evaluating, evaluation_text
from tlm_jax.read import model_files
from tlm_jax.read.tasks import reading
from tlm_jax.store import csv_rows, escaping


@pytest.fixture(scope="module")
def model(run):
    return tlm_jax.load(run)


def probabilities(rows):
    return [list(row["probabilities"].values()) for row in rows]


def test_a_moved_run_predicts_what_training_scored_in_order(run, task, tmp_path, monkeypatch):
    monkeypatch.setattr("tlm_jax.model.model._CHUNK_TEXTS", 7)
    classifier = tlm_jax.load(shutil.copytree(run, tmp_path / "moved"))
    found = classifier.predict([row["text"] for row in read_jsonl(task / "test.jsonl")])
    np.testing.assert_allclose(
        probabilities(found), probabilities(read_jsonl(run / "test_predictions.jsonl")), atol=1e-5
    )
    assert classifier.labels == tuple(support.TOPICS) and classifier.predict([]) == []
    for wrong, message in (
        ("one text", "list of texts"),
        ([("a", "b")], "single texts"),
        (np.array([["a", "b"]]), "single texts"),
        ({"text": ["a"]}, "one column"),
        ([{"text": "a"}], "not whole rows"),
    ):
        with pytest.raises(TlmError, match=message):
            classifier.predict(wrong)


def test_a_file_gets_one_row_for_each_of_its_own(model, tmp_path):
    source, out = tmp_path / "in.csv", str(tmp_path / "out.csv")
    source.write_text("id;Review\n1;soup oven bread\n2;\n3;" + "moon star " * 500 + "\n")
    inputs = InputFiles(predicting.find_inputs(str(source), out, False), model, TaskOptions())
    predicting.write_predictions(model, inputs, out)
    with open(out) as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["food", "", "sky"] and float(
        rows[0]["probabilities.food"]
    ) > 0.5
    for target, message in (
        (out, "exists"),
        (str(source), "must differ"),
        ("out.xls", "must end in"),
    ):
        with pytest.raises(TlmError, match=message):
            predicting.find_inputs(str(source), target, False)


def test_labels_stay_text_in_a_csv_and_on_a_model_card():
    assert [csv_rows.line([label]).strip() for label in ("=cmd()", "@x", "-1", "-a", -2.5)] == [
        b"'=cmd()",
        b"'@x",
        b"-1",
        b"'-a",
        b"-2.5",
    ]
    assert escaping.markdown("<img>\n![x](y) _a_b_") == r"&lt;img&gt; !\[x\](y) \_a_b\_"


def test_evaluate_repeats_the_runs_score_and_counts_each_row_once(model, run, task):
    report = evaluating.evaluate(model, str(task), None, TaskOptions())
    assert report["scores"] == json.loads((run / "results.json").read_text())["test_scores"]
    assert np.sum(report["confusion"], 1).tolist() == [10, 10, 10]
    assert evaluating.evaluate(model, str(task / "dev.jsonl"), None, TaskOptions())["examples"] == 7
    assert "precision" in evaluation_text.as_text(report)


def test_evaluate_matches_labels_by_name(model, tmp_path):
    rows = [{"text": "moon star dawn", "label": label} for label in ("SKY", "sea", "land")]
    report = evaluating.evaluate(
        model, str(support.write_jsonl(tmp_path / "a.jsonl", rows)), None, TaskOptions()
    )
    assert [row[2] for row in report["confusion"]] == [0, 1, 1, 1]
    with pytest.raises(TlmError, match="has the labels land"):
        evaluating.evaluate(
            model, str(support.write_jsonl(tmp_path / "b.jsonl", rows[2:])), None, TaskOptions()
        )


def test_evaluate_cuts_a_file_with_the_runs_own_seed(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "run")
    edit_json("config.json", task={"split_seed": 3})(moved)
    (origin,) = json.loads((moved / "model.json").read_text())["origins"]
    edit_json("model.json", origins=[origin | {"reading": {}}])(moved)  # as in version 1
    support.reseal(moved)
    source = str(
        support.write_jsonl(
            tmp_path / "all.jsonl", prose.rows(random.Random(0), 90, ["sea", "sky"])
        )
    )
    _, (found, _) = evaluating._examples(tlm_jax.load(moved), source, "test", TaskOptions())
    assert found == reading.read_task(source, TaskOptions(split_seed=3)).splits["test"]
    assert found != reading.read_task(source, TaskOptions()).splits["test"]


@pytest.mark.parametrize("row", [{"text": "soup"}, {"text": "soup", "label": -1}])
def test_evaluate_scores_dev_if_test_has_no_labels(model, tmp_path, row):
    support.write_jsonl(support.write_task(tmp_path) / "test.jsonl", [row])
    for source, split in ((tmp_path, None), (tmp_path / "dev.jsonl", "dev")):
        report = evaluating.evaluate(model, str(source), split, TaskOptions())
        assert (report["split"], report["examples"]) == ("dev", 7)
    with pytest.raises(TlmError, match="has no labels"):
        evaluating.evaluate(model, str(tmp_path), "test", TaskOptions())


def test_a_cached_hub_model_needs_no_network_for_a_file_that_it_lacks(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--model", "a" * 40
    for name in (
        "refs/main",
        f"snapshots/{commit}/vocab.txt",
        f".no_exist/{commit}/tokenizer.json",
    ):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert model_files.model_file("someone/model", "vocab.txt")
    assert model_files.model_file("someone/model", "tokenizer.json") is None
    with pytest.raises(TlmError, match="hub does not give it"):
        model_files.model_file("someone/model", "config.json")


def test_an_export_loads_back_and_replaces_nothing_unasked(run, model, tmp_path):
    tlm_jax.export_hf(run, tmp_path)
    found = tlm_jax.load(tmp_path).predict(["soup oven", "the moon " * 40])
    wanted = model.predict(["soup oven", "the moon " * 15])  # it reads one row
    assert [row["label"] for row in found] == [row["label"] for row in wanted]
    np.testing.assert_allclose(probabilities(found), probabilities(wanted), atol=1e-6)
    with pytest.raises(TlmError, match="--overwrite"):
        tlm_jax.export_hf(run, tmp_path)
    with pytest.raises(TlmError, match="would damage"):
        tlm_jax.export_hf(run, run, overwrite=True)
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(TlmError, match="would damage"):
        tlm_jax.export_hf(tmp_path, tmp_path / "link", overwrite=True)
    tlm_jax.export_hf(run, tmp_path, head="mlm", overwrite=True)
    with pytest.raises(TlmError, match="has no task head"):
        tlm_jax.load(tmp_path)


def edit_json(name, **changes):
    return lambda folder: (folder / name).write_text(
        json.dumps(json.loads((folder / name).read_text()) | changes)
    )


def remove(pattern):
    return lambda folder: [
        shutil.rmtree(p) if p.is_dir() else p.unlink() for p in list(folder.glob(pattern))
    ]


@pytest.mark.parametrize(
    ("exported", "damage", "message"),
    [
        (False, edit_json("manifest.json", format_version=99), r"newer than the \d"),
        (False, edit_json("manifest.json", counts={}), "manifest.json is damaged"),
        (False, remove("manifest.json"), "partly copied"),
        (False, remove("checkpoints"), "partly copied"),
        (False, remove("checkpoints/finetune/*/weights/ocdbt.process_0"), "half copied"),
        (True, edit_json("config.json", model_type="gpt2"), "another architecture, gpt2"),
        (False, remove("tokenizer.json"), "tokenizer.json is missing"),
        (
            True,
            edit_json("config.json", num_hidden_layers=3, layer_types=None),
            "lacks weights.*layers.2",
        ),
        (True, edit_json("config.json", intermediate_size=8), "has the shape"),
        (True, edit_json("config.json", mlp_bias=True), "mlp_bias=True"),
        (
            True,
            lambda folder: (folder / "model.safetensors").write_bytes(b"12345678{"),
            "truncated",
        ),
        (
            True,
            edit_json("config.json", architectures=["ModernBertForTokenClassification"]),
            "has no task head",
        ),
        (True, remove("model.safetensors"), "partly copied"),
    ],
)
def test_a_model_that_does_not_fit_says_so(run, tmp_path, exported, damage, message):
    (tlm_jax.export_hf if exported else shutil.copytree)(run, tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(TlmError, match=message):
        tlm_jax.load(tmp_path / "model")
