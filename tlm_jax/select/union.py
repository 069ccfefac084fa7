"""Unites all queries' hits and leaves out duplicates and leaks, a shard at a time."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tlm_jax.read import selected
from tlm_jax.select import search
from tlm_jax.select.index import Index
from tlm_jax.select.overlap import Overlap
from tlm_jax.select.search_kernel import NOT_FOUND
from tlm_jax.store import runners

_BYTES_A_DUPLICATE_CHECK = 64
_MEMORY_FOR_A_SHARD = 8  # times its text


class KeptPassages(NamedTuple):
    """Holds what is selected from one shard, and the counts of what is left out."""

    table: pa.Table
    duplicates: int
    leaks: int


@dataclasses.dataclass(frozen=True)
class HitUnion:
    """Unites the hits in `hit_files`, which are local and laid out as `query_batches` says."""

    index: Index
    hit_files: Sequence[str]
    overlap: Overlap
    resources: runners.Resources

    def _hits(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        first, end = self.index.firsts[shard : shard + 2]
        best = np.full(end - first, NOT_FOUND)
        for path in self.hit_files:
            numbers, ranks = np.load(path, mmap_mode="r")
            low, high = np.searchsorted(numbers, np.array([first, end], np.uint64))
            places = numbers[low:high].astype(np.int64) - first
            best[places] = np.minimum(best[places], ranks[low:high])
        places = np.flatnonzero(best != NOT_FOUND)
        return places + first, best[places]

    def _text_hashes(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._hits(shard)[0]
        if not len(numbers):
            return numbers, np.empty(0, np.uint64)
        segments = self.index.segments(shard, ["hashes"])
        hashes = np.concatenate([segment.hashes for segment in segments])
        return numbers, hashes[numbers - self.index.firsts[shard]]

    def _repeats(self) -> np.ndarray:
        """Returns a bit for each passage of the index, set if an earlier hit has the same text.

        The first copy is the one to keep: copies score alike, so it has the best rank too.
        """
        every_shard = range(len(self.index.shards))
        total = sum(len(self._hits(shard)[0]) for shard in every_shard)
        passes = 1 + total * _BYTES_A_DUPLICATE_CHECK // self.resources.spare_bytes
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

    def _keep(self, shard: int, repeats: np.ndarray) -> KeptPassages:
        numbers, best = self._hits(shard)
        is_first = (repeats[numbers >> 3] >> (numbers & 7)) & 1 == 0
        numbers = numbers[is_first]
        best = best[is_first]
        if not len(numbers):
            return KeptPassages(selected.SCHEMA.empty_table(), len(is_first), 0)
        table, leaks = self.overlap.read(self.index, numbers)
        table = table.append_column("rank", pa.array((best >> np.uint64(32)).astype(np.int32)))
        table = table.append_column("score", pa.array(search.scores_of(~best << np.uint64(32))))
        table = table.filter(~leaks).cast(selected.SCHEMA).combine_chunks()
        return KeptPassages(table, int((~is_first).sum()), int(leaks.sum()))

    def kept(self) -> Iterator[KeptPassages]:
        """Yields what is selected from each shard, in order."""
        keep = functools.partial(self._keep, repeats=self._repeats())
        largest = max(shard.text_bytes for shard in self.index.shards)
        workers = self.resources.workers(_MEMORY_FOR_A_SHARD * largest)
        return runners.map_threads(keep, range(len(self.index.shards)), workers)


def random_order(count: int, seed: int, chunk: int = 1 << 20) -> Iterator[np.ndarray]:
    """Yields the numbers below `count` in a seeded order, in pieces, without holding them all.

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


def random_control(hits: HitUnion, seed: int, scratch: str) -> HitUnion:
    """Draws as many passages as `hits` keeps, with the same ranks, so a smaller K matches too."""
    counts: collections.Counter[int] = collections.Counter()
    for kept in hits.kept():
        counts.update(kept.table["rank"].to_pylist())
    ranks = np.array(sorted(counts), np.uint64)
    ends = np.cumsum([counts[rank] for rank in sorted(counts)])
    order = random_order(hits.index.passages, seed)
    unused = np.empty(0, np.uint64)
    drawn = 0
    missing = counts.total()
    files: list[str] = []
    while missing:  # what the filters take out is drawn again
        while missing:
            if not len(unused):
                unused = next(order)
                continue
            numbers = unused[:missing]
            unused = unused[missing:]
            places = ends.searchsorted(drawn + np.arange(len(numbers)), "right")
            rank = ranks.take(places, mode="clip")
            best = rank << np.uint64(32) | np.uint64(0xFFFFFFFF)  # a score of 0
            files.append(f"{scratch}/random-{len(files)}.npy")
            np.save(files[-1], np.stack([numbers, best])[:, np.argsort(numbers)])
            drawn += len(numbers)
            missing -= len(numbers)
        hits = dataclasses.replace(hits, hit_files=files)
        missing = counts.total() - sum(len(kept.table) for kept in hits.kept())
    return hits
