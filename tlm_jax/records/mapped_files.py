"""Gathers many short spans from many files, with no system call or Python code for each span.

The files are mapped into memory. A map keeps no file open, and its pages belong to the system's
file cache, which gives them up when memory is short.
"""

import functools
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

_MAPS = 1 << 14  # Linux allows a process 65,530
_SIZE_CHECKS = 32  # for each gather, since a check of every file would cost as much as the rest

# Arrow's "binary view" of a string of over 12 bytes. The prefix serves only to compare strings.
_VIEW = np.dtype([("size", "i4"), ("prefix", "i4"), ("buffer", "i4"), ("offset", "i4")])
_SHORTEST_VIEW = 13
_FURTHEST_BYTE = 2**31 - 1


def _map(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


class MappedFiles:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._map = functools.lru_cache(_MAPS)(_map)

    def gather(
        self, files: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray | None:
        """The spans' bytes end to end, in a new array. `files` are places in `paths`.

        None if there are none, or one runs past the end of its file, or Arrow cannot point to one.
        """
        if not len(sizes):
            return None
        is_used = np.bincount(files) > 0
        paths = [self._paths[file] for file in np.flatnonzero(is_used).tolist()]
        maps = [self._map(path) for path in paths]
        map_of_span = is_used.cumsum()[files] - 1
        readable = np.minimum([len(mapped) for mapped in maps], _FURTHEST_BYTE)
        # Reading the map of a file that has since been cut short would kill the process.
        for number in set(map_of_span[:_SIZE_CHECKS].tolist()):
            readable[number] = min(readable[number], os.path.getsize(paths[number]))
        if (offsets + sizes > readable[map_of_span]).any() or sizes.min() < _SHORTEST_VIEW:
            return None
        views = np.zeros(len(sizes), _VIEW)
        views["size"] = sizes
        views["buffer"] = map_of_span
        views["offset"] = offsets
        buffers = [None, pa.py_buffer(views), *maps]
        scattered = pa.Array.from_buffers(pa.binary_view(), len(views), buffers)
        # The cast copies without the GIL, so a wait for the disk holds up no other thread.
        _, _, joined = scattered.cast(pa.large_binary()).buffers()
        return np.frombuffer(joined, np.uint8, sizes.sum())
