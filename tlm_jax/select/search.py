"""Finds the exact top K of a batch of queries, over any run of shards, on any number of threads.

Results are a [Q, K] array of the kernel's keys, best first, with 0 where there is no hit.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tlm_jax.select import search_kernel, shards
from tlm_jax.select.index import Index
from tlm_jax.select.scoring import Queries, Scoring

_MIN_QUERIES_A_THREAD = 16


def passages_of(keys: np.ndarray) -> np.ndarray:
    return (~keys).astype(np.uint32)


def scores_of(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(32)).astype(np.uint32).view(np.float32)


def keys_of(passages: np.ndarray, scores: np.ndarray) -> np.ndarray:
    bits = scores.astype(np.float32).view(np.uint32).astype(np.uint64)
    return np.where(scores > 0, bits << np.uint64(32) | ~passages.astype(np.uint32), np.uint64(0))


def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Combines the results over two sets of shards."""
    both = np.concatenate([first, second], axis=1)
    both.sort(axis=1)
    return both[:, : -first.shape[1] - 1 : -1].copy()


class _ThreadSearch:
    """Holds the queries of one thread, and their hits so far."""

    def __init__(self, queries: Queries, k: int, earlier: np.ndarray | None) -> None:
        self.queries = queries
        self.k = k
        self.keys = np.empty((queries.size, 2 * k + search_kernel.TILE), np.uint64)
        self.used = np.zeros(queries.size, np.int64)
        self.thresholds = np.zeros(queries.size, np.float32)
        if earlier is not None:
            self.keys[:, :k] = earlier
            self.used[:] = np.count_nonzero(earlier, axis=1)
            self.thresholds[:] = scores_of(earlier[:, -1])

    def scan(self, segments: Sequence[shards.Segment], first: int, scoring: Scoring) -> None:
        queries = self.queries
        for segment in segments:
            search_kernel.score_segment(
                segment.postings,
                segment.find(queries.hashes),
                scoring.norms(segment.lengths),
                first,
                queries.idf,
                queries.common,
                (queries.bounds, queries.terms, queries.weights),
                (self.keys, self.used, self.thresholds),
                self.k,
            )
            first += len(segment.lengths)

    def write_best(self, out: np.ndarray) -> None:
        search_kernel.best_keys(self.keys, self.used, out)
        np.minimum(self.used, self.k, out=self.used)
        out.sort(axis=1)
        np.invert(out, out=out)


class Search:
    """Scans shards in order. `earlier` holds the results on those that were already scanned."""

    def __init__(
        self,
        index: Index,
        scoring: Scoring,
        queries: Queries,
        k: int,
        threads: int,
        earlier: np.ndarray | None = None,
    ) -> None:
        self._index = index
        self._scoring = scoring
        self._shape = (queries.size, k)
        threads = max(1, min(threads, queries.size // _MIN_QUERIES_A_THREAD))
        # Threads get equal numbers of terms, which is what their time depends on.
        work = queries.bounds[::2] + np.arange(queries.size + 1)
        edges = np.searchsorted(work, np.linspace(0, work[-1], threads + 1))
        self._spans = list(itertools.pairwise(edges.tolist()))
        self._searches = [
            _ThreadSearch(
                queries.part(first, end), k, None if earlier is None else earlier[first:end]
            )
            for first, end in self._spans
        ]
        self._pool = ThreadPoolExecutor(threads)

    def scan(self, shard: int) -> None:
        segments = self._index.segments(shard)
        first = self._index.firsts[shard]
        list(self._pool.map(lambda s: s.scan(segments, first, self._scoring), self._searches))

    def results(self) -> np.ndarray:
        top = np.empty(self._shape, np.uint64)
        parts = [top[first:end] for first, end in self._spans]
        list(self._pool.map(_ThreadSearch.write_best, self._searches, parts))
        return top


def top_k(
    index: Index, texts: Sequence[str], k: int, threads: int, scoring: str = "lucene"
) -> np.ndarray:
    """Searches the whole index for queries whose results fit in memory."""
    weights = Scoring.of(index, scoring)
    search = Search(index, weights, weights.weigh(index, texts), k, threads)
    for shard in range(len(index.shards)):
        search.scan(shard)
    return search.results()
