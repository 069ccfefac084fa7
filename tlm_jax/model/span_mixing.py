"""Fits the mix of a model of entities on dev.

The members' weights minimise the loss of the true tags. One bias on all tags of entities then
trades precision for recall, at the best F1. Last, a slope and an offset calibrate the confidences.
"""

from collections.abc import Mapping

import numpy as np

from tlm_jax.kinds import chains
from tlm_jax.kinds.chains import TagScores
from tlm_jax.kinds.spans import ROUNDING
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import words

_MOST_WORDS = 60_000  # of dev
_MOST_MOVES = 60_000_000  # words × tags × tags, which decoding takes time for
_SPREAD = 0.3  # how far a weight is expected to be from its default
_LEAST_WEIGHT = 0.01
_BIASES = np.arange(-2, 4.1, 0.5)
_DOUBT = 4.0  # the points of F1 that a bias of 1 must gain, over the root of the number of spans


def _spans(tags_W: np.ndarray) -> np.ndarray:
    """Returns a number for each span, which its start, its end and its type decide."""
    starts = np.flatnonzero(tags_W % 2)
    breaks = chains.breaks(tags_W)
    ends = breaks[breaks.searchsorted(starts, "right")]
    return (starts * (len(tags_W) + 1) + ends) * 1024 + tags_W[starts]


def _weights(members: list[TagScores], tags_W: np.ndarray, counts_N: np.ndarray) -> np.ndarray:
    from scipy import optimize  # slow to import

    is_entity_K = np.arange(members[0].scores_WK.shape[1]) > 0
    defaults = np.array([*[1 / len(members)] * len(members), 0])

    def loss(values: np.ndarray) -> float:
        *weights, bias = values.tolist()
        scores_WK = sum(w * its.scores_WK for w, its in zip(weights, members, strict=True))
        moves_KK = sum(w * its.transitions_KK for w, its in zip(weights, members, strict=True))
        chain = chains.Chain(scores_WK + bias * is_entity_K, np.array(moves_KK), counts_N)
        prior = (((values - defaults)[:-1] / _SPREAD) ** 2).sum() / 2 + bias**2 / 2
        return (chain.loss(tags_W) + prior) / (1 + np.count_nonzero(tags_W))

    bounds = [*[(_LEAST_WEIGHT, None)] * len(members), (None, None)]
    options = {"eps": 1e-3, "ftol": 1e-4}
    return optimize.minimize(loss, defaults, bounds=bounds, options=options).x[:-1]


def _bias(mixed: TagScores, tags_W: np.ndarray, counts_N: np.ndarray) -> np.ndarray:
    """Returns [K]. F1 is averaged with that of the neighbouring biases, as it is noisy."""
    is_entity_K = np.arange(mixed.scores_WK.shape[1]) > 0
    true = _spans(tags_W)

    def f1(bias: float) -> float:
        scores_WK = mixed.scores_WK + bias * is_entity_K
        found = _spans(chains.best_tags(scores_WK, mixed.transitions_KK, counts_N))
        return 200 * len(np.intersect1d(true, found)) / max(1, len(true) + len(found))

    smooth = np.convolve(np.pad(list(map(f1, _BIASES)), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return (
        _BIASES[(smooth - _DOUBT * abs(_BIASES) / max(1, len(true)) ** 0.5).argmax()] * is_entity_K
    )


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
    most = min(_MOST_WORDS, _MOST_MOVES // dev.scheme.outputs**2)
    rows = dev.judging[:: 1 + size // most]
    dev = dev.take(rows)
    own = [outputs.take(rows) for outputs in members.values()]
    tags_W = words.word_tags(own[0].words, dev.labels, dev.scheme)
    counts_N = chains.cut(own[0].words.counts_N, tags_W)
    weights = _weights(own, tags_W, counts_N).tolist()
    first, *others = (weight * outputs for weight, outputs in zip(weights, own, strict=True))
    mixed = sum(others, first)
    bias_K = tuple(_bias(mixed, tags_W, counts_N).tolist())
    return dict(zip(members, weights, strict=True)), bias_K, _calibration(mixed + bias_K, dev)
