"""Sketches texts, and groups those that are near-copies, in time that grows with their number.

A text's shingles are its pairs of adjacent words, and the words at the edges of its clauses. Its
MinHash sketch (Broder, 1997) is the `SKETCH_SIZE` smallest of their hashes, so the sketch of a
short text has them all. Runs store sketches, so a change to how they are made changes that format.

Two texts are copies if they have the same words, if one is the other with more before or after
it, or if they are long and differ in a few words. Each is compared with at most a dozen others,
which share its rarest shingles.
"""

import hashlib
import itertools
import re
import unicodedata
import zlib
from collections.abc import Sequence

import numpy as np

SKETCH_SIZE = 64
EMPTY = np.uint32(0xFFFFFFFF)  # fills the sketch of a short text
_EDGE = np.uint32(1)  # the bit that is set in the hash of a clause's edge

_LONG_WORDS = 16  # a shorter text may hang on one word or number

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

# These count pairs of adjacent words.
_FEWEST_SHARED = 4
_LONG = _LONG_WORDS - 3  # that a long text keeps when a word changes
_CHANGES = 4  # of two words, or of one beside a punctuation mark
_CHANGED_SHARE = 0.2
_SHARED_SHARE = 0.4  # of the longer text

# What so many texts have, such as a disclaimer, does not make them copies.
_COMMON_SHARE = 0.1
_FEWEST_COMMON = 20

_PROBES = 4
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
_PAIRS_AT_ONCE = 16_384


class _Spacing(dict[int, str]):
    """Serves `str.translate`, which then puts spaces around a text's words and breaks."""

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
    if count < _LONG_WORDS or len(numbers) > max(2, count // 10):
        letters += " ".join(numbers).encode()
    return hashlib.blake2b(letters or body.encode(), digest_size=8).digest()


def _shingles(words: Sequence[list[bytes]]) -> np.ndarray:
    """Returns the sketches as uint32 [texts, SKETCH_SIZE], with each row in rising order."""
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
    kept = places < SKETCH_SIZE
    sketches = np.full((len(words), SKETCH_SIZE), EMPTY)
    sketches[rows[kept], places[kept]] = found[kept].astype(np.uint32)
    return sketches


def sketch(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint64 [texts] keys, which are equal where the words are, and the sketches."""
    keys = np.empty(len(texts), np.uint64)
    sketches = np.empty((len(texts), SKETCH_SIZE), np.uint32)
    chunks = np.cumsum([len(text) for text in texts]) // _CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(chunks)) + 1):
        chunk = [_body(texts[row]) for row in rows.tolist()]
        words = list(map(_words, chunk))
        keys[rows] = np.frombuffer(b"".join(map(_key, words, chunk)), "<u8")
        sketches[rows] = _shingles(words)
    return keys, sketches


def _is_telling(shingles: np.ndarray) -> np.ndarray:
    return shingles & _EDGE == 0


def _are_copies(both_PTS: np.ndarray, common: np.ndarray) -> np.ndarray:
    """Compares each pair of sketches. `common` has the shingles that many texts have, in order."""
    # A full sketch has lost the hashes above its last, so those of the other are set aside too.
    limit_P = both_PTS[..., -1].min(1)
    both_PTS = np.where(both_PTS > limit_P[:, None, None], EMPTY, both_PTS)
    merged = np.sort(both_PTS.reshape(len(both_PTS), -1))
    shared = np.where(merged[:, 1:] == merged[:, :-1], merged[:, 1:], EMPTY)
    changed = (both_PTS != EMPTY).sum(2).min(1) - (shared != EMPTY).sum(1)

    def own(shingles: np.ndarray) -> np.ndarray:
        is_common = common.take(common.searchsorted(shingles), mode="clip") == shingles
        return (_is_telling(shingles) & ~is_common).sum(-1)

    alike = own(shared)
    allowed = np.where(alike < _LONG, 0, np.maximum(_CHANGES, _CHANGED_SHARE * alike))
    enough = np.maximum(_FEWEST_SHARED, _SHARED_SHARE * own(both_PTS).max(1))
    # The words of a form letter are common too, but its copies differ in hardly any others.
    is_whole = limit_P == EMPTY
    most_changed = (both_PTS != EMPTY).sum(2).max(1) - (shared != EMPTY).sum(1)
    are_forms = is_whole & (_is_telling(shared).sum(1) >= _LONG) & (most_changed <= _CHANGES)
    return are_forms | ((changed <= allowed) & (alike >= enough))


def _postings(sketches_NS: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns every telling shingle in rising order, its text, and how many texts have it."""
    rows, places = np.nonzero(_is_telling(sketches_NS))
    entries = np.sort(
        sketches_NS[rows, places].astype(np.uint64) << np.uint64(32) | rows.view("u8")
    )
    shingles = (entries >> np.uint64(32)).astype(np.uint32)
    counts = np.diff(np.flatnonzero(np.diff(shingles, prepend=EMPTY)), append=len(shingles))
    return shingles, entries.astype(np.uint32).astype(np.int64), counts.repeat(counts)


def _candidates(
    shingles: np.ndarray, owners: np.ndarray, counts: np.ndarray, texts: int
) -> np.ndarray:
    """Returns [pairs, 2] of texts that are neighbours under two of the first's rarest shingles."""
    shared = np.flatnonzero(counts > 1)
    shared = shared[np.argsort(owners[shared] << 32 | counts[shared], kind="stable")]
    firsts = owners[shared].searchsorted(np.arange(texts))
    probes = shared[np.arange(len(shared)) - firsts[owners[shared]] < _PROBES]
    pairs = []
    for offset in _NEIGHBOURS:
        others = (probes + offset).clip(0, len(shingles) - 1)
        met = (shingles[others] == shingles[probes]) & (others == probes + offset)
        pairs.append(owners[probes[met]] * texts + owners[others[met]])
    found, times = np.unique(np.concatenate(pairs), return_counts=True)
    return np.column_stack(np.divmod(found[times > 1], texts))


def groups(keys_N: np.ndarray, sketches_NS: np.ndarray) -> np.ndarray:
    """Returns a number for each text, which its copies share. Their order makes no difference."""
    from scipy import sparse  # slow to import

    # Of texts with the same words, that with the most punctuation stands for all.
    order = np.argsort(sketches_NS.sum(1, np.uint64))
    _, firsts, distinct = np.unique(keys_N[order], return_index=True, return_inverse=True)
    chosen = order[firsts]
    # In the order of their smallest hashes, like texts lie side by side under any shingle.
    alike = np.lexsort(sketches_NS[chosen, :3].T[::-1])
    sketches_NS = sketches_NS[chosen[alike]]
    count = len(sketches_NS)

    shingles, owners, counts = _postings(sketches_NS)
    is_common = counts >= max(_FEWEST_COMMON, _COMMON_SHARE * count)
    common = np.unique(np.append(shingles[is_common], EMPTY))
    pairs = _candidates(shingles, owners, counts, count)
    are_copies = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        are_copies[some] = _are_copies(sketches_NS[pairs[some]], common)

    first, second = alike[pairs[are_copies]].T
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    numbers = np.empty(len(keys_N), np.int64)
    numbers[order] = sparse.csgraph.connected_components(links, directed=False)[1][distinct]
    return numbers
