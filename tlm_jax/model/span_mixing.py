"""Fits the mix of a model of entities on dev.

Each member is scaled to its least loss. Their shares in a blend go by F1, as the loss would give
the network too little for the few tags that it is sure of and gets wrong. So does one bias on all
tags of entities, which trades precision for recall. Last, Platt's method calibrates the confidence.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tlm_jax.kinds import chains
from tlm_jax.kinds.chains import TagScores
from tlm_jax.kinds.spans import ROUNDING
from tlm_jax.model.member import NETWORK
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import words

_MOST_WORDS = 60_000  # of dev
_MOST_MOVES = 60_000_000  # words × tags × tags, which decoding takes time for
_SPREAD = 1.0  # how far the logarithm of a member's weight is expected to be from 0
_SHARES = np.array([0.25, 0.4, 0.55, 0.7, 0.85, 0.95])  # of the network, in a blend
_USUAL_SHARE = 0.7
_BIASES = np.array([-1, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3])
# The points of F1 that a move of 1 must gain, times the root of the number of true spans.
_DOUBT_OF_SHARE = 30.0
_DOUBT_OF_BIAS = 6.0


def most_words(tags: int) -> int:
    return min(_MOST_WORDS, _MOST_MOVES // tags**2)


def _spans(tags_W: np.ndarray) -> np.ndarray:
    """Returns a number for each span, which its start, its end and its type decide."""
    starts = np.flatnonzero(tags_W % 2)
    breaks = chains.breaks(tags_W)
    ends = breaks[breaks.searchsorted(starts, "right")]
    return (starts * (len(tags_W) + 1) + ends) * 1024 + tags_W[starts]


class _Sample(NamedTuple):
    """Holds dev's true tags, with its long texts cut."""

    tags_W: np.ndarray
    counts_N: np.ndarray

    def sharpness(self, outputs: TagScores) -> float:
        """Returns the weight under which one member's loss is least."""
        from scipy import optimize  # slow to import

        def loss(logarithm: float) -> float:
            scaled = math.exp(logarithm) * outputs
            chain = chains.Chain(scaled.scores_WK, scaled.transitions_KK, self.counts_N)
            return chain.loss(self.tags_W) + (logarithm / _SPREAD) ** 2 / 2

        return math.exp(optimize.minimize_scalar(loss, bounds=(-3, 1), options={"xatol": 0.03}).x)

    def best(self, choices: Iterable[TagScores], doubts: np.ndarray) -> int:
        """Returns the number of the best of a row of choices, each of which must beat its doubt.

        Each one's F1 is averaged with its neighbours', as it is noisy.
        """
        true = _spans(self.tags_W)

        def f1(outputs: TagScores) -> float:
            tags_W = chains.best_tags(outputs.scores_WK, outputs.transitions_KK, self.counts_N)
            found = _spans(tags_W)
            return 200 * len(np.intersect1d(true, found)) / max(1, len(true) + len(found))

        smooth = np.convolve(np.pad(list(map(f1, choices)), 1, "edge"), [0.25, 0.5, 0.25], "valid")
        return int((smooth - doubts / max(1, len(true)) ** 0.5).argmax())


def _calibration(mixed: TagScores, dev: Split) -> tuple[float, ...]:
    """Returns Platt's slope and offset, which are held near 1 and 0."""
    from scipy import optimize, special  # slow to import

    rows = zip(dev.scheme.readings(mixed), dev.truth, strict=True)
    found = [
        (span.confidence, span[:3] in true) for reading, true in rows for span in reading.spans
    ]
    confidences, is_right = np.reshape(found, (-1, 2)).T
    logits = special.logit(confidences.clip(ROUNDING, 1 - ROUNDING))

    def loss(values: np.ndarray) -> float:
        moved = values[0] * logits + values[1]
        prior = 2 * (values[0] - 1) ** 2 + values[1] ** 2 / 2
        return (np.logaddexp(0, moved) - is_right * moved).sum() + prior

    return tuple(optimize.minimize(loss, [1, 0], bounds=[(0.05, None), (None, None)]).x.tolist())


def fit(
    members: Mapping[str, TagScores], dev: Split
) -> tuple[dict[str, float], tuple[float, ...], tuple[float, ...]]:
    """Returns the fields of a `Mix`. A large dev gives only a sample."""
    size = next(iter(members.values())).words.counts_N[dev.judging].sum()
    most = most_words(dev.scheme.outputs)
    rows = dev.judging[:: 1 + size // most]
    dev = dev.take(rows)
    own = {name: outputs.take(rows) for name, outputs in members.items()}
    found = next(iter(own.values())).words
    tags_W = words.word_tags(found, dev.labels, dev.scheme)
    sample = _Sample(tags_W, chains.cut(found.counts_N, tags_W))
    alone = {name: sample.sharpness(outputs) for name, outputs in own.items()}
    biases_BK = _BIASES[:, None] * (np.arange(dev.scheme.outputs) > 0)

    def weights_for(share: float) -> dict[str, float]:
        shares = {name: share if name == NETWORK else 1 - share for name in own}
        return {name: alone[name] * its / sum(shares.values()) for name, its in shares.items()}

    def mixed(share: float) -> TagScores:
        first, *others = (weight * own[name] for name, weight in weights_for(share).items())
        return sum(others, first)

    def best_bias(outputs: TagScores) -> tuple[float, ...]:
        choices = (outputs + bias_K for bias_K in biases_BK)
        return tuple(biases_BK[sample.best(choices, _DOUBT_OF_BIAS * abs(_BIASES))].tolist())

    share = _USUAL_SHARE
    bias_K = best_bias(mixed(share))
    if len(own) > 1:
        doubts = _DOUBT_OF_SHARE * abs(_SHARES - _USUAL_SHARE)
        share = _SHARES.item(sample.best((mixed(its) + bias_K for its in _SHARES.tolist()), doubts))
        bias_K = best_bias(mixed(share))
    return weights_for(share), bias_K, _calibration(mixed(share) + bias_K, dev)
