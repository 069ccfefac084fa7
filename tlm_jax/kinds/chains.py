"""A linear chain of tags: the likeliest valid sequence, and how sure each tag of it is.

Tag 0 is outside any span. The type numbered t has the tag 2t + 1 for a span's first word, and
2t + 2 for a later one, which may follow only a tag of that type. A text starts as if after tag 0.

Shapes: N texts, whose W words lie end to end, and K tags.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

FORBIDDEN = -1e4
LOWEST_SCORE = -30.0  # below a word's best. With less, float32 would lose every valid sequence
_CUT_AFTER = 64  # words
_CELLS_AT_ONCE = 1 << 18  # of texts × K × K, which fit in a cache


def inside(tags: np.ndarray) -> np.ndarray:
    """Returns the tags of whatever goes on with the words that have these."""
    return tags + tags % 2


def breaks(tags_W: np.ndarray) -> np.ndarray:
    """Returns the places of the words that go on with no span, and then the number of words."""
    return np.append(np.flatnonzero((tags_W == 0) | (tags_W % 2 == 1)), len(tags_W))


def cut(counts_N: np.ndarray, tags_W: np.ndarray) -> np.ndarray:
    """Returns the counts with each long text cut between its spans, which is quicker to fit on."""
    free = breaks(tags_W)
    starts_N = counts_N.cumsum() - counts_N
    is_long_N = counts_N > 2 * _CUT_AFTER
    long = zip(starts_N[is_long_N], counts_N.cumsum()[is_long_N], strict=True)
    cuts = (free[free.searchsorted(np.arange(start, end, _CUT_AFTER))] for start, end in long)
    return np.diff(np.unique(np.concatenate([starts_N, *cuts, [len(tags_W)]])))


def with_rules(transitions_KK: np.ndarray) -> np.ndarray:
    """Returns the scores of going from one tag to another, with the invalid moves forbidden."""
    tags = np.arange(len(transitions_KK))
    is_valid_KK = (tags % 2 == 1) | (tags == 0) | (inside(tags)[:, None] == tags)
    return np.where(is_valid_KK, transitions_KK, FORBIDDEN).astype(np.float32)


def before(values_W: np.ndarray, counts_N: np.ndarray, first: Any = 0) -> np.ndarray:
    """Returns for each word the value of the word before it, or `first` at the start of a text."""
    shifted_W = np.roll(values_W, 1, axis=0)
    shifted_W[(counts_N.cumsum() - counts_N)[counts_N > 0]] = first
    return shifted_W


def _steps(counts_N: np.ndarray) -> list[np.ndarray]:
    """Returns the places of all first words, of all second words, and so on, longest text first."""
    order = np.argsort(-counts_N, kind="stable")
    starts = (counts_N.cumsum() - counts_N)[order]
    texts = np.searchsorted(-counts_N[order], -np.arange(counts_N.max(initial=0)))
    return [starts[:count] + step for step, count in enumerate(texts.tolist())]


class Words(NamedTuple):
    """Holds some texts, how many words each has, and the start and end of each word in its text."""

    texts: Sequence[str]
    counts_N: np.ndarray
    offsets_W2: np.ndarray


class Chain:
    """Sums over all valid sequences. The sums are scaled at each word, so that none overflows."""

    def __init__(
        self, scores_WK: np.ndarray, transitions_KK: np.ndarray, counts_N: np.ndarray
    ) -> None:
        self._counts_N = counts_N
        self._steps = _steps(counts_N)
        self._scores_WK = np.maximum(scores_WK - scores_WK.max(1, keepdims=True), LOWEST_SCORE)
        self._transitions_KK = with_rules(transitions_KK)
        self._odds_KK = np.exp(self._transitions_KK)
        self._odds_WK = np.exp(self._scores_WK)
        self._forward_WK = np.empty_like(self._odds_WK)
        self._scales_W1 = np.empty_like(self._odds_WK[:, :1])
        self._start_K = np.eye(len(transitions_KK), dtype=np.float32)[0]
        state_NK = np.tile(self._start_K, (len(counts_N), 1))
        for words in self._steps:
            state_NK = state_NK[: len(words)] @ self._odds_KK * self._odds_WK[words]
            self._scales_W1[words] = scales_N1 = state_NK.sum(1, keepdims=True)
            self._forward_WK[words] = state_NK = state_NK / scales_N1

    def loss(self, tags_W: np.ndarray) -> float:
        """Returns the negative log-likelihood of valid tags, summed over the texts."""
        moves_W = self._transitions_KK[before(tags_W, self._counts_N), tags_W]
        own_W = self._scores_WK[np.arange(len(tags_W)), tags_W]
        return float((np.log(self._scales_W1[:, 0]) - moves_W - own_W).sum(dtype=np.float64))

    def expected(self, weights_W1: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Returns each tag's probability [W, K], and how often each move is expected [K, K].

        Both are multiplied by the weights, which must be equal within a text.
        """
        scaled_WK = self._odds_WK / self._scales_W1
        backward_WK = np.ones_like(scaled_WK)
        for words in self._steps[:0:-1]:
            backward_WK[words - 1] = (scaled_WK[words] * backward_WK[words]) @ self._odds_KK.T
        backward_WK *= weights_W1
        earlier_WK = before(self._forward_WK, self._counts_N, self._start_K)
        moves_KK = self._odds_KK * (earlier_WK.T @ (scaled_WK * backward_WK))
        return self._forward_WK * backward_WK, moves_KK


def best_tags(
    scores_WK: np.ndarray, transitions_KK: np.ndarray, counts_N: np.ndarray
) -> np.ndarray:
    """Returns the [W] tags of each text's best valid sequence, by Viterbi's algorithm."""
    into_KK = np.ascontiguousarray(with_rules(transitions_KK).T)
    steps = _steps(counts_N)
    best_WK = scores_WK.astype(np.float32)  # becomes that of the best sequence up to each word
    at_once = max(1, _CELLS_AT_ONCE // into_KK.size)
    for step, words in enumerate(steps):
        for start in range(0, len(words), at_once):
            some = words[start : start + at_once]
            so_far = (best_WK[some - 1, :, None] + into_KK.T).max(1) if step else into_KK[:, 0]
            totals_NK = best_WK[some] + so_far
            best_WK[some] = totals_NK - totals_NK.max(1, keepdims=True)
    tags_W = best_WK.argmax(1)  # right for the last word of a text
    for words in steps[:0:-1]:
        tags_W[words - 1] = (best_WK[words - 1] + into_KK[tags_W[words]]).argmax(1)
    return tags_W


@dataclasses.dataclass(frozen=True)
class TagScores:
    """What a member gives for texts of entities. It is weighed and added as logits are."""

    words: Words
    scores_WK: np.ndarray
    transitions_KK: np.ndarray

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.scores_WK

    def astype(self, dtype: type) -> Self:
        return dataclasses.replace(self, scores_WK=self.scores_WK.astype(dtype))

    def __rmul__(self, weight: float) -> "TagScores":
        return TagScores(self.words, weight * self.scores_WK, weight * self.transitions_KK)

    def __add__(self, other: "TagScores | float | Sequence[float]") -> "TagScores":
        if not isinstance(other, TagScores):
            return dataclasses.replace(self, scores_WK=self.scores_WK + np.asarray(other))
        transitions_KK = self.transitions_KK + other.transitions_KK
        return TagScores(self.words, self.scores_WK + other.scores_WK, transitions_KK)

    def take(self, rows: np.ndarray) -> "TagScores":
        texts, counts_N, offsets_W2 = self.words
        counts = counts_N[rows]
        places = np.arange(counts.sum()) + (counts_N.cumsum()[rows] - counts.cumsum()).repeat(
            counts
        )
        words = Words([texts[row] for row in rows], counts, offsets_W2[places])
        return TagScores(words, self.scores_WK[places], self.transitions_KK)

    def chain(self) -> Chain:
        return Chain(self.scores_WK, self.transitions_KK, self.words.counts_N)

    def best_tags(self) -> np.ndarray:
        return best_tags(self.scores_WK, self.transitions_KK, self.words.counts_N)
