"""The linear model's graph under onnxruntime, beside its features in NumPy."""

import functools
import random

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests import prose
from tests.oracles import published
from tlm_jax.model.linear import token_graph
from tlm_jax.model.linear.token_features import TokenFeatures
from tlm_jax.model.onnx.graph import Graph, Int8Graph
from tlm_jax.records import vocabulary

WORDS = [*prose.WORDS[::40], "แมวกินปลา", "東京", "!", "z" * 40]
TOKENS = vocabulary.train([" ".join(WORDS)] * 5, 250)
TEXT = st.lists(st.sampled_from([*WORDS[:9], *WORDS[-4:], "Ж", "[SEP]", "[PAD]"])).map(" ".join)
CLASSES = 5


def texts_of(count, words, paired):
    rng = random.Random(count)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, words))) for _ in range(2 * count)]
    return list(zip(texts[:count], texts[count:], strict=True)) if paired else texts[:count]


class Served:
    """A model with random weights, in NumPy and in a graph."""

    def __init__(self, texts, tokens=TOKENS, by_characters=True, kind=Graph, classes=CLASSES):
        paired = not isinstance(texts[0], str)
        rows = tokens.encode(texts)
        self.features, matrix = TokenFeatures.fit(rows, tokens, paired, by_characters, 10**6)
        rng = np.random.default_rng(0)
        self.kernel = rng.standard_normal((matrix.shape[1], classes), np.float32)
        self.bias = rng.standard_normal(classes, np.float32)
        graph = kind()
        inputs = graph.input("input_ids"), graph.input("attention_mask")
        logits = token_graph.logits(graph, self.features, self.kernel, self.bias, *inputs)
        graph.output("logits", logits, classes)
        self.data = graph.to_bytes({})
        self.session = onnxruntime.InferenceSession(self.data, providers=["CPUExecutionProvider"])

    def check(self, rows, padding=0, pad_id=0, tolerance=1e-5):
        ids = np.full((len(rows), max(map(len, rows)) + padding), pad_id)
        mask = np.zeros_like(ids)
        for number, row in enumerate(rows):
            ids[number, : len(row)] = row
            mask[number, : len(row)] = 1
        (found,) = self.session.run(None, {"input_ids": ids, "attention_mask": mask})
        assert found.dtype == np.float32
        expected = self.features(rows) @ self.kernel + self.bias
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@functools.cache
def served(paired, by_characters=True):
    return Served(texts_of(600, 20, paired), by_characters=by_characters)


@pytest.mark.parametrize("by_characters", [False, True])
@pytest.mark.parametrize("paired", [False, True])
@given(data=st.data(), padding=st.integers(0, 9), pad_id=st.integers(0, TOKENS.size - 1))
def test_any_batch_and_padding_give_numpys_logits(paired, by_characters, data, padding, pad_id):
    texts = data.draw(st.lists(TEXT | st.tuples(TEXT, TEXT), min_size=1, max_size=5))
    served(paired, by_characters).check(TOKENS.encode(texts), padding, pad_id)


@pytest.mark.parametrize("paired", [False, True])
def test_every_kept_run_is_found(paired):
    served(paired).check(TOKENS.encode(texts_of(600, 20, paired)))
    onnx.checker.check_model(served(paired).data, full_check=True)


@pytest.mark.parametrize("paired", [False, True])
def test_texts_of_8192_tokens(paired):
    varied = [n for row in TOKENS.encode(texts_of(900, 20, False)) for n in row[1:-1]]
    middle = [TOKENS.sep] if paired else varied[:1]
    rows = [
        [TOKENS.cls, *ids[:4000], *middle, *ids[4000:8189], TOKENS.sep]
        for ids in (varied, varied[:3] * 3000)
    ]
    assert {len(row) for row in rows} == {8192}
    served(paired).check([*rows, [TOKENS.cls, TOKENS.sep]])


@pytest.mark.parametrize("texts", [[""], ["!", "!"], [("", "")], [("!", "東京"), ("", "")]])
def test_a_model_that_kept_no_term(texts):
    Served(texts, classes=1).check(TOKENS.encode([*texts, *texts_of(3, 5, False)]))


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_a_named_models_tokenizer(family, paired):
    described = published.tokenizer_of(family).backend_tokenizer.to_str()
    tokens = vocabulary.Vocabulary(tokenizers.Tokenizer.from_str(described))
    model = Served(texts_of(100, 20, paired), tokens)
    new = published.PAIRS if paired else published.TEXTS
    model.check(tokens.encode(new + texts_of(9, 20, paired)), 2, tokens.pad)


@pytest.mark.parametrize("paired", [False, True])
def test_int8_is_close_and_small(paired):
    texts = texts_of(600, 20, paired)
    exact, rounded = (Served(texts, kind=kind, classes=77) for kind in (Graph, Int8Graph))
    rounded.check(TOKENS.encode(texts[:50]), tolerance=0.1)
    assert len(rounded.data) < 0.35 * len(exact.data)
