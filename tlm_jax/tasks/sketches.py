"""MinHash sketches of texts (Broder, 1997), by which `copies` tells that two are nearly one.

A text's shingles are its pairs of adjacent words, and the words at the edges of its clauses. Its
sketch is the `SIZE` smallest of their hashes, so that of a short text has them all. Runs store
sketches, and a change to how they are made is a change of that format.
"""

import hashlib
import itertools
import re
import unicodedata
import zlib
from collections.abc import Sequence

import numpy as np

SIZE = 64
EMPTY = np.uint32(0xFFFFFFFF)  # fills the sketch of a short text
EDGE = np.uint32(1)  # the bit that is set in the hash of a clause's edge

LONG_WORDS = 16  # a shorter text may hang on one word or number

_BREAK = "|"  # stands for any punctuation
_CHARACTERS_AT_ONCE = 4 << 20
_LAST_CHARACTERS = 120  # in which a sign-off is looked for
_SHORTEST_BODY = 6  # characters. What follows a mere "Hi" is no sign-off
_REPLY = re.compile(
    r"(?:\W*(?:(?:re|fwd?|aw|wg|sv|tr|rv|res|enc|antw|odp|отв|回复|答复|转发|rt @\w+)"
    r" ?(?:\[\d+\])? ?:|\[ext(?:ernal)?\]))+",
    re.IGNORECASE,
)
_FAREWELL = (
    r"(?i:(?:many |best |kind |warm )?(?:thanks|thank you|regards|wishes)(?: in advance)?|thx|best"
    r"|cheers|sincerely|viele grüße|mit freundlichen grüßen|cordialement|saludos)"
)
_NAME = r"[A-Z][\w.'-]*(?:[ ,]+[A-Z][\w.'-]*){0,3}(?:\n.*)?"  # with any lines below it
_SIGN_OFF = re.compile(
    rf"(?:(?:[.!?,\n]\s*|\s(?=[A-Z]))(?:{_FAREWELL}(?:[,.!\n]\s*(?:{_NAME}|[a-z]+))?"
    r"|(?i:sent from my (?:iphone|ipad|android|samsung|galaxy|mobile|phone)(?: \w+)?))"
    rf"|\s(?<=.{{25}})--\s*{_NAME})\W*$",
    re.DOTALL,
)
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|(?<=\w)#")
_FACE = re.compile(r"[:;]-?([()])")
# In scripts with no spaces, a "word" ends at one character in so many, picked by its code.
_CHARACTERS_A_WORD = {"CJK": 2, "HIRAGANA": 3, "KATAKANA": 3} | dict.fromkeys(
    ("THAI", "LAO", "KHMER", "MYANMAR"), 4
)


class _Spacing(dict[int, str]):
    """A table for `str.translate`, after which a text's words and breaks lie between spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        a_word = _CHARACTERS_A_WORD.get(unicodedata.name(character, "").partition(" ")[0])
        if character in "'’`":
            spaced = " "
        elif category == "Cf" or character == "\ufe0f":  # invisible
            spaced = ""
        elif category[0] == "P" or character in "\n<=>^~|":
            spaced = f" {_BREAK} "
        elif category[0] == "S":
            spaced = f" {character} "
        else:
            spaced = f"{character} " if a_word and code % a_word == 0 else character
        self[code] = spaced
        return spaced


_SPACING = _Spacing()


def mixed(values: np.ndarray) -> np.ndarray:
    """Scatters uint64 numbers evenly, as SplitMix64 does."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def _body(text: str) -> str:
    """Returns the text without the `Re:` before it and the sign-off after it."""
    text = unicodedata.normalize("NFKC", text)
    start = reply.end() if (reply := _REPLY.match(text)) else 0
    body = text[start:].partition("\n-- \n")[0].partition("\n--\n")[0]
    sign_off = _SIGN_OFF.search(body, max(1, len(body) - _LAST_CHARACTERS))
    if sign_off and sign_off.start() >= _SHORTEST_BODY:
        body = body[: sign_off.start()]
    return body.strip() or text


def _words(body: str) -> list[bytes]:
    """Returns the words in lower case, with a break at each end and for each punctuation mark."""
    body = _FACE.sub(lambda face: "☺" if face[1] == ")" else "☹", body)
    return f"{_BREAK} {body.casefold().translate(_SPACING)} {_BREAK}".encode().split()


def _key(words: list[bytes], body: str) -> bytes:
    """Hashes the letters. Numbers count as they are written, except a few in a long text."""
    count = len(words) - words.count(_BREAK.encode())
    numbers = _NUMBER.findall(body)
    letters = b"".join(words).translate(None, b"0123456789|")
    if count < LONG_WORDS or len(numbers) > max(2, count // 10):
        letters += " ".join(numbers).encode()
    return hashlib.blake2b(letters or body.encode(), digest_size=8).digest()


def _shingles(words: Sequence[list[bytes]]) -> np.ndarray:
    """Returns uint32 [texts, SIZE], with each row in rising order."""
    hashes = np.fromiter(map(zlib.crc32, itertools.chain.from_iterable(words)), np.uint64)
    owners = np.arange(len(words), dtype=np.uint64).repeat([len(each) for each in words])
    is_word = hashes != zlib.crc32(_BREAK.encode())

    def adjacent(hashes: np.ndarray, owners: np.ndarray, edge: int) -> np.ndarray:
        pairs = mixed(hashes[:-1] << np.uint64(32) | hashes[1:]) >> np.uint64(33)
        return owners[1:] << np.uint64(32) | pairs << np.uint64(1) | np.uint64(edge)

    word_owners = owners[is_word]
    pairs = adjacent(hashes[is_word], word_owners, 0)[word_owners[:-1] == word_owners[1:]]
    edges = adjacent(hashes, owners, 1)[is_word[:-1] != is_word[1:]]
    found = np.sort(np.concatenate([pairs, edges]))
    found = found[np.diff(found, append=np.uint64(0)) != 0]
    rows = (found >> np.uint64(32)).astype(np.int64)
    places = np.arange(len(found)) - rows.searchsorted(np.arange(len(words)))[rows]
    kept = places < SIZE
    sketches = np.full((len(words), SIZE), EMPTY)
    sketches[rows[kept], places[kept]] = found[kept].astype(np.uint32)
    return sketches


def of(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint64 [texts] keys, which are equal where the words are, and the sketches."""
    keys = np.empty(len(texts), np.uint64)
    sketches = np.empty((len(texts), SIZE), np.uint32)
    chunks = np.cumsum([len(text) for text in texts]) // _CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(chunks)) + 1):
        chunk = [_body(texts[row]) for row in rows.tolist()]
        words = list(map(_words, chunk))
        keys[rows] = np.frombuffer(b"".join(map(_key, words, chunk)), "<u8")
        sketches[rows] = _shingles(words)
    return keys, sketches
