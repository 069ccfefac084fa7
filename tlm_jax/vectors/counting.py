"""How often each piece has each common piece near it."""

from typing import NamedTuple

import numba
import numpy as np

from tlm_jax.io import runners


class View(NamedTuple):
    """One way to say what a piece's context is.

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
_ENOUGH_OCCURRENCES = 10_000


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
    """Skips a piece whose row is -1, so that threads never write to one cell.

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


def commonest_first(frequencies_V: np.ndarray) -> np.ndarray:
    """The pieces that were seen."""
    return np.argsort(-frequencies_V, kind="stable")[: np.count_nonzero(frequencies_V)]


def count(
    chunks: list[np.ndarray],
    frequencies_V: np.ndarray,
    pieces: np.ndarray,
    view: View,
    threads: int,
) -> np.ndarray:
    """uint32 [pieces, columns]. Of a very common piece, only every n-th occurrence counts.

    Whole numbers make the sums exact, so any number of threads gives the same counts.
    """
    size = len(frequencies_V)
    strides = 1 + frequencies_V[pieces] // _ENOUGH_OCCURRENCES
    offsets = np.array(view.offsets)
    contexts = commonest_first(frequencies_V)[: view.contexts]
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
