"""Gives endless streams of training rows, in which any row follows from the seed and its number.

So a resumed run needs no iterator state, and a host builds its own rows without the others.
"""

import abc
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tlm_jax.records import packing, ragged
from tlm_jax.records.packing import Batch, Layout
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Examples, Preloaded
from tlm_jax.records.windows import Overlapping, Windows

_TOKENS_AT_ONCE = 1 << 18  # enough that the fixed cost of each NumPy call no longer counts
_PRELOADED_TOKENS = 1 << 24  # 64 MB. A task is read for many epochs, so one this small is kept.


class Stream(abc.ABC):
    """Builds the batch that has any given rows. A subclass says what a row holds.

    When the calls advance evenly, the next batches are built along with the one that is asked for.
    That makes a small batch, or a host's share of a large one, as cheap for each row as any other.
    """

    rows_an_epoch: int
    weights: np.ndarray | None = None  # of each example that a batch can number

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        self.layout = layout
        self._examples = examples
        self._seed = seed
        self._ready: dict[tuple[int, ...], Batch] = {}
        self._last_start = 0
        self._last_stride = 0

    def _random(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, epoch + 1])

    def _by_epoch(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each run of rows that is in one epoch, as that epoch and their numbers in it."""
        epochs, numbers = np.divmod(rows, self.rows_an_epoch)
        changes = np.flatnonzero(epochs[1:] != epochs[:-1]) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), len(rows)]):
            yield epochs.item(start), numbers[start:stop]

    @abc.abstractmethod
    def _build(self, rows: np.ndarray) -> Batch:
        """Returns the batch of exactly these rows."""

    def batch(self, rows: Sequence[int]) -> Batch:
        stride = rows[0] - self._last_start
        is_even = stride > 0 and stride == self._last_stride
        self._last_start = rows[0]
        self._last_stride = stride
        if ready := self._ready.pop(tuple(rows), None):
            return ready
        count = max(1, _TOKENS_AT_ONCE // (len(rows) * self.layout.length)) if is_even else 1
        coming = np.array(rows, np.int64) + stride * np.arange(count)[:, None]
        batches = self._build(coming.ravel()).split(count)
        self._ready = dict(zip(map(tuple, coming[1:].tolist()), batches[1:], strict=True))
        return batches[0]


class SingleTexts(Stream):
    """Puts one example in each row, and gives each example once in an epoch."""

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        super().__init__(examples, layout, seed)
        self._epoch = functools.lru_cache(2)(self._shuffle)
        self.rows_an_epoch = len(examples.lengths)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return self._random(epoch).permutation(self.rows_an_epoch).astype(np.int32)

    def _build(self, rows: np.ndarray) -> Batch:
        runs = [self._epoch(epoch)[run] for epoch, run in self._by_epoch(rows)]
        return self.layout.batch(self._examples, np.concatenate(runs)[:, None])


class PackedTexts(Stream):
    """Packs several whole examples into each row, and gives each example once in an epoch.

    Packing is done once, so that every epoch has the same number of rows. An epoch then swaps
    examples of equal length between the rows, and shuffles those.
    """

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        super().__init__(examples, layout, seed)
        self._epoch = functools.lru_cache(2)(self._shuffle)
        # NumPy sorts numbers of up to 16 bits in linear time.
        self._lengths = layout.fitted(examples).astype(np.min_scalar_type(layout.length))
        self._by_length = np.argsort(self._lengths, kind="stable")
        order = self._random(-1).permutation(len(self._lengths)).tolist()
        self._table = packing.best_fit(self._lengths, order, layout.length, layout.slots)
        self.rows_an_epoch = len(self._table)

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the example that stands in for each of the table's, and the rows' order."""
        random = self._random(epoch)
        order = random.permutation(len(self._lengths))
        stand_ins = np.full(len(order) + 1, -1, np.int32)  # the last entry keeps -1 as it is
        stand_ins[self._by_length] = order[np.argsort(self._lengths[order], kind="stable")]
        return stand_ins, random.permutation(self.rows_an_epoch)

    def _build(self, rows: np.ndarray) -> Batch:
        tables = []
        for epoch, run in self._by_epoch(rows):
            stand_ins, order = self._epoch(epoch)
            tables.append(stand_ins.take(self._table[order[run]]))
        return self.layout.batch(self._examples, np.concatenate(tables))


class RunningText(Stream):
    """Lays an epoch's passages end to end with no padding, and cuts wherever a row is full.

    Each piece of a passage is a text of its own, and no token is lost to truncation.
    """

    def __init__(self, examples: Examples, layout: Layout, seed: Sequence[int]) -> None:
        super().__init__(examples, layout, seed)
        self._epoch = functools.lru_cache(1)(self._shuffle)
        self.rows_an_epoch = (int(examples.lengths.sum()) + layout.length - 1) // layout.length

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the passages in the epoch's order, and the count of tokens up to each end."""
        order = self._random(epoch).permutation(len(self._examples.lengths))
        return order, np.cumsum(self._examples.lengths[order], dtype=np.int64)

    def _pieces(self, epoch: int, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns each row's count of pieces, and each piece's passage, start and stop."""
        order, ends = self._epoch(epoch)
        row_starts = rows * self.layout.length
        row_stops = np.minimum(row_starts + self.layout.length, ends[-1])
        firsts = ends.searchsorted(row_starts, "right")
        counts = ends.searchsorted(row_stops, "left") + 1 - firsts
        places = firsts.repeat(counts) + ragged.places(counts)
        passages = order[places]
        lengths = self._examples.lengths[passages]
        passage_starts = ends[places] - lengths
        starts = np.maximum(row_starts.repeat(counts) - passage_starts, 0)
        stops = np.minimum(row_stops.repeat(counts) - passage_starts, lengths)
        return counts, passages, starts, stops

    def _build(self, rows: np.ndarray) -> Batch:
        runs = [self._pieces(epoch, run) for epoch, run in self._by_epoch(rows)]
        counts, passages, starts, stops = map(np.concatenate, zip(*runs, strict=True))
        # A passage that goes on from one row into the next is read once.
        is_new = np.ones(len(passages), bool)
        is_new[1:] = (passages[1:] != passages[:-1]) | (starts[1:] != stops[:-1])
        tokens, _ = self._examples.read(passages[is_new], labelled=False)
        origins = tokens.starts[is_new.cumsum() - 1]
        kept = ragged.within(len(tokens.values), origins + starts, origins + stops)
        pieces = Ragged(tokens.values[kept], stops - starts)
        return self.layout.without_examples(self.layout.fill(pieces, counts))


def stream(
    examples: Examples, layout: Layout, seed: Sequence[int], weights: np.ndarray | None = None
) -> Stream:
    if layout.scheme and examples.lengths.sum() <= _PRELOADED_TOKENS:
        examples = Preloaded(examples)
    if layout.windows:
        examples = windows = (
            Overlapping(examples, layout.length)
            if layout.tags_tokens
            else Windows(examples, layout.length, layout.limit)
        )
        weights = None if weights is None else weights[windows.owners]
    kind = SingleTexts if not layout.packed else PackedTexts if layout.scheme else RunningText
    opened: Stream = kind(examples, layout, seed)
    if weights is not None:
        opened.weights = (weights / weights.mean()).astype(np.float32)
    return opened
