"""Fits a CRF by AdaGrad on small batches, dropping features at random.

Dropping them makes it learn a name's company and shape too, which is all that a new name has.

Shapes: W words, F features of each, R rows of the kernel, K tags.
"""

from typing import Any, NamedTuple

import numpy as np

from tlm_jax.kinds import chains
from tlm_jax.records import ragged

_FEWEST_TEXTS = 2  # that have a feature. So no secret of a single text becomes one
_MOST_WEIGHTS = 30_000_000
_BATCH_WORDS = (100, 600)  # the fewest and the most
_FEWEST_BATCHES = 40  # in a pass, as far as those bounds allow
_RATE = 0.15
_DROPPED = 0.3
_FIRST_SQUARE = 0.1  # so that a tiny first slope is no full step
_AVERAGED = 0.5  # the last share of the passes, whose weights' mean is kept


class _Batch(NamedTuple):
    rows: np.ndarray  # those of the kernel that it has
    matrix_WR: Any
    tags_W: np.ndarray
    counts_N: np.ndarray
    weights_W1: np.ndarray


def known_keys(keys_WF: np.ndarray, texts_W: np.ndarray, tags: int) -> np.ndarray:
    """Returns the keys that several texts have, in order. `texts_W` is equal for copies."""
    keys, numbers = np.unique(keys_WF, return_inverse=True)
    pairs = np.sort((numbers.reshape(keys_WF.shape) + len(keys) * texts_W[:, None]).ravel())
    having = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % len(keys), minlength=len(keys))
    commonest = np.argsort(-having, kind="stable")[: _MOST_WEIGHTS // tags]
    return np.sort(keys[commonest[having[commonest] >= _FEWEST_TEXTS]])


def rows_of(known: np.ndarray, keys_WF: np.ndarray) -> np.ndarray:
    """Returns each key's row of the kernel. The last row is for those that are not `known`."""
    rows_WF = known.searchsorted(keys_WF)
    return np.where(np.append(known, -1)[rows_WF] == keys_WF, rows_WF, len(known))


def _batches(
    rows_WF: np.ndarray,
    tags_W: np.ndarray,
    counts_N: np.ndarray,
    weights_W: np.ndarray,
    unknown: int,
) -> list[_Batch]:
    from scipy import sparse  # slow to import

    counts_N = chains.cut(counts_N, tags_W)
    order = np.random.default_rng(0).permutation(len(counts_N))
    size = np.clip(len(tags_W) // _FEWEST_BATCHES, *_BATCH_WORDS)
    starts_N = counts_N.cumsum() - counts_N
    batches = []
    for texts in np.split(order, np.flatnonzero(np.diff(counts_N[order].cumsum() // size)) + 1):
        words = starts_N[texts].repeat(counts_N[texts]) + ragged.places(counts_N[texts])
        places, features = np.nonzero(rows_WF[words] != unknown)
        rows, columns = np.unique(rows_WF[words[places], features], return_inverse=True)
        ones = np.ones(len(places), np.float32)
        matrix = sparse.csr_array((ones, (places, columns)), (len(words), len(rows)))
        batches.append(_Batch(rows, matrix, tags_W[words], counts_N[texts], weights_W[words, None]))
    return batches


def fit(
    rows_WF: np.ndarray,
    tags_W: np.ndarray,
    counts_N: np.ndarray,
    weights_W: np.ndarray,
    shape: tuple[int, int],
    passes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a kernel of that `shape` [R, K], whose last row is 0, and the transitions [K, K]."""
    rows, tags = shape
    batches = _batches(rows_WF, tags_W, counts_N, weights_W.astype(np.float32), rows - 1)
    random = np.random.default_rng(0)
    # The transitions are K more rows, after those of the kernel.
    values_RK, mean_RK = np.zeros((2, rows + tags, tags), np.float32)
    squares_RK = np.full_like(values_RK, _FIRST_SQUARE)
    averaged = max(1, int(_AVERAGED * passes))
    for done in range(passes):
        for number in random.permutation(len(batches)):
            used, matrix_WR, true_W, its_counts_N, weights_W1 = batches[number]
            is_kept = random.random(matrix_WR.nnz, np.float32) > _DROPPED
            matrix_WR.data = is_kept / np.float32(1 - _DROPPED)
            chain = chains.Chain(matrix_WR @ values_RK[used], values_RK[rows:], its_counts_N)
            errors_WK, moves_KK = chain.expected(weights_W1)
            errors_WK[np.arange(len(true_W)), true_W] -= weights_W1[:, 0]
            np.subtract.at(
                moves_KK, (chains.before(true_W, its_counts_N), true_W), weights_W1[:, 0]
            )
            for where, slopes in ((used, matrix_WR.T @ errors_WK), (slice(rows, None), moves_KK)):
                squares_RK[where] = squares = squares_RK[where] + slopes**2
                values_RK[where] -= _RATE * slopes / np.sqrt(squares)
        if done >= passes - averaged:
            mean_RK += values_RK / averaged
    return mean_RK[:rows], mean_RK[rows:]
