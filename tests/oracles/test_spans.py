"""A model of entities beside seqeval, transformers' pipeline and onnxruntime."""

import asyncio
import dataclasses
import random
import re

import httpx2
import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import metrics

import tlm_jax
from tests import entities, support
from tests.jobs.test_spans import ODD, TEXTS
from tests.pretending import no_joint_stage, pretend
from tlm_jax.kinds.spans import Spans
from tlm_jax.model import exporting
from tlm_jax.model.mixing import Mix
from tlm_jax.model.onnx import folder
from tlm_jax.model.onnx.exported import Exported
from tlm_jax.model.serving import api
from tlm_jax.model.serving.limits import Limits
from tlm_jax.read.tasks import span_cells

TAGS = st.sampled_from(["O", "O", *(f"{part}-{name}" for part in "BIES" for name in "XY")])


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=9), min_size=1, max_size=5))
def test_the_scores_are_seqevals(sentences):
    scheme = Spans(("X", "Y"))

    def answers(tags):
        marks = (
            span_cells.of_tags("w" * len(its), range(99)[: len(its)], its, True) for its in tags
        )
        labels = [span_cells.checked("w" * 9, its) for its in marks]
        return scheme.truth(scheme.encode(labels)[0], 2)

    true, found = ([[pair[side] for pair in its] for its in sentences] for side in (0, 1))
    for name, score in scheme.scores(answers(true), answers(found), 2).items():
        theirs = getattr(metrics, f"{name}_score")(true, found, zero_division=0)
        assert score == pytest.approx(100 * theirs)


def noisy(rng):
    """A model of these makes mistakes, and so tells ways of decoding apart."""
    text, spans = entities.example(rng, clauses=rng.choice([0, 1, 2, 30]))
    return text.lower(), spans


@pytest.fixture(scope="module", params=["scratch", "roberta"])
def run(request, tmp_path_factory):
    place = tmp_path_factory.mktemp("spans")
    start = None
    if request.param == "roberta":  # with random weights, and a tokenizer of bytes
        tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.RobertaConfig(
            vocab_size=len(tokenizer), intermediate_size=48, **sizes
        )
        transformers.set_seed(0)
        for part in (transformers.RobertaModel(config), tokenizer):
            part.save_pretrained(start := place / "start")
    with pretend(step_seconds=3), no_joint_stage():
        task = entities.write_task(place / "task", noisy, (150, 40, 40))
        tlm_jax.fit(task, workdir=place / "run", init_from=start)
    return place / "run"


@pytest.fixture(scope="module")
def blend_and_graph(run):
    mix = Mix({"crf": 0.6, "network": 0.5}, (0, 0.5, 0.5, 0.5, 0.5), (0.8, 0.2))
    model = dataclasses.replace(tlm_jax.load(run), mix=mix)
    return model, Exported("export", folder.files_of(model, {}, int8=False))


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.lists(st.sampled_from(ODD), max_size=14), st.sampled_from([1, 1, 30])))
)
def test_the_graph_gives_the_blends_spans(blend_and_graph, rows):
    texts = [TEXTS[1], *("".join(pieces) * times for pieces, times in rows)]
    for ours, theirs in zip(*(its.predict(texts) for its in blend_and_graph), strict=True):
        assert entities.triples(ours) == entities.triples(theirs)
        confidences = ([span["confidence"] for span in its["spans"]] for its in (ours, theirs))
        np.testing.assert_allclose(*confidences, atol=1e-3)


def test_the_export_is_served_by_the_documented_lines_and_by_the_server(run, tmp_path, monkeypatch):
    facts = tlm_jax.export_onnx(run, tmp_path / "model")
    assert facts["dev"] == pytest.approx(tlm_jax.load(run).scores["dev"])
    assert tlm_jax.export_onnx(run, tmp_path / "small", int8=True)["dev"] > facts["dev"] - 5
    page = (support.ROOT / "docs/spans.md").read_text()
    (code,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in block
    )
    monkeypatch.chdir(tmp_path)
    text = noisy(random.Random(0))[0]
    exec(code.replace('"Ada flew to Rome."', repr(text)), names := {})
    wanted = tlm_jax.load(run).predict([text])
    assert list(map(tuple, names["spans"])) == entities.triples(wanted[0]) != []

    transport = httpx2.ASGITransport(api.make_app(tlm_jax.load("model"), Limits()))
    client = httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1")
    (served,) = asyncio.run(client.post("/predict", json={"text": text})).json()["predictions"]
    assert entities.triples(served) == entities.triples(wanted[0])
    refusal = asyncio.run(client.post("/predict", json={"text": text, "explain": 2}))
    assert (refusal.status_code, "marks spans" in refusal.text) == (422, True)


def test_export_hf_tells_the_score_of_the_pipeline(run, tmp_path):
    scores = tlm_jax.export_hf(run, tmp_path / "hf", member="network")
    texts, truths = zip(*entities.examples(40, 2, noisy), strict=True)
    for strategy, its in scores["strategies"].items():
        tagger = transformers.pipeline(
            "token-classification", str(tmp_path / "hf"), aggregation_strategy=strategy
        )
        found = [[s | {"label": s["entity_group"]} for s in spans] for spans in tagger(list(texts))]
        assert entities.f1([{"spans": spans} for spans in found], truths) == pytest.approx(
            its["test"]
        )
        assert f"{its['test']:.2f} on test" in exporting.hf_summary(scores)
    assert f"{scores['test']:.2f}" in (tmp_path / "hf/README.md").read_text()
