"""The chain of tags, against trying every sequence."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.kinds import chains, intervals
from tlm_jax.kinds.spans import Spans

TAGS = 5


def valid_sequences(length):
    for tags in itertools.product(range(TAGS), repeat=length):
        moves = itertools.pairwise((0, *tags))
        if all(tag in (0, 1, 3) or before in (tag - 1, tag) for before, tag in moves):
            yield tags


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(0, 999))
def test_it_agrees_with_trying_every_valid_sequence(counts, seed):
    random = np.random.default_rng(seed)
    scores = 3 * random.standard_normal((sum(counts), TAGS))
    moves = random.standard_normal((TAGS, TAGS))
    best, loss, chances, expected_moves = [], 0, np.zeros_like(scores), np.zeros_like(moves)
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        sequences = np.array(list(valid_sequences(count)), int)
        before = np.pad(sequences, [(0, 0), (1, 0)])[:, :-1]
        places = start + np.arange(count)
        odds = np.exp((scores[places, sequences] + moves[before, sequences]).sum(1))
        shares = (odds / odds.sum())[:, None]
        best += sequences[odds.argmax()].tolist()
        loss -= np.log(shares.max())
        np.add.at(chances, (places, sequences), shares)
        np.add.at(expected_moves, (before, sequences), shares)

    chain = chains.Chain(scores, moves, np.array(counts))
    assert chains.best_tags(scores, moves, np.array(counts)).tolist() == best
    assert chain.loss(np.array(best, int)) == pytest.approx(loss, abs=1e-4)
    for ours, wanted in zip(chain.expected(), (chances, expected_moves), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_scores_that_favour_only_an_invalid_tag_still_give_a_valid_sequence():
    scores = np.tile(np.float32([0, 0, 500]), (3000, 1))
    counts, moves = np.array([3000]), np.zeros((3, 3))
    assert chains.best_tags(scores, moves, counts).tolist() == [1] + [2] * 2999
    np.testing.assert_allclose(chains.Chain(scores, moves, counts).expected()[0].sum(1), 1, 1e-3)


@given(st.lists(st.integers(0, 400), min_size=1, max_size=4))
def test_a_long_text_is_cut_only_between_spans(counts):
    tags = np.concatenate([np.resize([0, 1, 2, 2, 2, 1, 2], count) for count in counts]).astype(int)
    ends = chains.cut(np.array(counts), tags).cumsum()
    assert set(np.cumsum(counts)) - {0} <= set(ends)
    assert (np.append(tags, 0)[ends] != 2).all()
    assert np.diff(ends, prepend=0).max(initial=0) <= 128


@pytest.mark.parametrize("spans_a_text", [1, 8])
def test_the_interval_of_f1_covers_the_truth(spans_a_text):
    """Half the texts are easy and half hard, so the spans of a text are not independent."""
    scheme = Spans(("X",))
    random = np.random.default_rng(0)
    truth = scheme.truth([[n for i in range(spans_a_text) for n in (9 * i, 9 * i + 3, 0)]] * 60, 1)
    covered = []
    for _ in range(100):
        wrong = random.random((60, spans_a_text)) > random.choice([0.5, 0.9], (60, 1))
        rows = [[n for i, w in enumerate(row) for n in (9 * i, 9 * i + 3 + w, 0)] for row in wrong]
        (low, high), _ = intervals.of(
            scheme, truth, scheme.truth(rows, 1), None, 1, "f1", np.arange(60)
        )
        covered.append((low <= 70 <= high, high - low))
    share, width = np.mean(covered, 0)
    assert share >= 0.9
    assert width < 30 / spans_a_text**0.25
