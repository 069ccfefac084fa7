"""Endless streams of training rows, in which any row follows from the seed and its number.

So a resumed run needs no iterator state, and a host builds its own rows without the others.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tlm_jax.records import packing
from tlm_jax.records.packing import Batch, Layout
from tlm_jax.records.store import Examples


def _random(seed: Sequence[int], epoch: int) -> np.random.Generator:
    return np.random.default_rng([*seed, epoch + 1])


class WholeTexts:
    """Rows of whole examples, each once in an epoch.

    Packing is done once, so that every epoch has the same number of rows. An epoch then swaps
    examples of equal length between the rows, and shuffles those.
    """

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        self.layout, self._examples, self._seed = layout, examples, seed
        self._lengths = layout.fitted(examples)
        self.rows_an_epoch = count = len(self._lengths)
        if layout.packed:
            order = _random(seed, -1).permutation(count).tolist()
            self._table = packing.best_fit(self._lengths, order, layout.length, layout.slots)
            self.rows_an_epoch = len(self._table)
        self._epoch = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        random = _random(self._seed, epoch)
        order = random.permutation(len(self._lengths)).astype(np.int32)
        if not self.layout.packed:
            return order[:, None]
        stand_in = np.full(len(order) + 1, -1, np.int32)  # the last entry keeps -1 as it is
        shuffled = order[np.argsort(self._lengths[order], kind="stable")]
        stand_in[np.argsort(self._lengths, kind="stable")] = shuffled
        return stand_in[random.permutation(self._table)]

    def batch(self, rows: Sequence[int]) -> Batch:
        places = (divmod(row, self.rows_an_epoch) for row in rows)
        table = np.stack([self._epoch(epoch)[row] for epoch, row in places])
        return self.layout.batch(self._examples, table)


class RunningText:
    """Rows with no padding: an epoch's passages end to end, cut wherever a row is full.

    Each piece of a passage is a text of its own, and no token is lost to truncation.
    """

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        self.layout, self._examples, self._seed = layout, examples, seed
        self.rows_an_epoch = -(-int(examples.lengths.sum()) // layout.length)
        self._epoch = functools.lru_cache(1)(self._shuffle)
        self._tokens = functools.lru_cache(2)(lambda number: examples[number].tokens)

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = _random(self._seed, epoch).permutation(len(self._examples.lengths))
        return order, np.cumsum(self._examples.lengths[order], dtype=np.int64)

    def _pieces(self, row: int) -> list[list[int]]:
        epoch, row = divmod(row, self.rows_an_epoch)
        order, ends = self._epoch(epoch)
        at, stop = row * self.layout.length, min((row + 1) * self.layout.length, ends.item(-1))
        place, pieces = int(ends.searchsorted(at, "right")), []
        while at < stop:
            tokens = self._tokens(order.item(place))
            start = ends.item(place) - len(tokens)
            pieces.append(tokens[at - start : stop - start])
            at, place = at + len(pieces[-1]), place + 1
        return pieces

    def batch(self, rows: Sequence[int]) -> Batch:
        texts = [self._pieces(row) for row in rows]
        return self.layout.blank(len(rows))._replace(rows=self.layout.rows(texts))


Stream = WholeTexts | RunningText


def stream(examples: Examples, layout: Layout, seed: Sequence[int]) -> Stream:
    running = layout.packed and layout.scheme is None
    return (RunningText if running else WholeTexts)(examples, layout, seed)
