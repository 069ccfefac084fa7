"""The features of token ids, beside their definition in plain Python."""

import collections
import io
import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tlm_jax.kinds.classification import Classification
from tlm_jax.model.linear.token_features import BASE, TokenFeatures
from tlm_jax.records import vocabulary

WORDS = [
    "play",
    "plays",
    "playing",
    "replay",
    "ship",
    "shipping",
    "banana",
    "a",
    "!",
    "東京",
    "แมว",
]
TOKENS = vocabulary.train([" ".join(WORDS) + " a" * n for n in range(5)], 64)
TEXT = st.lists(st.sampled_from([*WORDS, "pay", "Ж", "[SEP]"]), max_size=9).map(" ".join)
MANY = 10**6


def named(marker):
    """A vocabulary with RoBERTa's special tokens, whose words start with `marker`."""
    words = [marker + word for word in ("play", "Play", "ship", "shop")] + ["play", "ing"]
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *words]
    tokenizer = Tokenizer(models.WordLevel({p: n for n, p in enumerate(pieces)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return vocabulary.Vocabulary(tokenizer)


def fit(texts, tokens=TOKENS, by_characters=True, most=MANY):
    paired = not isinstance(texts[0], str)
    return TokenFeatures.fit(tokens.encode(texts), tokens, paired, by_characters, most)


def kept_runs(features, tokens=TOKENS):
    def pieces(key):
        return (*pieces(key // BASE), tokens.tokenizer.id_to_token(key % BASE - 1)) if key else ()

    return {pieces(key) for key in features.keys_R.tolist()}


def runs(sequence, sizes):
    return [tuple(sequence[i : i + n]) for n in sizes for i in range(len(sequence) - n + 1)]


def character_runs(number):
    if number in (*TOKENS.special, TOKENS.unknown):
        return set()
    piece = TOKENS.tokenizer.id_to_token(number)
    return set(runs(f"{piece[2:]} " if piece.startswith("##") else f" {piece} ", (2, 3, 4, 5)))


def tf(terms):
    return {term: 1 + math.log(count) for term, count in collections.Counter(terms).items()}


class Reference:
    """The definition, one text at a time."""

    def __init__(self, rows, paired, by_characters):
        self.paired = paired
        self.views = [self.of_pieces, self.of_characters][: 1 + by_characters]
        self.idfs = [self.idf(rows, view) for view in self.views]

    def texts(self, row):
        cut = row.index(TOKENS.sep)
        return [row[1:cut], row[cut + 1 : -1]] if self.paired else [row]

    def of_pieces(self, text):
        return [run for run in runs(text, (1, 2, 3)) if not (self.paired and TOKENS.sep in run)]

    def of_characters(self, text):
        return [run for number in text for run in character_runs(number)]

    def idf(self, rows, view):
        texts, groups = {}, {}
        for row in rows:
            own = {tuple(n for n in t if n != TOKENS.sep): set(view(t)) for t in self.texts(row)}
            texts |= own
            groups[frozenset(own)] = set().union(*(view(t) for t in self.texts(row)))
        having = collections.Counter(term for terms in texts.values() for term in terms)
        in_rows = collections.Counter(term for terms in groups.values() for term in terms)
        kept = [term for term in having if min(having[term], in_rows[term]) >= 2]
        if not kept and not self.paired and view == self.of_pieces:
            return {(TOKENS.cls,): 1.0}
        return {term: 1 + math.log((1 + len(texts)) / (1 + having[term])) for term in kept}

    def vector(self, text, view, idf):
        if view == self.of_characters and not self.paired:
            parts = [
                [weight * idf[run] * (run in character_runs(number)) for run in idf]
                for number, weight in tf(text).items()
            ]
            return np.sum(parts, 0) / (np.linalg.norm(parts) or 1)
        weights = tf(view(text))
        vector = np.array([weights.get(term, 0) * idf[term] for term in idf])
        return vector / (np.linalg.norm(vector) or 1)

    def __call__(self, row):
        parts = []
        for view, idf in zip(self.views, self.idfs, strict=True):
            a, *rest = (self.vector(text, view, idf) for text in self.texts(row))
            parts += [abs(a - rest[0]), a * rest[0], [a @ rest[0]]] if rest else [a]
        return np.concatenate(parts)


@pytest.mark.parametrize("paired", [False, True])
@given(data=st.data(), by_characters=st.booleans())
def test_they_follow_the_definition(paired, data, by_characters):
    texts = st.lists(st.tuples(TEXT, TEXT) if paired else TEXT, min_size=1, max_size=8)
    train, new = TOKENS.encode(data.draw(texts)), TOKENS.encode(data.draw(texts))
    features, matrix = TokenFeatures.fit(train, TOKENS, paired, by_characters, MANY)
    ours = features(train + new).toarray()
    np.testing.assert_allclose(matrix.toarray(), ours[: len(train)], atol=1e-12)
    theirs = np.array(list(map(Reference(train, paired, by_characters), train + new)))
    # The order of the columns is free, and the rows' products do not depend on it.
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)
    np.testing.assert_allclose(ours.sum(1), theirs.sum(1), atol=1e-5)


def test_a_case_worked_by_hand():
    tokens = named("Ġ")
    features, _ = fit(["Ġplay Ġship", "Ġplay ing", "Ġshop"], tokens, by_characters=False)
    assert kept_runs(features, tokens) == {("<s>",), ("</s>",), ("Ġplay",), ("<s>", "Ġplay")}
    idf = 1 + math.log(4 / 3)
    expected = np.array([1, 1, (1 + math.log(2)) * idf, idf])
    found = features(tokens.encode(["Ġplay Ġplay Ġship"])).toarray()[0]
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), rtol=1e-6)


@pytest.mark.parametrize("marker", ["Ġ", "▁"])
def test_a_piece_is_spelt_without_its_marker_or_case(marker):
    tokens = named(marker)
    features, _ = fit([f"{marker}play", f"{marker}play ing"], tokens)

    def row(piece):
        return set(features.table_VH[tokens.tokenizer.token_to_id(piece)].indices)

    assert len(row(f"{marker}play")) == len(runs(" play ", (2, 3, 4, 5)))
    assert row(f"{marker}Play") == row(f"{marker}play")
    assert len(row("play")) == len(row("play") & row(f"{marker}play")) == 10
    assert not row("<s>") | row("<unk>") | row("ing")


def test_a_pair_is_cut_at_two_separators_as_at_one():
    tokens = named("Ġ")
    rows = tokens.encode([("Ġplay ing", "Ġplay Ġship"), ("Ġship", "Ġship"), ("ing", "Ġplay")])
    single = [row[: row.index(tokens.sep)] + row[row.index(tokens.sep) + 1 :] for row in rows]
    matrices = [TokenFeatures.fit(each, tokens, True, True, MANY)[1] for each in (rows, single)]
    np.testing.assert_array_equal(*(matrix.toarray() for matrix in matrices))
    assert matrices[0][1, -1] == pytest.approx(1)


@pytest.mark.parametrize(
    "holders",
    [
        ["ship {}"],
        ["ship {0} {0}", "ship {0} {0}", "SHIP  {0} {0}"],
        [("ship {}", "play {}")],
        [("ship {}", "play {}"), ("play {}", "ship {}")],
        [("ship {}", "play"), ("ship {}", "a"), ("a a", "ship {}")],
    ],
    ids=["once", "copies", "both sides", "a pair and its mirror", "a side of several pairs"],
)
def test_what_one_text_has_leaves_no_trace(holders):
    tokens = vocabulary.train(["ship play a 4111 5270"] * 5, 100)

    def fitted(secret):
        if isinstance(holders[0], str):
            texts = ["ship play", "play a ship", *(text.format(secret) for text in holders)]
        else:
            pairs = [tuple(side.format(secret) for side in pair) for pair in holders]
            texts = [("ship play", "a"), ("play", "a ship"), *pairs]
        features, matrix = fit(texts, tokens)
        return features.to_arrays() | {"matrix": matrix.toarray()}

    np.testing.assert_equal(fitted("4111"), fitted("5270"))


def test_the_commonest_terms_are_kept():
    texts = ["play ship", "ship a", "a ship !", "! play ship"]
    features, matrix = fit(texts, most=3)
    assert kept_runs(features) == {("[CLS]",), ("[SEP]",), ("ship",)}
    assert matrix.shape == (4, 6)
    assert np.count_nonzero(features.table_VH.getnnz(1)) <= 3


@pytest.mark.parametrize("texts", [["", ""], ["play", "play"], [("", ""), ("play", "ship")]])
def test_a_solver_takes_texts_that_share_nothing(texts):
    features, matrix = fit(texts)
    kernel, _ = Classification(("a", "b")).linear_weights(matrix, np.arange(2), 1.0)
    assert features([]).shape == (0, len(kernel))


@pytest.mark.parametrize("by_characters", [False, True])
@pytest.mark.parametrize("texts", [WORDS, list(itertools.pairwise(WORDS))])
def test_they_come_back_from_a_file(texts, by_characters):
    features, matrix = fit(texts, by_characters=by_characters)
    np.savez(file := io.BytesIO(), **features.to_arrays(), kernel=np.zeros(1))
    arrays = np.load(io.BytesIO(file.getvalue()), allow_pickle=False)
    stored = TokenFeatures.from_arrays(arrays, paired=texts is not WORDS)
    np.testing.assert_allclose(stored(TOKENS.encode(texts)).toarray(), matrix.toarray(), atol=1e-12)


@pytest.mark.parametrize("letters", ["กขคงจฉชซ", "东京猫鱼吃饭天水"], ids=["Thai", "Chinese"])
def test_a_script_without_spaces_is_learnt(letters):
    """The classes differ only in the order of two letters, in the middle of a run of others."""
    rng = random.Random(0)
    truth = np.arange(400) % 2
    cues = [letters[:2], letters[1::-1]]
    texts = [cues[n].join("".join(rng.choices(letters[2:], k=6)) for _ in "ab") for n in truth]
    tokens = vocabulary.train(texts[:300], 200)
    features, matrix = fit(texts[:300], tokens)
    kernel, bias = Classification(("a", "b")).linear_weights(matrix, truth[:300], 1.0)
    guess = (features(tokens.encode(texts[300:])) @ kernel + bias).argmax(1)
    assert (guess == truth[300:]).mean() > 0.9
