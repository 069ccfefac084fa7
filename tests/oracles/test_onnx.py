"""The ONNX export under onnxruntime, beside our own network and beside transformers."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import types

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

import tlm_jax
from tests import models, support
from tests.oracles import published
from tests.oracles.published import PAIRS, TEXTS
from tlm_jax import TlmError
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model import exporting
from tlm_jax.model.mixing import RAW
from tlm_jax.model.model import Model
from tlm_jax.model.network import TrainedNetwork
from tlm_jax.model.onnx import folder, graph, network
from tlm_jax.model.onnx.exported import Exported
from tlm_jax.model.scoring.split import Origin
from tlm_jax.network.runtime import mesh
from tlm_jax.network.training.evaluation import Evaluator
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record
from tlm_jax.records.vocabulary import SPECIAL_TOKENS, Vocabulary

FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
# onnxruntime reads the switch once, as it starts. Without it, the import is stopped before that.
UNTIL_TELEMETRY_IS_OFF = """
import os
del os.environ["ORT_DISABLE_TELEMETRY"]
def refuse(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.addaudithook(refuse)
"""
PIECES = {piece: number for number, piece in enumerate(SPECIAL_TOKENS)}
LOCAL = {"sliding": (True, False), "window": 2, "sliding_rope_base": 50.0}
TAGS = Multilabel(("a", "b", "c"))
LIKENESS = Regression((), paired=True, mean=40.0, deviation=3.0)
NETWORKS = {
    "modern": ("modern", {}, models.SCHEME),
    "vectors and a local layer": ("modern", LOCAL | {"vector_size": 8, "free_pieces": 9}, TAGS),
    "modern on [CLS]": ("modern", {"pooling": "cls"}, LIKENESS),
    "bert": ("bert", {}, LIKENESS),
    "the authors' head": ("bert", {"head_activation": "gelu"}, TAGS),
    "a sentence model": ("bert", {"pooling": "normed_mean"}, models.SCHEME),
}


def served(out, texts):
    """Each output by name."""
    session = onnxruntime.InferenceSession(out / "model.onnx")
    rows = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json")).encode_batch(texts)
    inputs = {i.name: [getattr(row, FIELDS[i.name]) for row in rows] for i in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize("name", NETWORKS)
def test_the_graph_computes_what_the_network_does(name):
    arch, changes, scheme = NETWORKS[name]
    net = dataclasses.replace(models.network(arch, **changes), outputs=(scheme.outputs,), mlm=False)
    weights = models.random_weights(net)
    if net.spec.vector_size:
        weights["encoder"]["tokens"]["fixed"]["slots"] = np.arange(models.VOCABULARY) % 10
    in_windows = name != "the authors' head" and not scheme.paired
    layout = Layout(24, True, 0, models.SEP, scheme, in_windows)
    evaluator = Evaluator(net, mesh.data_parallel(jax.devices()[:1]))
    pieces = tokenizers.Tokenizer(tokenizers.models.WordLevel(PIECES, "[UNK]"))
    member = TrainedNetwork(name, net.spec, (scheme,), "", lambda: weights, 24, in_windows)
    model = Model(name, (scheme,), Vocabulary(pieces), {"network": member}, RAW, Origin("task"))
    exact, rounded = (folder.files_of(model, {}, int8=int8) for int8 in (False, True))
    for files in (exact, rounded):
        onnx.checker.check_model(files["model.onnx"], full_check=True)
    exact, rounded = Exported(name, exact), Exported(name, rounded)
    words = st.lists(st.integers(5, models.VOCABULARY - 1), max_size=60)

    @settings(max_examples=10)
    @given(st.lists(st.tuples(words, words), min_size=1, max_size=4))
    def check(texts):
        sep = [models.SEP]
        rows = [[models.CLS, *a, *sep, *(b + sep if scheme.paired else [])] for a, b in texts]
        examples = InMemory([Record(row) for row in rows])
        wanted = scheme.readings(evaluator.outputs(weights, examples, layout, 4))
        texts = [("a", "b") if scheme.paired else "a"] * len(rows)
        chunk = types.SimpleNamespace(texts=texts, tokens=rows)
        np.testing.assert_allclose(exact._readings_of(chunk), wanted, atol=2e-5)
        atol = 0.08 * scheme.deviation
        np.testing.assert_allclose(rounded._readings_of(chunk), wanted, atol=atol)

    check()


@pytest.mark.parametrize("family", published.TOKENIZERS)
def test_a_published_family_is_served_as_transformers_serves_it(tmp_path, family):
    theirs = published.save(tmp_path / "model", family, hf.AutoModelForSequenceClassification)
    tokenizer = published.tokenizer_of(family)
    tlm_jax.export_onnx(tmp_path / "model", out := tmp_path / "onnx")
    for texts in (TEXTS, PAIRS):
        found = served(out, texts)
        wanted = published.probabilities(theirs, tokenizer, texts)
        np.testing.assert_allclose(found["probabilities"], wanted, atol=1e-5)
        with torch.no_grad():
            hidden = theirs.base_model(**published.inputs_of(tokenizer, texts))[0]
        np.testing.assert_allclose(found["embedding"], hidden[:, 0], atol=2e-5)
    untidy, tidy = served(out, [" cafe\u0301 soup\n", "café soup"])["probabilities"]
    np.testing.assert_allclose(untidy, tidy, atol=1e-6)


def test_the_lines_in_the_manual_serve_what_the_command_writes(run, tmp_path):
    out, _ = support.command("export_onnx", "--run", run, "--out", tmp_path / "MODEL")
    dev = json.loads((run / "results.json").read_text())["dev"]
    assert f"macro_f1 on dev is {dev:.2f} (7 examples)" in out
    files = sorted(support.contents(tmp_path / "MODEL"))
    assert files == ["exported.json", "labels.json", "model.onnx", "tokenizer.json"]
    section = (support.ROOT / "docs/models.md").read_text().partition("## Serve with ONNX")[2]
    lines = re.search(r"```python\n(.*?)```", section, re.S)[1]
    assert len(lines.splitlines()) <= 10
    texts = ["Ship, wave and tide.", "Some very old cheese " * 30, "moon"]
    lines = re.sub(r"encode_batch\(.*\)", f"encode_batch({texts})", lines)
    refusal = "import sys; sys.modules.update(dict.fromkeys(['jax', 'torch', 'onnx', 'tlm_jax']))\n"
    script = f"{refusal}{UNTIL_TELEMETRY_IS_OFF}{lines}print(probabilities.tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    labels, probabilities = printed.splitlines()
    assert labels == str(["sea", "food", "sky"])
    rows = tlm_jax.load(run).predict(texts)
    wanted = [list(row["probabilities"].values()) for row in rows]
    np.testing.assert_allclose(json.loads(probabilities), wanted, atol=1e-5)


def test_the_embedding_is_the_mean_that_the_head_reads(run, tmp_path):
    tlm_jax.export_onnx(run, tmp_path / "onnx")
    tlm_jax.export_hf(run, tmp_path / "hf")
    theirs = hf.AutoModel.from_pretrained(tmp_path / "hf")
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "hf")
    with torch.no_grad():
        wanted = [theirs(**published.inputs_of(tokenizer, [text]))[0][0].mean(0) for text in TEXTS]
    found = served(tmp_path / "onnx", TEXTS)["embedding"]
    np.testing.assert_allclose(found[:2], torch.stack(wanted)[:2], atol=2e-5)  # these fit one row
    np.testing.assert_allclose(tlm_jax.load(tmp_path / "hf").embed(TEXTS), wanted, atol=1e-4)
    np.testing.assert_allclose(tlm_jax.load(run).embed(TEXTS), found, atol=1e-4)


def test_each_of_several_tasks_is_served_and_scored_without_pytorch(tmp_path, monkeypatch):
    def as_scored_pair(row):
        value = 50.5 + 9 * len(row["label"]) + len(row["text"]) / 10
        return {"text": row["text"], "text_pair": row["label"], "label": value}

    likeness = support.write_task(tmp_path / "likeness", as_scored_pair)
    tags = support.write_task(tmp_path / "tags", lambda row: row | {"label": [row["label"], "é"]})
    keys = {"task.path": [likeness, tags], "selection.method": "none", "model.arch": "bert"}
    # Or so small a BERT gives every text nearly the same answer.
    keys |= {"finetune.adversarial": 0, "finetune.steps": 100, "finetune.optimizer": "adamw"}
    results = support.train(tmp_path / "run", keys | {"joint.steps": 0, "rows.windows": False})[
        "tasks"
    ]
    monkeypatch.setitem(sys.modules, "torch", None)
    for name, texts in (("likeness", PAIRS), ("tags", TEXTS)):
        run = tmp_path / "run/tasks" / name
        facts = tlm_jax.export_onnx(run, out := tmp_path / f"{name}_onnx")
        assert facts["dev"] == pytest.approx(results[name]["dev"], abs=0.05)
        labels = json.loads((out / "labels.json").read_text())
        found = served(out, texts)
        wanted = tlm_jax.load(run).predict(texts)
        if name == "likeness":
            assert labels == [] and list(found) == ["value", "embedding"]
            np.testing.assert_allclose(found["value"], [r["label"] for r in wanted], atol=1e-4)
        else:
            named = [dict(zip(labels, row, strict=True)) for row in found["probabilities"].tolist()]
            assert named == [pytest.approx(row["probabilities"], abs=1e-5) for row in wanted]
            thresholds = json.loads((out / "thresholds.json").read_text())
            applied = [
                np.compress(row > thresholds, labels).tolist() for row in found["probabilities"]
            ]
            assert applied == [row["label"] for row in wanted]


def test_what_rounding_costs_is_measured(run, tmp_path, caplog, monkeypatch):
    tlm_jax.export_hf(run, model := tmp_path / "hf")
    exact = tlm_jax.export_onnx(model, out := tmp_path / "onnx")
    assert (
        tlm_jax.export_onnx(model, out, int8=True, overwrite=True)["bytes"] < 0.6 * exact["bytes"]
    )
    assert "To see what int8 costs, give --task." in caplog.text

    # Texts of no topic, labelled as the exact model does, are where rounding shows.
    texts = [f"{first} {second}" for first in support.RARE for second in support.FILLER[:8]]
    labels = [row["label"] for row in tlm_jax.load(model).predict(texts)]
    rows = [{"body": text, "kind": label} for text, label in zip(texts, labels, strict=True)]
    dev = support.write_jsonl(tmp_path / "dev.jsonl", rows)
    options = {"task": dev, "task_options": {"text_column": "body", "label_column": "kind"}}
    facts = tlm_jax.export_onnx(model, out, int8=True, overwrite=True, **options)
    assert facts["examples"] == len(texts) and facts["dev"] > 90 and facts["dev_float32"] == 100
    monkeypatch.setattr(graph, "_LARGEST_IN_A_PRODUCT", 1)
    coarse = tlm_jax.export_onnx(model, out, int8=True, overwrite=True, **options)
    assert coarse["dev"] < facts["dev"]
    assert f"int8 moves it by -{100 - coarse['dev']:.2f}." in exporting.onnx_summary(coarse)


def test_a_run_alone_is_scored_and_exported_even_if_its_dev_is_damaged(run, tmp_path, caplog):
    moved = shutil.copytree(run, tmp_path / "moved")
    dev = json.loads((run / "results.json").read_text())["dev"]
    assert tlm_jax.export_onnx(moved, tmp_path / "one")["dev"] == dev
    support.flip(moved / "held_out.parquet")
    assert tlm_jax.export_onnx(moved, tmp_path / "two").keys() == {"bytes", "difference"}
    assert "The export is not scored" in caplog.text


def test_an_export_that_answers_otherwise_is_not_written(run, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_HIDDEN", -1.0)  # padding is then seen
    with pytest.raises(TlmError, match="differ from those of predict"):
        tlm_jax.export_onnx(run, tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()


def test_a_model_that_one_file_cannot_hold_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_MOST_PARAMETERS", 1000)
    with pytest.raises(TlmError, match="one ONNX file holds only 1,000"):
        tlm_jax.export_onnx(run, tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()
