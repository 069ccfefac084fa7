"""Makes word vectors from counts of which pieces stand near each other.

The counts become positive pointwise mutual information, which a truncated SVD reduces. The
smoothing and the damped singular values follow Levy, Goldberg and Dagan (2015). A rare piece, whose
few neighbours say too little, also learns from the pieces that are spelt like it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numba
import numpy as np

from tlm_jax.store import runners


class View(NamedTuple):
    """Defines what counts as a piece's context.

    Attributes:
        offsets: the places beside a piece that count.
        ordered: whether each offset has columns of its own. If not, nearer ones weigh more.
        contexts: how many of the commonest pieces count as context.
        share: of a vector's numbers.
        weight: the length of its part of a vector, before the whole is brought to length 1.
    """

    offsets: tuple[int, ...]
    ordered: bool
    contexts: int
    share: float
    weight: float


TOPICAL = View((-5, -4, -3, -2, -1, 1, 2, 3, 4, 5), False, 4096, 0.75, 1.0)  # what it is about
POSITIONAL = View((-2, -1, 1, 2), True, 1024, 0.25, 0.7)  # how it is used
_VIEWS = (TOPICAL, POSITIONAL)
REACH = max(max(view.offsets) for view in _VIEWS)

_ENOUGH_OCCURRENCES = 10_000
_CONTEXT_POWER = 0.75  # keeps a rare context from looking informative by chance
_SINGULAR_POWER = 0.3
_EXTRA_DIRECTIONS = 16
_ROWS_AT_ONCE = 256
_PIECES_AT_ONCE = 16_384  # 0.3 GB of counts
_TRUSTED_COUNT = 100.0  # a piece seen so often gets half from its neighbours, half from spelling


@numba.njit(nogil=True, cache=True)
def _add_pairs(
    counts: np.ndarray,
    tokens: np.ndarray,
    context_of: np.ndarray,
    offsets: np.ndarray,
    first_columns: np.ndarray,
    weights: np.ndarray,
    row_of: np.ndarray,
    strides: np.ndarray,
    waits: np.ndarray,
) -> None:
    """Adds to `counts`. It skips a piece whose row is -1, so threads never write to one cell.

    A row takes one in every `strides` of its occurrences, and has `waits` to skip before the next.
    """
    reach = offsets.max()
    for place in range(reach, len(tokens) - reach):
        row = row_of[tokens[place]]
        if row < 0:
            continue
        waits[row] -= 1
        if waits[row] < 0:
            waits[row] = strides[row] - 1
            for i in range(len(offsets)):
                context = context_of[tokens[place + offsets[i]]]
                if context >= 0:
                    counts[row, first_columns[i] + context] += weights[i]


def _commonest_first(frequencies_V: np.ndarray) -> np.ndarray:
    """Returns the pieces that were seen, the commonest first."""
    return np.argsort(-frequencies_V, kind="stable")[: np.count_nonzero(frequencies_V)]


def count(
    chunks: list[np.ndarray],
    frequencies_V: np.ndarray,
    pieces: np.ndarray,
    view: View,
    threads: int,
) -> np.ndarray:
    """Counts each piece's contexts, as uint32 [pieces, columns]. A very common one is sampled.

    Whole numbers make the sums exact, so any number of threads gives the same counts.
    """
    size = len(frequencies_V)
    strides = 1 + frequencies_V[pieces] // _ENOUGH_OCCURRENCES
    offsets = np.array(view.offsets)
    contexts = _commonest_first(frequencies_V)[: view.contexts]
    context_of = np.full(size, -1, np.int32)
    context_of[contexts] = np.arange(len(contexts))
    if view.ordered:
        first_columns = np.arange(len(offsets)) * len(contexts)
        weights = np.ones(len(offsets), np.uint32)
    else:
        first_columns = np.zeros_like(offsets)
        weights = (offsets.max() + 1 - abs(offsets)).astype(np.uint32)
    counts = np.zeros((len(pieces), first_columns[-1] + len(contexts)), np.uint32)

    def add(thread: int) -> None:
        rows = np.arange(thread, len(pieces), threads)
        row_of = np.full(size, -1, np.int32)
        row_of[pieces[rows]] = rows
        waits = np.zeros_like(strides)
        for tokens in chunks:
            _add_pairs(
                counts, tokens, context_of, offsets, first_columns, weights, row_of, strides, waits
            )

    list(runners.map_threads(add, range(threads), threads))
    return counts


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays as it is."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)


@numba.njit(nogil=True, cache=True)
def _convert_rows(counts: np.ndarray, rarity: np.ndarray, result: np.ndarray) -> None:
    """Writes each row's PMI over its counts. A count of 0 already has the bytes of a PMI of 0."""
    for row in range(len(counts)):
        total = counts[row].sum()
        columns = np.flatnonzero(counts[row])
        values = np.log(np.maximum(counts[row][columns] * rarity[columns] / total, 1))
        result[row][columns] = values / max(np.sqrt((values**2).sum()), 1e-12)


def positive_pmi(counts: np.ndarray, totals: np.ndarray, threads: int) -> np.ndarray:
    """Returns the PMI as float32 rows of length 1, which overwrite the uint32 `counts`."""
    smoothed = totals**_CONTEXT_POWER
    rarity = (smoothed.sum() / np.maximum(smoothed, 1)).astype(np.float32)
    result = counts.view(np.float32)

    def convert(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        _convert_rows(counts[rows], rarity, result[rows])

    list(runners.map_threads(convert, range(0, len(counts), _ROWS_AT_ONCE), threads))
    return result


def reduce(blocks: Iterator[np.ndarray], size: int, threads: int) -> np.ndarray:
    """Returns a centred vector of length 1 for each row of the blocks of counts.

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
    return _unit_rows(vectors - vectors.mean(0))


def smoothed(vectors: np.ndarray, pieces: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """Moves each vector towards those of the pieces that share runs of 3 to 5 of its characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    marked = [piece if piece.startswith("##") else f"<{piece}>" for piece in pieces]
    vectoriser = TfidfVectorizer(analyzer="char", ngram_range=(3, 5), dtype=np.float32)
    runs = vectoriser.fit_transform(marked)
    trust = (counts / (counts + _TRUSTED_COUNT)).astype(np.float32)[:, None]
    by_spelling = _unit_rows(runs @ _unit_rows(runs.T @ (np.sqrt(trust) * vectors)))
    return _unit_rows(vectors + 2 * (1 - trust) * by_spelling)


def vectors_of(
    chunks: list[np.ndarray],
    frequencies_V: np.ndarray,
    names: Sequence[str],
    size: int,
    threads: int,
) -> np.ndarray:
    """Returns float32 [V, size]. The texts in `chunks` must be at least `REACH` tokens apart."""
    vectors = np.zeros((len(names), size), np.float32)
    ranked = _commonest_first(frequencies_V)
    if not len(ranked):
        return vectors
    groups = np.split(ranked, range(_PIECES_AT_ONCE, len(ranked), _PIECES_AT_ONCE))
    parts = []
    for view in _VIEWS:
        blocks = (count(chunks, frequencies_V, pieces, view, threads) for pieces in groups)
        parts.append(view.weight * reduce(blocks, round(view.share * size), threads))
    vectors[ranked] = _unit_rows(np.hstack(parts))
    return smoothed(vectors, names, frequencies_V)
