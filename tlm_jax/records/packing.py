"""Lays token sequences out in rows of one length, as the model takes them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.kinds.scheme import Array, Scheme
from tlm_jax.records import ragged
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Examples

_TOKENS_AN_EXAMPLE = 8  # a packed row has a slot of the task head for every 8 tokens
_NO_LABELS = Ragged(np.empty(0), np.empty(0, np.int64))


class Rows(NamedTuple):
    """Holds B rows of L tokens, all int32. Padding has segment 0, and texts count from 1."""

    tokens: Array
    segments: Array
    positions: Array  # within the text
    types: Array  # 1 in the second text of a pair


class Batch(NamedTuple):
    """Holds rows, and for a task the example in each of a row's M slots, one for each text."""

    rows: Rows
    examples: Array  # [B, M] int32: the example's number, or -1. M is 0 for selected text.
    targets: Array  # [B, M] classes or standardised values, [B, M, C] of 0 and 1, or [B, L] tags
    weights: Array | None = None  # [B, M], if the examples have their own

    def split(self, count: int) -> list["Batch"]:
        """Splits the batch into `count` equal batches, which are views of it."""

        def runs(array: np.ndarray) -> np.ndarray:
            return array.reshape(count, len(array) // count, *array.shape[1:])

        rows = map(Rows._make, zip(*map(runs, self.rows), strict=True))
        return list(map(Batch, rows, runs(self.examples), runs(self.targets)))


def _first_separators(texts: Ragged, sep: int) -> np.ndarray:
    """Returns the place of the first [SEP] in each text."""
    separators = np.flatnonzero(texts.values == sep)
    starts = texts.starts
    return separators[separators.searchsorted(starts)] - starts


def _kept_of_pairs(texts: Ragged, length: int, sep: int) -> np.ndarray:
    """Returns a mask of the tokens that stay when each pair is cut to at most `length`."""
    middles = _first_separators(texts, sep)
    # RoBERTa's pairs have two separators between their texts.
    following = texts.values.take(texts.starts + middles + 1, mode="clip")
    between = np.where((following == sep) & (middles + 2 < texts.lengths), 2, 1)
    first = middles - 1
    second = texts.lengths - middles - between - 1
    room = np.minimum(texts.lengths, length) - between - 2
    shorter = np.minimum(np.minimum(first, second), room // 2)
    of_first = np.where(first <= second, shorter, room - shorter)
    # Two spans: [CLS] with the first text, and [SEP] with the second and a place for its [SEP].
    starts = np.column_stack([texts.starts, texts.starts + middles]).ravel()
    sizes = np.column_stack([1 + of_first, between + room - of_first + 1]).ravel()
    return ragged.within(len(texts.values), starts, starts + sizes)


def _truncate_all(texts: Ragged, length: int, sep: int, paired: bool) -> Ragged:
    too_long = texts.lengths > length
    if not too_long.any():
        return texts
    lengths = np.minimum(texts.lengths, length)
    if paired:
        kept = _kept_of_pairs(texts, length, sep)
    else:
        starts = texts.starts
        kept = ragged.within(len(texts.values), starts, starts + lengths)
    tokens = texts.values[kept]
    tokens[lengths.cumsum()[too_long] - 1] = sep
    return Ragged(tokens, lengths)


def truncate(tokens: list[int], length: int, sep: int, paired: bool) -> list[int]:
    """Cuts a text's end and keeps its [SEP]. Of a pair, the longer text is cut first."""
    return _truncate_all(Ragged.of([tokens], np.int32), length, sep, paired).values.tolist()


def best_fit(lengths: np.ndarray, order: Iterable[int], length: int, slots: int) -> np.ndarray:
    """Puts each example in turn into the fullest row that has room for it.

    Returns the examples' numbers as [R, slots], with -1 in the empty slots.
    """
    sizes = lengths.tolist()
    rows: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(length + 1)]
    rooms = 0  # bit n is set while some row has room for exactly n tokens
    for example in order:
        size = sizes[example]
        fitting = rooms >> size
        if fitting:
            lowest_bit = (fitting & -fitting).bit_length() - 1
            room = size + lowest_bit
            row = by_room[room].pop()
            if not by_room[room]:
                rooms ^= 1 << room
        else:
            room = length
            row = []
            rows.append(row)
        row.append(example)
        if len(row) < slots:
            by_room[room - size].append(row)
            rooms |= 1 << (room - size)
    table = np.full((len(rows), slots), -1, np.int32)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return table


@dataclasses.dataclass(frozen=True)
class Layout:
    """Says how the rows of one source look. `scheme` is None for selected text.

    With `windows`, a longer text is split into `Windows` before it is laid out, and not cut.
    They then cover only its first `limit` tokens.
    """

    length: int
    packed: bool
    pad: int
    sep: int
    scheme: Scheme | None = None
    windows: bool = False
    limit: int | None = None

    @property
    def slots(self) -> int:
        return max(1, self.length // _TOKENS_AN_EXAMPLE) if self.packed else 1

    @property
    def tags_tokens(self) -> bool:
        return bool(self.scheme and self.scheme.marks_spans)

    @property
    def _paired(self) -> bool:
        return bool(self.scheme and self.scheme.paired)

    def fitted(self, examples: Examples) -> np.ndarray:
        """Returns the lengths that the examples have in a row."""
        return np.minimum(examples.lengths, self.length).astype(np.int32)

    def arrange(self, examples: Examples) -> np.ndarray:
        """Returns a table [R, slots] that has every example once, in few rows."""
        lengths = self.fitted(examples)
        longest_first = np.argsort(-lengths, kind="stable").tolist()
        return best_fit(lengths, longest_first, self.length, self.slots)

    def fill(self, texts: Ragged, counts: np.ndarray) -> Rows:
        """Lays the int32 texts out end to end, `counts[i]` of them in row i, and pads each row."""
        shape = (len(counts), self.length)
        # Each row's padding counts as one more span, after those of its texts.
        is_text = np.ones(len(texts.lengths) + len(counts), bool)
        paddings = (counts + 1).cumsum() - 1
        is_text[paddings] = False
        sizes = np.zeros(len(is_text), np.int64)
        sizes[is_text] = texts.lengths
        sizes[paddings] = self.length - np.diff(sizes.cumsum()[paddings], prepend=0)

        def spread(of_texts: np.ndarray) -> np.ndarray:
            """Returns each text's value at all of its tokens, and 0 in the padding."""
            of_spans = np.zeros(len(sizes), np.int32)
            of_spans[is_text] = of_texts
            return of_spans.repeat(sizes).reshape(shape)

        segments = spread(ragged.places(counts) + 1)
        positions = ragged.places(sizes).reshape(shape)
        if len(texts.values) == segments.size:
            tokens = texts.values.reshape(shape)
        else:
            used = segments > 0
            tokens = np.full(shape, self.pad, np.int32)
            tokens[used] = texts.values
            np.copyto(positions, 0, where=~used)
        if self._paired:
            types = (positions > spread(_first_separators(texts, self.sep))).astype(np.int32)
        else:
            types = np.zeros(shape, np.int32)
        return Rows(tokens, segments, positions, types)

    def rows(self, texts: Sequence[Sequence[list[int]]]) -> Rows:
        """Lays each row's texts out end to end, and pads the row."""
        flat = Ragged.of([tokens for its_texts in texts for tokens in its_texts], np.int32)
        return self.fill(flat, np.array([len(its_texts) for its_texts in texts], np.int64))

    def _targets(self, size: int, filled: np.ndarray, labels: Ragged) -> np.ndarray:
        """Returns the targets of `size` rows, with the labels in the slots or tokens `filled`."""
        if self.scheme is None:
            return np.zeros((size, 0), np.float32)
        places = self.length if self.tags_tokens else self.slots
        flat = self.scheme.targets(size * places, filled, labels.values, labels.lengths)
        return flat.reshape(size, places, *flat.shape[1:])

    def without_examples(self, rows: Rows) -> Batch:
        """Returns the batch of these rows with every slot empty."""
        targets = self._targets(len(rows.tokens), _NO_LABELS.lengths, _NO_LABELS)
        slots = self.slots if self.scheme else 0
        return Batch(rows, np.full((len(targets), slots), -1, np.int32), targets)

    def blank(self, size: int) -> Batch:
        """Returns a batch with no text, of the shapes and types that every other has."""
        return self.without_examples(self.rows([[]] * size))

    def batch(self, examples: Examples, table: np.ndarray, *, labelled: bool = True) -> Batch:
        """Returns the batch of the examples in `table` [B, slots], whose rows end in any -1s."""
        slots = np.flatnonzero(table >= 0)
        scheme = self.scheme
        texts, labels = examples.read(table.take(slots), labelled=labelled and scheme is not None)
        texts = _truncate_all(texts, self.length, self.sep, self._paired)
        counts = np.bincount(slots // table.shape[1], minlength=len(table))
        rows = self.fill(texts, counts)
        if scheme is None:
            return self.without_examples(rows)
        if labels is None:
            return self.without_examples(rows)._replace(examples=table.astype(np.int32))
        filled = np.flatnonzero(rows.segments) if self.tags_tokens else slots
        return Batch(rows, table.astype(np.int32), self._targets(len(table), filled, labels))
