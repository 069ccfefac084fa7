"""The rows that a linear model is given when a task is too large for the time."""

from collections.abc import Sequence

import numpy as np

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import ragged

_ROWS_A_CLASS = 10  # that a rare class keeps, where there is room
_SHARE_RESERVED = 0.1  # of a sample, for those rows


def rows_of(scheme: Scheme, labels: Sequence[Sequence[float]], count: int) -> list[int]:
    """Returns `count` rows in ascending order, or more if it takes more to keep every class.

    They are drawn at random, as a file may be sorted or repeat a pattern, but with a fixed seed.
    `labels` are as records hold them.
    """
    if count >= len(labels):
        return list(range(len(labels)))
    order = np.random.default_rng(0).permutation(len(labels))
    values, lengths = ragged.Ragged.of(labels, np.float64)
    # A regression has no classes, but it needs two targets that differ.
    classes = (values if scheme.labels else values != values[0]).astype(np.int64)
    # Each label is now a class and its row's turn in the draw, sorted by class and then by turn.
    classes, turns = np.divmod(np.sort(classes * len(order) + order.repeat(lengths)), len(order))
    places = ragged.places(np.bincount(classes))
    room = int(_SHARE_RESERVED * count) // (classes.max(initial=0) + 1)
    reserved = np.zeros(len(order), bool)
    reserved[turns[places < np.clip(room, 1, _ROWS_A_CLASS)]] = True
    drawn = np.argsort(~reserved, kind="stable")[: max(count, int(reserved.sum()))]
    return np.flatnonzero(np.isin(order, drawn)).tolist()


def sample(split: Split, count: int) -> Split:
    return split.take(rows_of(split.scheme, split.labels, count))
