"""Computes BM25's statistics over the whole index, and weights queries by them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.select.index import Index

SCORINGS = ("lucene", "okapi")
_B = 0.75
_K1 = {"lucene": 1.2, "okapi": 1.5}  # the defaults of Elasticsearch and of rank_bm25
_OKAPI_FLOOR = 0.25  # times the mean IDF, for terms in over half of the passages
_COMMON_SHARE = 0.04  # a term in more of the passages than this gets a dense row
_MAX_COMMON_TERMS = 2000
_TERMS_A_PASS = 2_000_000


def _okapi_idf(passages: int, frequencies: np.ndarray) -> np.ndarray:
    return np.log(passages - frequencies + 0.5) - np.log(frequencies + 0.5)


def _mean_okapi_idf(index: Index) -> float:
    """Returns the mean IDF of all the index's terms, taking a range of hashes at a time."""
    passes = 1 + sum(len(s.terms) for s in index.all_segments("terms")) // _TERMS_A_PASS
    terms_by_frequency: dict[int, int] = {}
    for part in range(passes):
        edges = np.array([(2**64 - 1) * i // passes for i in (part, part + 1)], np.uint64)
        terms = []
        counts = []
        for segment in index.all_segments("terms", "starts"):
            low, high = np.searchsorted(segment.terms, edges, "right")
            terms.append(segment.terms[low:high].copy())
            counts.append(np.diff(segment.starts[low : high + 1]))
        term = np.unique(np.concatenate(terms), return_inverse=True)[1]
        merged = np.bincount(term, np.concatenate(counts))
        for frequency, count in zip(*np.unique(merged, return_counts=True), strict=True):
            terms_by_frequency[int(frequency)] = terms_by_frequency.get(int(frequency), 0) + count
    frequencies, weights = np.array(sorted(terms_by_frequency.items())).T
    return math.fsum(_okapi_idf(index.passages, frequencies) * weights) / weights.sum()


class Queries(NamedTuple):
    """Holds weighted queries, as `search_kernel.score_segment` describes them."""

    hashes: np.ndarray
    idf: np.ndarray
    common: int
    bounds: np.ndarray
    terms: np.ndarray
    weights: np.ndarray

    @property
    def size(self) -> int:
        return len(self.bounds) // 2

    def part(self, first: int, end: int) -> "Queries":
        """Returns the queries from `first` to `end`, with only the terms that they use."""
        bounds = self.bounds[2 * first : 2 * end + 1]
        span = slice(bounds[0], bounds[-1])
        kept = np.zeros(len(self.hashes), bool)
        kept[self.terms[span]] = True
        terms = (np.cumsum(kept, dtype=np.int32) - 1)[self.terms[span]]
        common = int(kept[: self.common].sum())
        return Queries(
            self.hashes[kept], self.idf[kept], common, bounds - bounds[0], terms, self.weights[span]
        )


@dataclasses.dataclass(frozen=True)
class Scoring:
    """A passage's score is the sum over the query's terms of `idf * count / (count + norm)`."""

    name: str
    mean_length: float
    floor_idf: float = 0.0

    @classmethod
    def of(cls, index: Index, name: str) -> "Scoring":
        floor = _OKAPI_FLOOR * _mean_okapi_idf(index) if name == "okapi" else 0.0
        return cls(name, index.mean_length, floor)

    def norms(self, lengths: np.ndarray) -> np.ndarray:
        return (_K1[self.name] * (1 - _B + _B * lengths / self.mean_length)).astype(np.float32)

    def _idf(self, passages: int, frequencies: np.ndarray) -> np.ndarray:
        if self.name == "lucene":
            return np.log1p((passages - frequencies + 0.5) / (frequencies + 0.5))
        idf = _okapi_idf(passages, frequencies)
        return np.where(idf < 0, self.floor_idf, idf) * (_K1["okapi"] + 1)

    def weigh(self, index: Index, texts: Sequence[str]) -> Queries:
        """Turns texts into weighted queries. A term that a text repeats counts each time."""
        hashes, starts = index.analyser.hashes(texts)
        distinct, term = np.unique(hashes, return_inverse=True)
        frequencies = np.zeros(len(distinct), np.int64)
        for segment in index.all_segments("terms", "starts"):
            first, end = segment.find(distinct)
            frequencies += end - first
        share = min(0.5, max(_COMMON_SHARE, self.mean_length / _MAX_COMMON_TERMS))
        is_common = frequencies > share * index.passages
        order = np.argsort(~is_common, kind="stable")
        query = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        pairs = (2 * query + ~is_common[term]) << 32 | np.argsort(order)[term]
        pairs, counts = np.unique(pairs[frequencies[term] > 0], return_counts=True)
        return Queries(
            distinct[order],
            self._idf(index.passages, frequencies[order]).astype(np.float32),
            int(is_common.sum()),
            np.searchsorted(pairs >> 32, np.arange(2 * len(starts) - 1)),
            (pairs & 0xFFFFFFFF).astype(np.int32),
            counts.astype(np.float32),
        )
