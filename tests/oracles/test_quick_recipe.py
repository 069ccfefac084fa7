"""A run with word vectors and a local layer, as stock transformers sees it."""

import json

import jax
import numpy as np
import pytest
import torch
import transformers

import tlm_jax
from tests import support
from tests.support import read_jsonl
from tlm_jax.model import loading
from tlm_jax.network.network import Network
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Records

KEYS = {"vectors.size": 16, "vectors.free_pieces": 40, "joint.steps": 60}


@pytest.fixture(scope="module")
def quick_run(index, task, tmp_path_factory):
    run = tmp_path_factory.mktemp("quick")
    keys = KEYS | {"index": index, "task.path": task, "mesh.fsdp": 2}
    support.train(run, keys, devices=2, name="quick", report=True)
    return run


def test_it_learns_and_never_moves_the_vectors(quick_run):
    assert json.loads((quick_run / "results.json").read_text())["test"] > 90
    stored = Records(quick_run / "records").read_vectors().vectors
    weights = support.weights(quick_run)
    np.testing.assert_array_equal(weights["encoder/tokens/fixed/vectors"], stored)
    assert weights["encoder/tokens/free/embedding"].any()


def test_the_export_has_the_same_probabilities(quick_run, task, tmp_path):
    tlm_jax.export_hf(quick_run, tmp_path)
    assert "needs transformers 5" in (tmp_path / "README.md").read_text()
    texts = [row["text"] for row in read_jsonl(task / "test.jsonl")]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert model.config.layer_types == ["sliding_attention", "full_attention"]
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        texts, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = model(**inputs).logits.softmax(-1).numpy()
    for source in (quick_run, tmp_path):
        ours = [list(row["probabilities"].values()) for row in tlm_jax.load(source).predict(texts)]
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_exported_encoder_has_the_same_logits_and_knows_what_is_common(quick_run, tmp_path):
    tlm_jax.export_hf(quick_run, tmp_path, head="mlm")
    trained_model = loading.open_network(quick_run, encoder=True)
    ids = trained_model.tokenizer.encode(["The ship was near the [MASK] tide."])
    rows = Layout(len(ids[0]), False, 0, trained_model.tokenizer.sep).rows([ids])
    model = Network(trained_model.network.spec, (3,), mlm=True).bind(
        jax.device_put(trained_model.network.weights())
    )
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)
    with torch.no_grad():
        logits = theirs(torch.tensor(ids)).logits[0].numpy()
    np.testing.assert_allclose(model.mlm_logits(model.encoder(rows)), logits, atol=1e-4)
    shares = Records(quick_run / "records").read_vectors().shares
    np.testing.assert_allclose(theirs.decoder.bias.detach().exp(), shares, atol=1e-6)


def test_a_run_that_starts_from_its_joint_stage_repeats_its_second(quick_run, task, tmp_path):
    keys = KEYS | {"init_from": quick_run, "task.path": task, "joint.steps": 0, "mesh.fsdp": 2}
    support.train(tmp_path, keys, devices=2, name="quick")
    np.testing.assert_equal(support.weights(tmp_path), support.weights(quick_run))
