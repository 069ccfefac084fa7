"""From counts to vectors: positive pointwise mutual information, then a truncated SVD.

The smoothing and the damped singular values follow Levy, Goldberg and Dagan (2015).
"""

import numpy as np

from tlm_jax.io import runners

_CONTEXT_POWER = 0.75  # keeps a rare context from looking informative by chance
_SINGULAR_POWER = 0.3
_EXTRA_DIRECTIONS = 16
_ROWS_AT_ONCE = 64


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)


def positive_pmi(counts: np.ndarray, threads: int) -> np.ndarray:
    """float32 rows of length 1. They take the place of the uint32 `counts` in memory."""
    smoothed = counts.sum(0, dtype=np.float64) ** _CONTEXT_POWER
    rarity = (smoothed.sum() / np.maximum(smoothed, 1)).astype(np.float32)
    result = counts.view(np.float32)

    def convert(start: int) -> None:
        rows = counts[start : start + _ROWS_AT_ONCE].astype(np.float32)
        ratios = rows * rarity / np.maximum(rows.sum(1, keepdims=True), 1)
        result[start : start + _ROWS_AT_ONCE] = unit_rows(np.log(np.maximum(ratios, 1)))

    list(runners.map_threads(convert, range(0, len(counts), _ROWS_AT_ONCE), threads))
    return result


def reduce(pmi: np.ndarray, size: int) -> np.ndarray:
    """[V, size], centred and of length 1. A row of zeros, which was never seen, stays so."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    rank = min(size, *pmi.shape)
    left, values, _ = randomized_svd(
        pmi, rank, n_oversamples=_EXTRA_DIRECTIONS, n_iter=2, transpose=False, random_state=0
    )
    seen = pmi.any(1)
    vectors = left[seen] * values**_SINGULAR_POWER
    result = np.zeros((len(pmi), size), np.float32)
    result[seen, :rank] = unit_rows(vectors - vectors.mean(0))
    return result
