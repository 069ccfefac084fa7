"""Text to terms. An index stores its analyser, so a newer Unicode cannot change its results.

A term is a run of letters, digits and marks, with case and width folded. Chinese and Japanese
give each character and each pair of neighbours. There are no stop words and no stemming.
"""

import functools
import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tlm_jax.retrieval import text_kernels
from tlm_jax.retrieval.text_kernels import CHARACTER_BITS, UNSPACED

_TABLE_SIZE = 0x323B0  # the end of the ideographs; nothing above it is a letter
_IDEOGRAPHS = ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0x20000, 0x2F800), (0x30000, _TABLE_SIZE))
_OTHER_UNSPACED = ((0x3005, 0x3008), (0x3040, 0x3100), (0x31F0, 0x3200), (0xF900, 0xFB00))

Texts: TypeAlias = Sequence[str] | pa.Array


def _entry(character: str) -> int:
    """Up to three code points that the character folds to, or 0 if it separates terms."""
    if unicodedata.category(character)[0] not in "LNM" or "\ufe00" <= character <= "\ufe0f":
        return 0
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    if len(folded) > 3 or any(unicodedata.category(c)[0] not in "LNM" for c in folded):
        folded = character
    if any(low <= ord(folded[0]) < high for low, high in (*_IDEOGRAPHS, *_OTHER_UNSPACED)):
        return int(UNSPACED) | ord(folded[0])
    return sum(ord(c) << CHARACTER_BITS * i for i, c in enumerate(folded))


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
        table = np.zeros(_TABLE_SIZE, np.uint64)
        for low, high in _IDEOGRAPHS:
            table[low:high] = np.arange(low, high, dtype=np.uint64) | UNSPACED
        others = np.flatnonzero(table == 0)
        table[others] = np.array([_entry(chr(point)) for point in others.tolist()], np.uint64)
        return cls(table.tobytes())

    def to_bytes(self) -> bytes:
        return zlib.compress(np.diff(self.table, prepend=np.uint64(0)).tobytes())

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Analyser":
        return cls(np.frombuffer(zlib.decompress(stored), np.uint64).cumsum().tobytes())

    def hashes(self, texts: Texts, *, bigrams: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The 64-bit hashes of all the texts' terms, and where those of each text start."""
        return text_kernels.term_hashes(*buffers(texts), self.table, bigrams)

    @functools.cached_property
    def _spellings(self) -> list[str]:
        def spelling(entry: int) -> str:
            if entry & int(UNSPACED):
                return f" \0{chr(entry ^ int(UNSPACED))}\0 "
            points = (entry >> CHARACTER_BITS * i & (1 << CHARACTER_BITS) - 1 for i in range(3))
            return "".join(chr(point) for point in points if point) or " "

        return [spelling(entry) for entry in self.table.tolist()]

    def words(self, text: str) -> list[str]:
        """The same terms as strings, in plain Python, for other engines."""
        if not text.isascii():
            text = re.sub(f"[{chr(len(self.table))}-\U0010ffff]", " ", text)
        terms: list[str] = []
        for word in text.translate(self._spellings).replace("\0  \0", "").split():
            if not word.startswith("\0"):
                terms.append(word)
                continue
            run = word.strip("\0")
            terms += [
                run[start : end + 1]
                for end in range(len(run))
                for start in (end - 1, end)
                if start >= 0
            ]
        return terms
