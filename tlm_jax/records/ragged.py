"""Keeps lists of different lengths in one array, so that NumPy can work on all of them at once."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Holds N lists end to end in `values`, and their N `lengths`."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[Sequence[float]], dtype: type) -> "Ragged":
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls(np.fromiter(itertools.chain.from_iterable(lists), dtype), lengths)

    @classmethod
    def joined(cls, many: Sequence["Ragged"]) -> "Ragged":
        values = np.concatenate([one.values for one in many])
        return cls(values, np.concatenate([one.lengths for one in many]))

    @property
    def starts(self) -> np.ndarray:
        """Returns where each list begins in `values`."""
        return self.lengths.cumsum() - self.lengths


def places(lengths: np.ndarray) -> np.ndarray:
    """Returns each value's int32 place in its list: lengths of 2 and 3 give 0, 1, 0, 1, 2."""
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    own_start = starts.repeat(lengths)
    return np.subtract(np.arange(len(own_start), dtype=np.int32), own_start, out=own_start)


def gather(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """Returns the spans of `values` with these starts and lengths, in any order."""
    shifts = starts - (lengths.cumsum() - lengths)
    sources = shifts.repeat(lengths)
    sources += np.arange(len(sources))
    return Ragged(values.take(sources), lengths)


def within(size: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Returns a mask of `size` places that is true within each span. The spans must ascend."""
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0] = 0
    edges[1:-1:2] = starts
    edges[2:-1:2] = stops
    edges[-1] = size
    is_span = np.zeros(len(edges) - 1, bool)
    is_span[1::2] = True
    return is_span.repeat(edges[1:] - edges[:-1])
