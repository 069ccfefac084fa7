"""Lays token sequences out in rows of one length, as the model takes them."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tlm_jax.data.labels import Scheme
from tlm_jax.records.store import Examples

Array = Any  # NumPy's as it is made here, and JAX's once it is on the devices

_TOKENS_AN_EXAMPLE = 8  # a packed row has a slot of the task head for every 8 tokens


class Rows(NamedTuple):
    """B rows of L tokens, all int32. Padding has segment 0, and a row's texts count from 1."""

    tokens: Array
    segments: Array
    positions: Array  # within the text
    types: Array  # 1 in the second text of a pair


class Batch(NamedTuple):
    """Rows, and for a task what is in each of a row's M slots: its text number m + 1."""

    rows: Rows
    examples: Array  # [B, M] int32: the example's number, or -1. M is 0 for selected text.
    targets: Array  # [B, M] classes or standardised values, or [B, M, C] of 0 and 1


def truncate(tokens: list[int], length: int, sep: int, paired: bool) -> list[int]:
    """Cuts a text's end and keeps its [SEP]. Of a pair, the longer text is cut first."""
    if len(tokens) <= length:
        return tokens
    if not paired:
        return [*tokens[: length - 1], sep]
    middle, room = tokens.index(sep), length - 3
    first, second = tokens[1:middle], tokens[middle + 1 : -1]
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    return [tokens[0], *first[:kept], sep, *second[: room - kept], sep]


def best_fit(lengths: np.ndarray, order: Iterable[int], length: int, slots: int) -> np.ndarray:
    """Puts each example in turn into the fullest row with room. [R, slots], -1 where empty."""
    rows: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(length + 1)]
    rooms, sizes = 0, lengths.tolist()  # a bit for each amount of room that some row has
    for example in order:
        size = sizes[example]
        if fitting := rooms >> size:
            room = size + (fitting & -fitting).bit_length() - 1
            row = by_room[room].pop()
            rooms ^= (not by_room[room]) << room
        else:
            room, row = length, []
            rows.append(row)
        row.append(example)
        if len(row) < slots:
            by_room[room - size].append(row)
            rooms |= 1 << room - size
    table = np.full((len(rows), slots), -1, np.int32)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return table


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the rows of one source look. `scheme` is None for selected text."""

    length: int
    packed: bool
    pad: int
    sep: int
    scheme: Scheme | None = None

    @property
    def slots(self) -> int:
        return max(1, self.length // _TOKENS_AN_EXAMPLE) if self.packed else 1

    @property
    def _paired(self) -> bool:
        return bool(self.scheme and self.scheme.paired)

    def fitted(self, examples: Examples) -> np.ndarray:
        """The lengths that the examples have in a row."""
        return np.minimum(examples.lengths, self.length).astype(np.int32)

    def arrange(self, examples: Examples) -> np.ndarray:
        """Every example once, in the fewest rows: [R, slots]."""
        lengths = self.fitted(examples)
        return best_fit(
            lengths, np.argsort(-lengths, kind="stable").tolist(), self.length, self.slots
        )

    def rows(self, texts: Sequence[Sequence[list[int]]]) -> Rows:
        """Each row's texts end to end, then padding."""
        rows = Rows(*np.zeros((4, len(texts), self.length), np.int32))
        rows.tokens[:] = self.pad
        flat = [tokens for its_texts in texts for tokens in its_texts]
        sizes = np.array([len(tokens) for tokens in flat], np.int64)
        filled = np.array([sum(map(len, its_texts)) for its_texts in texts], np.int64)
        used, total = np.arange(self.length) < filled[:, None], int(sizes.sum())
        rows.tokens[used] = np.fromiter(itertools.chain.from_iterable(flat), np.int32, total)
        rows.segments[used] = np.repeat([n + 1 for t in texts for n in range(len(t))], sizes)
        rows.positions[used] = positions = np.arange(total) - (sizes.cumsum() - sizes).repeat(sizes)
        if self._paired:
            rows.types[used] = positions > np.repeat([t.index(self.sep) for t in flat], sizes)
        return rows

    def blank(self, size: int) -> Batch:
        """A batch with no text, of the shapes and types that every other has."""
        scheme, slots = self.scheme, self.slots if self.scheme else 0
        classes = (scheme.outputs,) if scheme and scheme.kind == "multilabel" else ()
        dtype = np.int32 if scheme and scheme.kind == "classification" else np.float32
        examples = np.full((size, slots), -1, np.int32)
        return Batch(self.rows([[]] * size), examples, np.zeros((size, slots, *classes), dtype))

    def batch(self, examples: Examples, table: np.ndarray, *, labelled: bool = True) -> Batch:
        """The batch with the examples in `table` [B, slots]."""
        records = [[examples[n] for n in row if n >= 0] for row in table.tolist()]
        texts = [
            [truncate(r.tokens, self.length, self.sep, self._paired) for r in row]
            for row in records
        ]
        batch, scheme = self.blank(len(table))._replace(rows=self.rows(texts)), self.scheme
        if scheme is None:
            return batch
        batch.examples[:] = table
        for row, its_records in enumerate(records if labelled else ()):
            for slot, (_, label, _) in enumerate(its_records):
                assert label is not None
                if scheme.kind == "multilabel":
                    batch.targets[row, slot, np.array(label, int)] = 1
                else:  # the mean and deviation of classes are 0 and 1
                    batch.targets[row, slot] = (label[0] - scheme.mean) / scheme.deviation
        return batch
