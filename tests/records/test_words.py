"""The cased vocabulary, the words that its ids form, and the windows that cover a long text."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import entities
from tlm_jax.kinds import spans
from tlm_jax.kinds.spans import Spans
from tlm_jax.records import casing, vocabulary, words
from tlm_jax.records.store import InMemory, Record
from tlm_jax.records.windows import Overlapping
from tlm_jax.records.word_vectors import WordVectors

SCHEME = Spans(("PER",))


def vocabulary_for(rows, scheme=SCHEME):
    lower = vocabulary.train([text for text, _ in rows], 400)
    return lower, *casing.cased(lower, [(scheme, text, label) for text, label in rows])


def test_a_capital_changes_the_id_and_keeps_the_vector_near():
    texts = ["paris is in france", "in paris or İzmir", "the iPhone in PARIS", "an iPhone, PARIS"]
    lower, tokens, sources = vocabulary_for([(text, []) for text in texts])
    ids = [tokens.encode([word])[0][1:-1] for word in ("paris", "Paris", "PARIS", "iPhone")]
    assert all(len(its) == 1 for its in ids)
    assert len({its[0] for its in ids}) == 4
    assert tokens.unknown not in tokens.encode(["İZMIR FRANCE İs"])[0]

    counted = WordVectors.of(np.zeros((lower.size, 256)), np.ones(lower.size))
    vectors = casing.vectors_for(tokens, sources, counted).vectors.astype(np.float32)
    paris, capital, _, other = vectors[np.ravel(ids)]
    assert paris @ capital > 0.8 > 0.3 > abs(paris @ other)
    small, large = (vectors[tokens.encode([word])[0][1]] for word in ("in", "In"))
    np.testing.assert_allclose(large - small, capital - paris, atol=2e-3)


@pytest.mark.parametrize(
    ("rows", "scheme"),
    [
        (entities.examples(300, 0, entities.thai_example), SCHEME),
        ([(f"Ankarada {n}", [(0, 6, "")]) for n in range(9)], Spans(("PER",), within_words=True)),
    ],
)
def test_spans_that_no_space_bounds_come_back_from_their_tags(rows, scheme):
    labels = [[n for start, end, _ in its for n in (start, end, 0)] for _, its in rows]
    texts = [text for text, _ in rows]
    _, tokens, _ = vocabulary_for(list(zip(texts, labels, strict=True)), scheme)
    found = words.tokenized(texts, tokens, scheme).words
    tags = words.word_tags(found, labels, scheme)
    readings = spans.readings_of(found, tags, np.ones(len(tags)))
    assert (scheme.guess(readings) == scheme.truth(labels, 1)).all()


def test_a_words_later_tokens_go_on_with_its_span():
    _, tokens, _ = vocabulary_for([("a b c", []), ("a, b c", [])])
    found = words.tokenized(["a Bca Cb, ab"], tokens, SCHEME)
    assert found.words.offsets_W2.tolist() == [[0, 1], [2, 5], [6, 8], [8, 9], [10, 12]]
    assert words.token_tags(found, [[3, 8, 0]], SCHEME) == [[0, 0, 1, 2, 2, 2, 2, 0, 0, 0, 0]]


@given(st.lists(st.integers(0, 150), min_size=1, max_size=4), st.integers(8, 40))
def test_each_token_is_read_in_a_window_that_has_its_neighbours(sizes, length):
    texts = [[-1, *range(1000 * n, 1000 * n + size), -2] for n, size in enumerate(sizes)]
    windows = Overlapping(InMemory([Record(ids, ids) for ids in texts]), length)
    ids, tags = windows.read(np.arange(len(windows.lengths)), labelled=True)
    assert ids.lengths.max() <= length
    assert (ids.values == tags.values).all()
    around = np.column_stack([np.roll(ids.values, shift) for shift in (1, 0, -1)])
    whole = np.concatenate(texts)
    wanted = np.column_stack([np.roll(whole, shift) for shift in (1, 0, -1)])
    assert (windows.of_texts(around) == wanted)[whole >= 0].all()
