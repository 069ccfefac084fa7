"""RoBERTa, XLM-R, DistilBERT and sentence-transformers models, beside transformers."""

import json
from unittest import mock

import huggingface_hub
import jax
import numpy as np
import pytest
import torch
import transformers as hf

import tlm_jax
from tests import support
from tests.oracles import published
from tests.oracles.published import LENGTH, PAIRS, TEXTS
from tests.pretending import pretend
from tlm_jax import TlmError
from tlm_jax.model.huggingface import importing
from tlm_jax.model.timing import costs, sizes
from tlm_jax.network.heads import pool
from tlm_jax.network.network import Network
from tlm_jax.records import vocabulary
from tlm_jax.records.packing import Layout

Classifier = hf.AutoModelForSequenceClassification
ROWS = {"rows.task_length": LENGTH, "rows.external_length": LENGTH}


def predicted(classifier, texts):
    return [list(row["probabilities"].values()) for row in classifier.predict(texts)]


def load_strictly(auto, folder):
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval(), hf.AutoTokenizer.from_pretrained(folder)


def assert_export_agrees(source, out, texts):
    tlm_jax.export_hf(source, out)
    theirs = published.probabilities(*load_strictly(Classifier, out), texts)
    assert np.ptp(theirs, axis=0).max() > 2e-4  # or the tolerance would hide the text
    np.testing.assert_allclose(predicted(tlm_jax.load(source), texts), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "tokenizer_family"),
    [
        ("roberta", "roberta"),
        ("xlm-roberta", "xlm-roberta"),
        ("distilbert", "distilbert"),
        ("bert", "roberta"),  # as in the multilingual MiniLMs, whose pairs have no types
    ],
)
def test_a_classifier_and_its_export_agree_with_transformers(
    tmp_path, caplog, family, tokenizer_family
):
    tokenizer = published.tokenizer_of(tokenizer_family)
    theirs = published.save(tmp_path / "model", family, Classifier, tokenizer)
    if family != tokenizer_family:  # the published file, and not what transformers makes of it
        vocabulary.find(published.TOKENIZERS[tokenizer_family]).save(str(tmp_path / "model"))
    ours = tlm_jax.load(tmp_path / "model")
    assert "not used" not in caplog.text
    tlm_jax.export_hf(tmp_path / "model", tmp_path / "hf")
    exported = load_strictly(Classifier, tmp_path / "hf")
    assert type(exported[0]) is type(theirs)
    for texts in (TEXTS, PAIRS):
        wanted = published.probabilities(theirs, tokenizer, texts)
        np.testing.assert_allclose(predicted(ours, texts), wanted, atol=1e-5)
        np.testing.assert_allclose(published.probabilities(*exported, texts), wanted, atol=1e-6)


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "distilbert"])
def test_the_tokenizer_on_the_hub_gives_transformers_ids(family):
    ours = vocabulary.find(published.TOKENIZERS[family])
    theirs = published.tokenizer_of(family)
    assert ours.encode(TEXTS) == theirs(TEXTS)["input_ids"]
    assert ours.encode(PAIRS) == [theirs(*pair)["input_ids"] for pair in PAIRS]
    assert (ours.mask, ours.unknown) == (theirs.mask_token_id, theirs.unk_token_id)
    assert {*ours.special, ours.unknown} == set(theirs.all_special_ids)


def test_a_roberta_with_only_pieces_and_merges_gives_the_same_ids(tmp_path):
    whole = vocabulary.find(published.TOKENIZERS["roberta"])
    whole.tokenizer.model.save(str(tmp_path))
    found = vocabulary.find(str(tmp_path))
    assert found.hash == whole.hash and found.special == whole.special
    assert found.encode([*TEXTS, *PAIRS]) == whole.encode([*TEXTS, *PAIRS])
    (tmp_path / "vocab.json").write_text("{")
    with pytest.raises(TlmError, match=r"vocab\.json is not a RoBERTa's"):
        vocabulary.find(str(tmp_path))


@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_the_mlm_head_and_its_export_give_transformers_logits(tmp_path, caplog, family):
    theirs = published.save(tmp_path / "model", family, hf.AutoModelForMaskedLM)
    ours = importing.open_model(str(tmp_path / "model"))
    assert "not used" not in caplog.text
    tokenizer = published.tokenizer_of(family)
    inputs = tokenizer(f"The {tokenizer.mask_token} sails.", return_tensors="pt")
    ids = inputs["input_ids"].tolist()
    rows = Layout(len(ids[0]), False, 0, 0).rows([ids])

    @jax.jit
    def logits(weights):
        model = Network(ours.network.spec, (), True).bind(weights)
        return model.mlm_logits(model.encoder(rows))

    tlm_jax.export_hf(tmp_path / "model", tmp_path / "hf", head="mlm")
    exported, _ = load_strictly(hf.AutoModelForMaskedLM, tmp_path / "hf")
    with torch.no_grad():
        wanted = theirs(**inputs).logits[0]
        np.testing.assert_array_equal(exported(**inputs).logits[0], wanted)
    np.testing.assert_allclose(logits(ours.network.weights()), wanted, atol=2e-5)


def as_pair(row):
    return row | {"text_pair": row["text"][::-1]}


def test_a_roberta_goes_through_both_stages_on_pairs(selection, tmp_path, caplog):
    published.save(base := tmp_path / "base", "roberta", hf.AutoModelForMaskedLM)
    task = support.write_task(tmp_path / "task", as_pair)
    keys = ROWS | {"init_from": base, "task.path": task, "selection.path": selection}
    with pytest.raises(TlmError, match=f"has only {LENGTH} positions"):
        support.train(tmp_path / "long", keys | {"rows.task_length": LENGTH + 1})
    support.train(run := tmp_path / "run", keys | {"joint.steps": 9, "finetune.steps": 12})
    assert "so that is new" not in caplog.text
    before = importing.open_model(str(base)).network.weights()["mlm"]["bias"]
    raised = support.weights(run, "joint")["mlm/bias"] > before
    tokens = vocabulary.find(str(run))
    assert raised[tokens.tokenizer.token_to_id("Ġthe")] and not raised[list(tokens.special)].any()
    assert_export_agrees(run, tmp_path / "hf", PAIRS)


def test_a_sentence_model_is_tuned_on_its_mean_and_exports_as_a_stock_classifier(task, tmp_path):
    published.save(base := tmp_path / "base", "distilbert", hf.AutoModel)
    published.add_pooling(base, {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True})
    keys = ROWS | {"init_from": base, "task.path": task, "joint.steps": 0, "rows.windows": False}
    support.train(run := tmp_path / "run", keys)
    assert_export_agrees(run, tmp_path / "hf", TEXTS)
    assert json.loads((tmp_path / "hf/config.json").read_text())["n_layers"] == 3
    again, first = (predicted(tlm_jax.load(source), TEXTS) for source in (tmp_path / "hf", run))
    np.testing.assert_allclose(again, first, atol=1e-5)
    theirs, tokenizer = load_strictly(Classifier, tmp_path / "hf")
    in_float16 = published.probabilities(theirs.half(), tokenizer, TEXTS)
    np.testing.assert_allclose(in_float16, first, atol=5e-3)


@pytest.mark.parametrize(
    ("config", "more", "pooling", "warning"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [], "cls", ""),
        ({"pooling_mode": "mean"}, ["Normalize"], "normed_mean", ""),
        ({"pooling_mode": "cls"}, ["Dense"], "cls", "modules that are not used: Dense."),
        ({"pooling_mode_max_tokens": True}, [], "normed_mean", "pools by max_tokens. The mean"),
    ],
)
def test_the_pooling_is_read_and_what_is_lost_is_said(
    tmp_path, caplog, config, more, pooling, warning
):
    published.save(tmp_path, "distilbert", hf.AutoModel)
    assert importing.open_model(str(tmp_path)).network.spec.used_pooling == "cls"
    published.add_pooling(tmp_path, config, more)
    assert importing.open_model(str(tmp_path)).network.spec.used_pooling == pooling
    assert warning in caplog.text and bool(warning) == ("WARNING" in caplog.text)


def test_all_minilm_from_the_hub_pools_its_sentence_embedding():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ours = importing.open_model(name)
    ids = ours.tokenizer.encode(TEXTS[:2])
    rows = Layout(16, True, 0, ours.tokenizer.sep).rows([ids])
    network = Network(ours.network.spec, (3,))
    heads = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), network.shapes["heads"])

    @jax.jit
    def pooled(weights):
        model = network.bind(weights)
        return pool(ours.network.spec, model.encoder(rows), rows, 2)[0]

    theirs = hf.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        wanted = [theirs(torch.tensor([row]))[0][0].mean(0).numpy() for row in ids]
    np.testing.assert_allclose(pooled(ours.network.weights() | {"heads": heads}), wanted, atol=2e-5)


def test_a_sentence_models_prompt_and_length_reach_its_run_and_both_exports(task, tmp_path):
    theirs = published.save(base := tmp_path / "e5-small-v2", "distilbert", hf.AutoModel)
    published.add_pooling(base, {"pooling_mode": "cls"})
    (base / "sentence_bert_config.json").write_text('{"max_seq_length": 16}')
    tokenizer = hf.AutoTokenizer.from_pretrained(base)
    texts = ["Ship and tide.", "ship " * 30]
    rows = tokenizer([f"query: {text}" for text in texts], truncation=True, max_length=16)
    with torch.no_grad():
        wanted = [theirs(torch.tensor([ids]))[0][0, 0].numpy() for ids in rows["input_ids"]]
    np.testing.assert_allclose(importing.open_model(str(base)).embed(texts), wanted, atol=2e-5)

    with pretend(step_seconds=20):
        tlm_jax.fit(task, init_from=base, workdir=(run := tmp_path / "run"))
    assert json.loads((run / "config.json").read_text())["rows"]["task_length"] == 16
    tlm_jax.export_onnx(run, tmp_path / "onnx")
    tlm_jax.export_hf(run, tmp_path / "hf", member="network")
    for folder in (run, tmp_path / "onnx", tmp_path / "hf"):
        assert tlm_jax.load(folder).tokenizer.encode(texts[:1]) == rows["input_ids"][:1]
    exported = hf.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert exported(texts[0])["input_ids"] == rows["input_ids"][0]


def test_a_fine_tuned_distilbert_from_the_hub_predicts_as_transformers_does():
    name = published.TOKENIZERS["distilbert"]
    texts = ["A warm and funny film.", "Two hours that I want back.", "It is a film, naïvely."]
    ours = tlm_jax.load(name)
    assert [row["label"] for row in ours.predict(texts[:2])] == ["POSITIVE", "NEGATIVE"]
    wanted = published.probabilities(*load_strictly(Classifier, name), texts)
    np.testing.assert_allclose(predicted(ours, texts), wanted, atol=1e-5)


def test_fit_tunes_a_named_model_for_ten_passes_and_exports_the_blend(
    task, corpus, tmp_path, caplog
):
    published.save(base := tmp_path / "base", "roberta", hf.AutoModel)
    options = {"init_from": base, "corpus": corpus, "workdir": tmp_path / "run"}
    with (
        pretend(step_seconds=0.001),
        mock.patch.object(sizes, "ENOUGH_STEPS", 0),
        mock.patch.object(costs, "FEWEST_STEPS", 1),
    ):
        results = tlm_jax.fit(task, **options)
        assert tlm_jax.fit(task, **options) == results
    assert "The corpus is not read" in caplog.text and list(results["stages"]) == ["finetune"]
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert config["finetune"]["optimizer"] == "adamw" and not config["finetune"]["adversarial"]
    texts = [row["text"] for row in support.read_jsonl(task / "train.jsonl")]
    a_pass = sum(map(len, published.tokenizer_of("roberta")(texts)["input_ids"]))
    assert 9 * a_pass < results["tokens"] <= 10 * a_pass + 384  # the last batch is whole
    facts = tlm_jax.export_onnx(tmp_path / "run", tmp_path / "onnx")
    assert results["choice"] == "blend" and facts["dev"] == pytest.approx(results["dev"])


def test_a_revision_after_a_hub_name_is_asked_for(monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    download = mock.Mock(wraps=huggingface_hub.hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert importing.open_model(f"{name}@main").network.spec.width == 384
    assert {(call.args[0], call.kwargs["revision"]) for call in download.mock_calls} == {
        (name, "main")
    }
    with pytest.raises(tlm_jax.TlmError, match="no-such-revision"):
        importing.open_model(f"{name}@no-such-revision")
