"""Turns text into terms. An index stores its analyser, so a newer Unicode cannot change it.

A term is a run of letters, digits and marks, with case and width folded. Scripts with no spaces,
and emoji, give each character and each pair of neighbours. There are no stop words and no stemming.
"""

import functools
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tlm_jax.select import text_kernels
from tlm_jax.select.text_kernels import CHARACTER_BITS, CLUSTERED, FOLLOWS, IGNORED, LEADS, UNSPACED

Texts: TypeAlias = Sequence[str] | pa.Array
Ranges = tuple[tuple[int, int], ...]

_TABLE_SIZE = 0x323B0  # the end of the ideographs; nothing above it is a letter
_IDEOGRAPHS = ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0x20000, 0x2F800), (0x30000, _TABLE_SIZE))
_OTHER_UNSPACED = ((0x3005, 0x3008), (0x3040, 0x3100), (0x31F0, 0x3200), (0xF900, 0xFB00))
_SYLLABARIES = (
    (0x3100, 0x3130),  # Bopomofo
    (0xA000, 0xA490),  # Yi
)

_CLUSTERED_SCRIPTS = (
    (0x0E00, 0x0F00),  # Thai and Lao
    (0x1000, 0x10A0),  # Myanmar
    (0x1780, 0x1800),  # Khmer
    (0x1950, 0x19E0),  # Tai Le and New Tai Lue
    (0x1A00, 0x1AB0),  # Buginese and Tai Tham
    (0x1B00, 0x1B80),  # Balinese
    (0xA980, 0xAA00),  # Javanese, and more of Myanmar
    (0xAA60, 0xAAE0),  # more of Myanmar, and Tai Viet
)
# The vowels that are written before their consonant, and the signs that stack the next one below.
_LEADING = "เแโใไເແໂໃໄ\u1039\u17d2\u1a60"
_TRAILING_VOWELS = "ะาำๅະາຳຽ"  # letters to Unicode, but they never begin a syllable

# Hebrew, Arabic and Syriac, whose vowel marks most texts leave out.
_ABJADS = ((0x0590, 0x0780), (0x0870, 0x0900), (0xFB1D, 0xFE00), (0xFE70, 0xFF00))
_FILLERS = "\u0640\u06e5\u06e6"  # the stroke that stretches a word, and two small letters
_SAME_LETTERS = str.maketrans("ٱىیکة", "اييكه")  # writers and keyboards use either

_PICTOGRAPHS = ((0x1F000, 0x1FB00),)
_SYMBOLS = ((0x2300, 0x2C00),)  # of which the wide ones are emoji; arrows and the like are not
_NARROW_EMOJI = "☀☁☂☃☄☎☘☝☠☢☣☮☯☹☺♥♻⚔⚖⚠⛈⛏⛩⛱⛷⛸⛹✂✈✉✌✍✏✒✔✖❄❣❤"
_SKIN_TONES = ((0x1F3FB, 0x1F400),)


def _characters(ranges: Ranges) -> Iterator[str]:
    return map(chr, itertools.chain.from_iterable(itertools.starmap(range, ranges)))


def _packed(letters: str) -> int:
    return sum(ord(c) << CHARACTER_BITS * i for i, c in enumerate(letters))


def _spelling(entry: int) -> str:
    """Returns the characters that an entry of the table holds."""
    entry &= int(FOLLOWS) - 1
    points = (entry >> CHARACTER_BITS * i & (1 << CHARACTER_BITS) - 1 for i in range(3))
    return "".join(chr(point) for point in points if point)


def _entry(character: str) -> int:
    """Returns the one to three code points that a character folds to, or 0 for a separator."""
    if unicodedata.category(character)[0] not in "LNM" or "\ufe00" <= character <= "\ufe0f":
        return 0
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    if len(folded) > 3 or any(unicodedata.category(c)[0] not in "LNM" for c in folded):
        folded = character
    if any(low <= ord(folded[0]) < high for low, high in (*_IDEOGRAPHS, *_OTHER_UNSPACED)):
        return int(UNSPACED) | ord(folded[0])
    return _packed(folded)


def _clustered_entry(character: str) -> np.uint64:
    entry = UNSPACED | CLUSTERED | np.uint64(ord(character))
    if character in _LEADING:
        entry |= LEADS
    if character in _TRAILING_VOWELS or unicodedata.category(character)[0] == "M":
        entry |= FOLLOWS
    return entry


def _without_marks(character: str) -> int:
    parts = unicodedata.normalize("NFKD", character)  # which also takes a hamza off its alef
    letters = "".join(c for c in parts if unicodedata.category(c)[0] in "LN" and c not in _FILLERS)
    if not letters:
        return int(IGNORED)
    return _packed(letters.translate(_SAME_LETTERS) if len(letters) <= 3 else character)


def _emoji() -> Iterator[str]:
    yield from _NARROW_EMOJI
    for character in _characters(_SYMBOLS):
        if (
            unicodedata.category(character) == "So"
            and unicodedata.east_asian_width(character) == "W"
        ):
            yield character
    for character in _characters(_PICTOGRAPHS):
        if unicodedata.category(character) in ("So", "Cn"):  # Cn: newer than this Python
            yield character


def _table() -> np.ndarray:
    """Returns an entry for each code point, laid out as `text_kernels` describes."""
    entries = np.zeros(_TABLE_SIZE, np.uint64)
    for low, high in _IDEOGRAPHS:
        entries[low:high] = np.arange(low, high, dtype=np.uint64) | UNSPACED
    others = np.flatnonzero(entries == 0)
    entries[others] = np.array([_entry(chr(point)) for point in others.tolist()], np.uint64)
    for character in _characters(_CLUSTERED_SCRIPTS):
        if unicodedata.category(character)[0] in "LM":
            entries[ord(character)] = _clustered_entry(character)
    for character in _characters(_ABJADS):
        if unicodedata.category(character)[0] in "LM":
            entries[ord(character)] = _without_marks(character)
    syllables = (c for c in _characters(_SYLLABARIES) if c.isalpha())
    for character in (*syllables, *_emoji()):
        entries[ord(character)] = int(UNSPACED) | ord(character)
    for character in _characters(_SKIN_TONES):
        entries[ord(character)] = IGNORED
    return entries


def buffers(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `data` and `offsets` that the kernels take."""
    array = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    array = array.cast(pa.large_string())
    _, offsets, data = array.buffers()
    own_offsets = _frozen(offsets, np.int64)[array.offset :][: len(array) + 1]
    return _frozen(data or b"", np.uint8), own_offsets


def _frozen(buffer: object, dtype: type) -> np.ndarray:
    array = np.frombuffer(buffer, dtype)  # type: ignore[call-overload]
    array.flags.writeable = False  # Numba would compile once more for writable arrays
    return array


class Analyser:
    """Finds the terms of texts, by a table that has one entry for each code point."""

    def __init__(self, table: bytes) -> None:
        self.table = _frozen(table, np.uint64)

    @classmethod
    @functools.cache
    def current(cls) -> "Analyser":
        """Returns the analyser for this Python's Unicode data."""
        return cls(_table().tobytes())

    def to_bytes(self) -> bytes:
        return zlib.compress(np.diff(self.table, prepend=np.uint64(0)).tobytes())

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Analyser":
        return cls(np.frombuffer(zlib.decompress(stored), np.uint64).cumsum().tobytes())

    def hashes(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Returns the 64-bit hashes of all the texts' terms, and where those of each text start."""
        return text_kernels.term_hashes(*buffers(texts), self.table)

    def is_clustered(self, text: str) -> bool:
        """Returns whether the text is mostly in a script like Thai, of several terms a word."""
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
            return _spelling(entry) or " "

        return [spelling(point, entry) for point, entry in enumerate(self.table.tolist())]

    def _clusters(self, run: str) -> list[str]:
        clusters: list[str] = []
        before = np.uint64(0)
        for entry in self.table[[ord(character) for character in run]]:
            if entry & before & CLUSTERED and (entry & FOLLOWS or before & LEADS):
                clusters[-1] += _spelling(int(entry))
            else:
                clusters.append(_spelling(int(entry)))
            before = entry
        return clusters

    def words(self, text: str) -> list[str]:
        """Returns a text's terms as strings, found in plain Python, for other engines."""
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
