"""From counts to vectors: positive pointwise mutual information, then a truncated SVD.

The smoothing and the damped singular values follow Levy, Goldberg and Dagan (2015).
"""

from collections.abc import Iterator

import numba
import numpy as np

from tlm_jax.io import runners

_CONTEXT_POWER = 0.75  # keeps a rare context from looking informative by chance
_SINGULAR_POWER = 0.3
_EXTRA_DIRECTIONS = 16
_ROWS_AT_ONCE = 256


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)


@numba.njit(nogil=True, cache=True)
def _convert_rows(counts: np.ndarray, rarity: np.ndarray, result: np.ndarray) -> None:
    """Most counts are 0, whose bytes are those of the result already."""
    for row in range(len(counts)):
        total = counts[row].sum()
        columns = np.flatnonzero(counts[row])
        values = np.log(np.maximum(counts[row][columns] * rarity[columns] / total, 1))
        result[row][columns] = values / max(np.sqrt((values**2).sum()), 1e-12)


def positive_pmi(counts: np.ndarray, totals: np.ndarray, threads: int) -> np.ndarray:
    """float32 rows of length 1. They take the place of the uint32 `counts` in memory."""
    smoothed = totals**_CONTEXT_POWER
    rarity = (smoothed.sum() / np.maximum(smoothed, 1)).astype(np.float32)
    result = counts.view(np.float32)

    def convert(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        _convert_rows(counts[rows], rarity, result[rows])

    list(runners.map_threads(convert, range(0, len(counts), _ROWS_AT_ONCE), threads))
    return result


def reduce(blocks: Iterator[np.ndarray], size: int, threads: int) -> np.ndarray:
    """A centred vector of length 1 for each row of the blocks of counts.

    The first block is of the commonest pieces. It gives the contexts' totals and the directions,
    so that only one block is ever in memory.
    """
    from sklearn.utils.extmath import randomized_svd  # slow to import

    counts = next(blocks)
    totals = counts.sum(0, dtype=np.float64)
    pmi = positive_pmi(counts, totals, threads)
    rank = min(size, *pmi.shape)
    _, values, right = randomized_svd(
        pmi, rank, n_oversamples=_EXTRA_DIRECTIONS, n_iter=1, transpose=False, random_state=0
    )
    directions = right.T * np.maximum(values, 1e-3) ** (_SINGULAR_POWER - 1)
    parts = [pmi @ directions]
    del counts, pmi
    for counts in blocks:
        parts.append(positive_pmi(counts, totals, threads) @ directions)
        del counts  # before the next is counted
    vectors = np.pad(np.concatenate(parts), [(0, 0), (0, size - rank)])
    return unit_rows(vectors - vectors.mean(0))
