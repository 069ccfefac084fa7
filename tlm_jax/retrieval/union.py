"""The union of all queries' hits, less duplicates and leaks, worked out a shard at a time."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tlm_jax.readers import selected
from tlm_jax.retrieval import search
from tlm_jax.retrieval.index import Index
from tlm_jax.retrieval.overlap import Overlap

_BYTES_A_DUPLICATE_CHECK = 64


class KeptPassages(NamedTuple):
    """What is selected from one shard, and the counts of what is left out."""

    table: pa.Table
    duplicates: int
    leaks: int


@dataclasses.dataclass(frozen=True)
class HitUnion:
    """`hit_files` are local, in the layout that `batches` describes."""

    index: Index
    hit_files: Sequence[str]
    overlap: Overlap

    def _hits(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        first, end = self.index.firsts[shard : shard + 2]
        best = np.full(end - first, 2**64 - 1, np.uint64)
        for path in self.hit_files:
            numbers, ranks = np.load(path, mmap_mode="r")
            low, high = np.searchsorted(numbers, np.array([first, end], np.uint64))
            places = numbers[low:high].astype(np.int64) - first
            best[places] = np.minimum(best[places], ranks[low:high])
        places = np.flatnonzero(best != 2**64 - 1)
        return places + first, best[places]

    def _text_hashes(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._hits(shard)[0]
        if not len(numbers):
            return numbers, np.empty(0, np.uint64)
        segments = self.index.segments(shard, ["hashes"])
        hashes = np.concatenate([segment.hashes for segment in segments])
        return numbers, hashes[numbers - self.index.firsts[shard]]

    def find_repeats(self, spare_bytes: int) -> np.ndarray:
        """A bit for each passage of the index, set if an earlier hit has the same text.

        The first copy is the one to keep: copies score alike, so it has the best rank too.
        """
        every_shard = range(len(self.index.shards))
        total = sum(len(self._hits(shard)[0]) for shard in every_shard)
        passes = 1 + total * _BYTES_A_DUPLICATE_CHECK // spare_bytes
        repeats = np.zeros(-(-self.index.passages // 8), np.uint8)
        for part in range(passes):
            shares = []
            for numbers, hashes in map(self._text_hashes, every_shard):
                mine = (hashes >> np.uint64(32)) % np.uint64(passes) == part
                shares.append((numbers[mine], hashes[mine]))
            numbers, hashes = map(np.concatenate, zip(*shares, strict=True))
            later = np.delete(numbers, np.unique(hashes, return_index=True)[1])
            np.bitwise_or.at(repeats, later >> 3, (1 << (later & 7)).astype(np.uint8))
        return repeats

    def keep(self, shard: int, repeats: np.ndarray) -> KeptPassages:
        numbers, best = self._hits(shard)
        is_first = (repeats[numbers >> 3] >> (numbers & 7)) & 1 == 0
        numbers = numbers[is_first]
        best = best[is_first]
        if not len(numbers):
            return KeptPassages(selected.SCHEMA.empty_table(), len(is_first), 0)
        table = self.index.read(shard, numbers)
        leaks = self.overlap.leaks_in(self.index, numbers)
        table = table.append_column("rank", pa.array((best >> np.uint64(32)).astype(np.int32)))
        table = table.append_column("score", pa.array(search.scores_of(~best << np.uint64(32))))
        table = table.filter(~leaks).cast(selected.SCHEMA).combine_chunks()
        return KeptPassages(table, int((~is_first).sum()), int(leaks.sum()))


def random_order(count: int, seed: int, chunk: int = 1 << 20) -> Iterator[np.ndarray]:
    """The numbers below `count` in a seeded order, in pieces, without holding them all.

    A Feistel network permutes the next power of four, and numbers past `count` are dropped.
    """
    half = np.uint64(max(1, -(-(count - 1).bit_length() // 2)))
    mask = (np.uint64(1) << half) - np.uint64(1)
    size = 1 << 2 * int(half)
    round_keys = np.random.SeedSequence(seed).generate_state(6, np.uint64)
    for start, end in itertools.pairwise([*range(0, size, chunk), size]):
        counter = np.arange(start, end, dtype=np.uint64)
        left = counter >> half
        right = counter & mask
        for key in round_keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> np.uint64(32) & mask)
        numbers = left << half | right
        yield numbers[numbers < count]
