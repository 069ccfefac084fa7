"""Text to terms. An index stores its analyser, so a newer Unicode cannot change its results.

A term is a run of letters, digits and marks, with case and width folded. Scripts with no spaces,
and emoji, give each character and each pair of neighbours. There are no stop words and no stemming.
"""

import functools
import re
import zlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tlm_jax.retrieval import characters, text_kernels
from tlm_jax.retrieval.text_kernels import CLUSTERED, FOLLOWS, IGNORED, LEADS, UNSPACED

Texts: TypeAlias = Sequence[str] | pa.Array


def buffers(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and `offsets` that the kernels take."""
    array = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    array = array.cast(pa.large_string())
    _, offsets, data = array.buffers()
    return _frozen(data or b"", np.uint8), _frozen(offsets, np.int64)[array.offset :][
        : len(array) + 1
    ]


def _frozen(buffer: object, dtype: type) -> np.ndarray:
    array = np.frombuffer(buffer, dtype)  # type: ignore[call-overload]
    array.flags.writeable = False  # Numba would compile once more for writable arrays
    return array


class Analyser:
    """A table with one entry for each code point, and the functions that apply it."""

    def __init__(self, table: bytes) -> None:
        self.table = _frozen(table, np.uint64)

    @classmethod
    @functools.cache
    def current(cls) -> "Analyser":
        """The analyser for this Python's Unicode data."""
        return cls(characters.table().tobytes())

    def to_bytes(self) -> bytes:
        return zlib.compress(np.diff(self.table, prepend=np.uint64(0)).tobytes())

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Analyser":
        return cls(np.frombuffer(zlib.decompress(stored), np.uint64).cumsum().tobytes())

    def hashes(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """The 64-bit hashes of all the texts' terms, and where those of each text start."""
        return text_kernels.term_hashes(*buffers(texts), self.table)

    def is_clustered(self, text: str) -> bool:
        """Whether most of its letters are of a script like Thai, whose words have several terms."""
        if text.isascii():
            return False
        points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        entries = self.table[points[points < len(self.table)]]
        return bool(2 * np.count_nonzero(entries & CLUSTERED) > np.count_nonzero(entries))

    @functools.cached_property
    def _spellings(self) -> list[str]:
        def spelling(point: int, entry: int) -> str:
            if entry == int(IGNORED):
                return ""
            if entry & int(UNSPACED):
                return f" \0{chr(point)}\0 "
            return characters.spelling(entry) or " "

        return [spelling(point, entry) for point, entry in enumerate(self.table.tolist())]

    def _clusters(self, run: str) -> list[str]:
        clusters: list[str] = []
        before = np.uint64(0)
        for entry in self.table[[ord(character) for character in run]]:
            if entry & before & CLUSTERED and (entry & FOLLOWS or before & LEADS):
                clusters[-1] += characters.spelling(int(entry))
            else:
                clusters.append(characters.spelling(int(entry)))
            before = entry
        return clusters

    def words(self, text: str) -> list[str]:
        """The same terms as strings, in plain Python, for other engines."""
        if not text.isascii():
            text = re.sub(f"[{chr(len(self.table))}-\U0010ffff]", " ", text)
        terms: list[str] = []
        for word in text.translate(self._spellings).replace("\0  \0", "").split():
            if not word.startswith("\0"):
                terms.append(word)
                continue
            run = self._clusters(word.strip("\0"))
            terms += [
                "".join(run[start : end + 1])
                for end in range(len(run))
                for start in (end - 1, end)
                if start >= 0
            ]
        return terms
