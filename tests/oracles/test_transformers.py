import json

import jax
import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf

import tlm_jax
from tests import models, support
from tlm_jax import TlmError
from tlm_jax.model.huggingface import importing, weight_names
from tlm_jax.network.network import Network
from tlm_jax.network.training.objective import ExternalObjective, TaskObjective
from tlm_jax.records.packing import Layout
from tlm_jax.records.vocabulary import SPECIAL_TOKENS

SIZES = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "num_hidden_layers": 4,
}
IDS = {
    "pad_token_id": 0,
    "bos_token_id": 2,
    "cls_token_id": 2,
    "eos_token_id": 3,
    "sep_token_id": 3,
}


def random_model(arch, head, vocab_size=models.VOCABULARY, **options):
    """The ModernBERT has sliding layers and two rotary bases, as the published ones do."""
    if arch == "bert":
        config = hf.BertConfig(vocab_size=vocab_size, num_labels=3, **SIZES)
    else:
        config = hf.ModernBertConfig(
            vocab_size=vocab_size, num_labels=3, local_attention=6, **SIZES, **IDS, **options
        )
    torch.manual_seed(0)
    auto = hf.AutoModelForMaskedLM if head == "mlm" else hf.AutoModelForSequenceClassification
    model = auto.from_config(config, attn_implementation="eager").eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def as_inputs(rows, arch):
    inputs = {"input_ids": rows.tokens, "attention_mask": rows.segments}
    inputs |= {"token_type_ids": rows.types} if arch == "bert" else {}
    return {name: torch.tensor(np.array(array)).long() for name, array in inputs.items()}


@pytest.mark.parametrize(
    ("arch", "head", "options"),
    [
        ("bert", "mlm", {}),
        ("bert", "task", {}),
        ("modern", "mlm", {}),
        ("modern", "task", {"classifier_pooling": "mean"}),
        ("modern", "task", {"classifier_pooling": "cls"}),
    ],
)
def test_logits_loss_and_gradients_equal_transformers(tmp_path, caplog, arch, head, options):
    theirs = random_model(arch, head, **options)
    theirs.save_pretrained(tmp_path)
    imported = importing.open_model(str(tmp_path))
    assert "not used" not in caplog.text
    net = Network(imported.network.spec, (3,) * (head == "task"), head == "mlm")
    batch = models.batch_of(models.random_examples(5, 20), 24, False)
    batch.rows.types[:, 6:] = 1
    labels = batch.targets[:, 0]
    objective = ExternalObjective(models.MASKING) if head == "mlm" else TaskObjective(models.TASK)
    inputs = objective.prepare(jax.random.key(0), batch)
    batch = inputs.batch
    masked = inputs.masked
    if head == "mlm":
        labels = np.full(batch.rows.tokens.shape, -100)
        np.put_along_axis(
            labels, np.array(masked.places), np.where(masked.weights, masked.originals, -100), 1
        )

    def loss(weights):
        model = net.bind(weights)
        hidden = model.encoder(batch.rows)
        logits = (
            model.mlm_logits(model.encoder(batch.rows, None, masked.places))
            if masked
            else model.heads["task_0"](hidden, batch.rows, 1)
        )
        return objective.terms(model, inputs, None, models.LAST_STEP)["loss"], logits

    (value, logits), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        imported.network.weights()
    )
    wanted = theirs(**as_inputs(batch.rows, arch), labels=torch.tensor(labels).long())
    wanted.loss.backward()
    wanted_logits = wanted.logits.detach().numpy()
    if masked:
        used = np.array(masked.weights) > 0
        wanted_logits = np.take_along_axis(wanted_logits, np.array(masked.places)[..., None], 1)[
            used
        ]
        logits = logits[used.ravel()]
    np.testing.assert_allclose(logits.reshape(wanted_logits.shape), wanted_logits, atol=2e-5)
    assert value == pytest.approx(wanted.loss.item(), rel=1e-5)
    wanted_grads = {name: parameter.grad.numpy() for name, parameter in theirs.named_parameters()}
    ours = weight_names.to_transformers(net.spec, grads)
    assert ours.keys() == wanted_grads.keys()
    models.assert_trees_close(ours, wanted_grads)


def load_strictly(auto, folder):
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def as_scored_pair(row):
    return {"text": row["text"], "text_pair": row["label"], "label": 50.5 + len(row["text"])}


@pytest.mark.parametrize(
    ("arch", "change"), [("modern", None), ("bert", None), ("bert", as_scored_pair)]
)
def test_stock_transformers_loads_an_export_and_agrees(tmp_path, arch, change):
    task = support.write_task(tmp_path / "task", change or dict)
    support.train(
        run := tmp_path / "run",
        {"task.path": task, "selection.method": "none", "model.arch": arch, "rows.windows": False},
    )
    support.command("export_hf", "--run", run, "--out", tmp_path / "hf")
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "hf")
    model = load_strictly(hf.AutoModelForSequenceClassification, tmp_path / "hf")
    texts = ["The SHIP, cafe\u0301 & 東京!", "soup🐈 แมว ship\u064e", "moon star " * 40]
    columns = (texts, texts[::-1]) if change else (texts,)
    inputs = tokenizer(*columns, truncation=True, padding=True, return_tensors="pt")
    rows = list(zip(*columns, strict=True)) if change else texts
    own_ids = importing.vocabulary.find(str(run)).encode(rows)
    assert tokenizer(*columns)["input_ids"] == own_ids
    logits, ours = model(**inputs).logits.detach(), tlm_jax.load(run).predict(rows)
    if change:
        np.testing.assert_allclose([row["label"] for row in ours], logits[:, 0], rtol=1e-5)
    else:
        wanted = [
            {model.config.id2label[i]: p for i, p in enumerate(row)}
            for row in logits.softmax(-1).tolist()
        ]
        assert [row["probabilities"] for row in ours] == [
            pytest.approx(row, abs=1e-5) for row in wanted
        ]
    tlm_jax.export_hf(run, tmp_path / "mlm", head="mlm")
    embedding = (
        load_strictly(hf.AutoModelForMaskedLM, tmp_path / "mlm").get_output_embeddings().weight
    )
    assert (
        embedding.detach().numpy() == support.weights(run, "joint")["encoder/tokens/embedding"]
    ).all()


def test_a_modernbert_with_a_bpe_vocabulary_fine_tunes_and_exports(task, tmp_path, caplog):
    bpe = tokenizers.ByteLevelBPETokenizer()
    texts = [row["text"] for row in support.examples(90, 0)]
    bpe.train_from_iterator(texts, vocab_size=400, special_tokens=list(SPECIAL_TOKENS))
    bpe.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    random_model("modern", "mlm", 408).to(torch.bfloat16).save_pretrained(tmp_path / "base")
    bpe.save(str(tmp_path / "base/tokenizer.json"))
    support.train(
        tmp_path / "run", {"init_from": tmp_path / "base", "task.path": task, "joint.steps": 0}
    )
    tlm_jax.export_hf(tmp_path / "run", tmp_path / "hf")
    wanted = hf.pipeline("text-classification", str(tmp_path / "hf"), top_k=None, truncation=True)(
        texts[:9]
    )
    for row, scores in zip(tlm_jax.load(tmp_path / "run").predict(texts[:9]), wanted, strict=True):
        assert row["probabilities"] == pytest.approx(
            {s["label"]: s["score"] for s in scores}, abs=1e-5
        )


def test_a_checkpoint_in_the_authors_layout_loads_with_its_head(tmp_path, caplog):
    words = [
        *SPECIAL_TOKENS,
        *support.FILLER,
        *(word for topic in support.TOPICS.values() for word in topic),
    ]
    theirs = random_model("bert", "mlm", len(words))
    theirs.cls_layer = torch.nn.Sequential(
        torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.Linear(16, 3)
    )
    (folder := tmp_path / "tlm").mkdir()
    theirs.config.to_json_file(folder / "config.json")
    state = theirs.state_dict() | {
        "bert.embeddings.position_ids": torch.arange(512),
        "extra.weight": torch.ones(1),
    }
    torch.save(state, folder / "pytorch_model.bin")
    with pytest.raises(TlmError, match="has no tokenizer"):
        tlm_jax.load(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    (row,) = tlm_jax.load(folder).predict(["The Ship"])
    hidden = theirs.bert(torch.tensor([[2, words.index("the"), words.index("ship"), 3]]))[0]
    assert list(row["probabilities"].values()) == pytest.approx(
        theirs.cls_layer(hidden[0, 0]).softmax(-1).tolist(), abs=1e-5
    )
    assert "weights that are not used: extra.weight." in caplog.text

    task = support.write_task(
        tmp_path / "task", lambda row: row | {"label": list(support.TOPICS).index(row["label"])}
    )
    report = json.loads(support.command("evaluate", "--run", folder, "--task", task, "--json")[0])
    untrained = {"init_from": folder, "task.path": task, "joint.steps": 0, "finetune.steps": 0}
    assert support.train(tmp_path / "run", untrained)["test_scores"] == report["scores"]

    torch.save({"weight": Layout(8, False, 0, 0)}, folder / "pytorch_model.bin")
    with pytest.raises(TlmError, match="not safe to load"):
        tlm_jax.load(folder)


def test_bert_base_from_the_hub_gives_transformers_logits():
    name, text = "google-bert/bert-base-uncased", "The capital of [MASK] is Paris, naïvely."
    imported = importing.open_model(name)
    inputs = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    (ids,) = imported.tokenizer.encode([text])
    assert ids == inputs["input_ids"][0].tolist()
    net, rows = Network(imported.network.spec, (), True), Layout(16, False, 0, 102).rows([[ids]])

    @jax.jit
    def logits(weights):
        model = net.bind(weights)
        return model.mlm_logits(model.encoder(rows, None, np.arange(len(ids))[None]))

    wanted = hf.BertForMaskedLM.from_pretrained(name).eval()(**inputs).logits[0].detach()
    np.testing.assert_allclose(logits(imported.network.weights()), wanted, atol=2e-4)


def test_a_hub_model_with_only_a_vocab_txt_gives_transformers_ids():
    name, text = "google/bert_uncased_L-2_H-128_A-2", "Crème brûlée, unaffable 東京!"
    wanted = hf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")(text)["input_ids"]
    assert importing.open_model(name).tokenizer.encode([text]) == [wanted]


@pytest.mark.parametrize("arch", ["bert", "modern"])
def test_attention_maps_equal_those_of_transformers(tmp_path, arch):
    (theirs := random_model(arch, "mlm")).save_pretrained(tmp_path)
    ours = importing.open_model(str(tmp_path))
    rows = Layout(12, False, 0, 3).rows([[[2, *range(10, 20), 3]]])
    model = Network(ours.network.spec, ()).bind({"encoder": ours.network.weights()["encoder"]})
    with torch.no_grad():
        wanted = torch.stack(theirs(**as_inputs(rows, arch), output_attentions=True).attentions)
    np.testing.assert_allclose(model.encoder.attention_maps(rows), wanted, atol=1e-5)
