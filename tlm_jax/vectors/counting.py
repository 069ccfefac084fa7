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


TOPICAL = View((-5, -4, -3, -2, -1, 1, 2, 3, 4, 5), False, 6144, 0.75, 1.0)  # what it is about
POSITIONAL = View((-2, -1, 1, 2), True, 1024, 0.25, 0.7)  # how it is used
_MAX_CELLS = 6144 * 32_768  # 0.8 GB. A larger vocabulary gets fewer contexts.


@numba.njit(nogil=True, cache=True)
def _add_pairs(
    counts: np.ndarray,
    tokens: np.ndarray,
    context_of: np.ndarray,
    offsets: np.ndarray,
    first_columns: np.ndarray,
    weights: np.ndarray,
    is_own: np.ndarray,
) -> None:
    """Adds to the rows that `is_own` marks, so that threads never write to one cell."""
    reach = offsets.max()
    for place in range(reach, len(tokens) - reach):
        piece = tokens[place]
        if is_own[piece]:
            for i in range(len(offsets)):
                context = context_of[tokens[place + offsets[i]]]
                if context >= 0:
                    counts[piece, first_columns[i] + context] += weights[i]


def count(
    chunks: list[np.ndarray], frequencies_V: np.ndarray, view: View, threads: int
) -> np.ndarray:
    """[V, columns] uint32. A piece of frequency 0, such as the padding between texts, is skipped.

    Whole numbers make the sums exact, so any number of threads gives the same counts.
    """
    size = len(frequencies_V)
    offsets = np.array(view.offsets)
    blocks = len(offsets) if view.ordered else 1
    seen = int(np.count_nonzero(frequencies_V))
    contexts = min(view.contexts, seen, _MAX_CELLS // size // blocks)
    by_frequency = np.argsort(-frequencies_V, kind="stable")
    context_of = np.full(size, -1, np.int32)
    context_of[by_frequency[:contexts]] = np.arange(contexts)
    if view.ordered:
        first_columns = np.arange(blocks) * contexts
        weights = np.ones(blocks, np.uint32)
    else:
        first_columns = np.zeros_like(offsets)
        weights = (offsets.max() + 1 - abs(offsets)).astype(np.uint32)
    counts = np.zeros((size, blocks * contexts), np.uint32)

    def add(thread: int) -> None:
        is_own = np.zeros(size, bool)
        is_own[by_frequency[thread::threads]] = True
        is_own &= frequencies_V > 0
        for tokens in chunks:
            _add_pairs(counts, tokens, context_of, offsets, first_columns, weights, is_own)

    list(runners.map_threads(add, range(threads), threads))
    return counts
