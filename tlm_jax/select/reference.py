"""Runs the same search through rank_bm25, which is slow but independent of our code."""

from collections.abc import Sequence

import numpy as np
from rank_bm25 import BM25Okapi

from tlm_jax.errors import TlmError
from tlm_jax.select import search
from tlm_jax.select.index import Index
from tlm_jax.store import progress

_BYTES_A_TERM = 110


class Reference:
    def __init__(self, index: Index, spare_bytes: int) -> None:
        needed = index.counts["terms"] * _BYTES_A_TERM
        if needed > spare_bytes:
            raise TlmError(
                f"rank_bm25 would need about {needed / 1e9:.1f} GB for this index. Raise "
                "--memory_gb, or use --scoring okapi with the default engine, which ranks alike."
            )
        self._words = index.analyser.words
        self._engine = BM25Okapi([self._words(text) for text in index.texts()])

    def top_k(self, texts: Sequence[str], k: int) -> np.ndarray:
        top = np.zeros((len(texts), k), np.uint64)
        with progress.bar("rank_bm25", len(texts), "query") as bar:
            for row, text in zip(top, texts, strict=True):
                scores = self._engine.get_scores(self._words(text))
                row[:] = np.sort(search.keys_of(np.arange(len(scores)), scores))[::-1][:k]
                bar.update()
        return top
