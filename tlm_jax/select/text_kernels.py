"""Cuts passages, finds terms and phrases, and inverts, in compiled loops over UTF-8 text.

Texts come as Arrow lays them out: `data` (uint8), and `offsets` (int64) with one more entry than
there are texts. Indices are unsigned in the hot loops, which spares Numba's checks for negative
ones. The loops share this file because Numba's cache does not notice a change in another.
"""

import numba
import numpy as np
from numba import int64, uint32, uint64

compiled = numba.njit(cache=True, nogil=True)
_inlined = numba.njit(inline="always")

# An entry of the character table is 0 for a separator, or up to three code points, or these flags
# with at most one.
UNSPACED = np.uint64(1 << 63)  # of a script that has no spaces, or an emoji
CLUSTERED = np.uint64(1 << 62)  # also of one whose characters join into clusters, as Thai's do
LEADS = np.uint64(1 << 61)  # also joins the character after it
FOLLOWS = np.uint64(1 << 60)  # also joins the character before it
IGNORED = FOLLOWS  # alone, it adds nothing to the term that it stands in
CHARACTER_BITS = 21
OPENING = np.uint64(12)  # the first letters of a phrase, which rule out nearly every place
MAX_COUNT = 0xFFFF  # a posting is `passage << 16 | count`

_ONE = np.uint64(1)
_SEED = np.uint64(0x243F6A8885A308D3)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_POWERS_KEPT = 256
_POWERS = np.array([pow(int(_ODD), n, 1 << 64) for n in range(_POWERS_KEPT + 1)], np.uint64)


@_inlined
def _absorb(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * _ODD
    return (state << uint64(29)) | (state >> uint64(35))


@_inlined
def _finish(state: np.uint64) -> np.uint64:
    state *= _ODD
    return (state ^ (state >> uint64(32))) | _ONE  # never 0, which marks an empty slot


@_inlined
def _decode(data: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Returns the code point at `at`, and where the next one starts."""
    point = uint64(data[at])
    at += _ONE
    if point >= 0x80:
        more = 1 + (point >= 0xE0) + (point >= 0xF0)
        point &= uint64(0x3F >> more)
        for _ in range(more):
            point = (point << uint64(6)) | uint64(data[at] & 0x3F)
            at += _ONE
    return point, at


@_inlined
def _entry(data: np.ndarray, at: np.uint64, table: np.ndarray) -> tuple[np.uint64, np.uint64]:
    """Returns the table's entry for the character at `at`, and where the next one starts."""
    point, at = _decode(data, at)
    return table[point] if point < len(table) else uint64(0), at


@compiled
def _cluster(
    data: np.ndarray, at: np.uint64, table: np.ndarray, entry: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Returns the hash and the end of the cluster whose first character, `entry`, ends at `at`."""
    state = _absorb(_SEED, entry)
    while at < uint64(len(data)):
        following, after = _entry(data, at, table)
        if following != IGNORED:
            if not (following & CLUSTERED and (entry & LEADS or following & FOLLOWS)):
                break
            state = _absorb(state, following)
            entry = following
        at = after
    return _finish(state), at


@compiled
def _scan(data: np.ndarray, table: np.ndarray, out: np.ndarray) -> int:
    """Writes the hashes of one text's terms to `out`, which has room for `len(data) + 1`."""
    at = uint64(0)
    end = uint64(len(data))
    count = uint64(0)
    state = _SEED
    inside = uint64(0)
    previous = uint64(0)
    while at < end:
        if data[at] < 0x80:
            # No branch at the ends of words, which a processor cannot predict.
            entry = table[data[at]]
            at += _ONE
            letter = uint64(entry != 0)
            out[count] = state
            count += inside & (letter ^ _ONE)
            state = (_absorb(state, entry) & -letter) | (_SEED & (letter - _ONE))
            inside = letter
            previous = uint64(0)
            continue
        entry, at = _entry(data, at, table)
        if entry == IGNORED:
            continue
        if entry == 0 or entry & UNSPACED:
            out[count] = state
            count += inside
            state = _SEED
            inside = uint64(0)
            character = entry & ~UNSPACED
            if entry & CLUSTERED:
                character, at = _cluster(data, at, table, entry)
            if character and previous:
                out[count] = _absorb(_absorb(_SEED, previous), character)
                count += _ONE
            if character:
                out[count] = _absorb(_SEED, character)
                count += _ONE
            previous = character
        else:
            while entry:
                state = _absorb(state, entry & uint64((1 << CHARACTER_BITS) - 1))
                entry >>= uint64(CHARACTER_BITS)
            inside = _ONE
            previous = uint64(0)
    out[count] = state
    count += inside
    for i in range(count):
        out[i] = _finish(out[i])
    return int64(count)


@compiled
def term_hashes(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the terms of all texts in order, and where those of each text start."""
    hashes = np.empty(offsets[-1] - offsets[0] + 1, np.uint64)
    starts = np.zeros(len(offsets), np.int64)
    for i in range(len(offsets) - 1):
        text = data[offsets[i] : offsets[i + 1]]
        starts[i + 1] = starts[i] + _scan(text, table, hashes[starts[i] :])
    return hashes[: starts[-1]].copy(), starts


@compiled
def text_hashes(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns a hash of each text's exact bytes."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        text = data[offsets[i] : offsets[i + 1]]
        whole = len(text) // 8 * 8
        state = _absorb(_SEED, uint64(len(text)))
        for word in text[:whole].view(np.uint64):
            state = _absorb(state, word)
        for byte in text[whole:]:
            state = _absorb(state, uint64(byte))
        hashes[i] = _finish(state)
    return hashes


@compiled
def count_terms(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, slot_bits: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Counts the terms of at most 65,536 passages, in a table of `2**slot_bits` slots.

    Returns:
        The distinct terms as first met, the term number and the posting of each (passage, term)
        pair, and the passages' lengths. The lengths are empty if the table was too small.
    """
    # A slot holds a term, and `its number << 32 | its latest pair`: one cache line for each word.
    slots = np.zeros((1 << slot_bits, 2), np.uint64)
    terms = np.empty(1 << slot_bits - 1, np.uint64)
    numbers = np.empty(offsets[-1] - offsets[0] + 1, np.uint32)
    postings = np.empty(len(numbers), np.uint32)
    lengths = np.empty(len(offsets) - 1, np.uint32)
    found = np.empty(np.diff(offsets).max() + 1, np.uint64)
    shift = uint64(64 - slot_bits)
    wrap = uint64((1 << slot_bits) - 1)
    distinct = uint64(0)
    pairs = uint64(0)
    for passage in range(len(lengths)):
        length = _scan(data[offsets[passage] : offsets[passage + 1]], table, found)
        lengths[passage] = length
        first_pair = pairs
        for term in found[:length]:
            slot = term >> shift
            while slots[slot, 0] != term and slots[slot, 0] != 0:
                slot = (slot + _ONE) & wrap
            number = slots[slot, 1] >> uint64(32)
            latest = uint64(uint32(slots[slot, 1]))
            if slots[slot, 0] == 0:
                if distinct == len(terms):
                    return terms, numbers, postings, lengths[:0]
                slots[slot, 0] = term
                terms[distinct] = term
                number = distinct
                distinct += _ONE
            elif latest >= first_pair:
                postings[latest] += (postings[latest] & MAX_COUNT) < MAX_COUNT
                continue
            numbers[pairs] = number
            postings[pairs] = passage << 16 | 1
            slots[slot, 1] = number << uint64(32) | pairs
            pairs += _ONE
    return terms[:distinct], numbers[:pairs], postings[:pairs], lengths


@compiled
def group_postings(
    order: np.ndarray, numbers: np.ndarray, postings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each term's postings start, and the postings sorted by term in `order`."""
    cursor = np.zeros(len(order), np.uint32)
    for number in numbers:
        cursor[number] += 1
    starts = np.zeros(len(order) + 1, np.uint32)
    for place, number in enumerate(order):
        starts[place + 1] = starts[place] + cursor[number]
        cursor[number] = starts[place]
    grouped = np.empty_like(postings)
    for i in range(len(postings)):
        grouped[cursor[numbers[i]]] = postings[i]
        cursor[numbers[i]] += 1
    return starts, grouped


@_inlined
def _is_closer(point: np.uint64) -> bool:
    return point in (0x22, 0x27, 0x29, 0x5D, 0xBB, 0x2019, 0x201D, 0x300D, 0x300F, 0xFF09)


@compiled
def _break_strength(data: np.ndarray, at: int, table: np.ndarray) -> int:
    """Returns 2 if a sentence surely ends before the word at `at`, 1 if it may, and else 0."""
    end = at
    newlines = 0
    while end and data[end - 1] <= 0x20:
        end -= 1
        newlines += data[end] == 0x0A
    point = uint64(0)
    while end and (point == 0 or _is_closer(point)):
        end -= 1
        while data[end] & 0xC0 == 0x80:
            end -= 1
        point = _decode(data, uint64(end))[0]
    if newlines > 1 or point in (0x3002, 0xFF01, 0xFF1F, 0x0964, 0x061F):
        return 2
    if data[at] >= 0x80 and _entry(data, uint64(at), table)[0] & CLUSTERED:
        # Burmese and Khmer have full stops. Thai and Lao end a clause with a space.
        return 2 if point in (0x104B, 0x17D4) else int(data[at - 1] <= 0x20)
    if point not in (0x21, 0x2E, 0x3F, 0x2026):
        return newlines
    # "Dr. Smith", "J. Smith" and "e.g. this" are not ends, but lower-cased text looks the same.
    title = False
    for size in range(1, min(3, end) + 1):
        starts_word = end == size or data[end - size - 1] <= 0x20
        title |= point == 0x2E and starts_word and 0x41 <= data[end - size] <= 0x5A
    return 1 if title or 0x61 <= data[at] <= 0x7A else 2


@compiled
def _word_starts(data: np.ndarray, table: np.ndarray, out: np.ndarray) -> int:
    """Writes where each word starts to `out`. An unspaced character or cluster is a word too."""
    at = uint64(0)
    end = uint64(len(data))
    count = uint64(0)
    after_space = _ONE
    while at < end:
        out[count] = at
        if data[at] < 0x80:
            space = uint64(data[at] <= 0x20)
            at += _ONE
        else:
            entry, at = _entry(data, at, table)
            if entry & CLUSTERED:
                at = _cluster(data, at, table, entry)[1]
            space = uint64(0)
            after_space |= uint64(entry >= UNSPACED)
        count += after_space & (space ^ _ONE)
        after_space = space
    return int64(count)


@compiled
def cut_passages(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, max_words: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each text at the last sentence end within `max_words`, or there if it has none.

    Returns:
        The passages' data and offsets, and the number of the text that each came from.
    """
    out = np.empty(offsets[-1] - offsets[0], np.uint8)
    words = np.empty(np.diff(offsets).max() + 1, np.int64)
    ends = [0]
    owners = [-1]
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        count = _word_starts(text, table, words)
        words[count] = len(text)
        first = 0
        while first < count:
            cut = count
            if 0 < max_words < count - first:
                cut = first + max_words
                best = 0
                for word in range(first + max_words, first, -1):
                    strength = _break_strength(text, words[word], table)
                    if strength > best:
                        cut = word
                        best = strength
                    if best == 2:
                        break
            stop = words[cut]
            while text[stop - 1] <= 0x20:
                stop -= 1
            passage = text[words[first] : stop]
            target = out[ends[-1] :]
            for i in range(len(passage)):
                target[i] = passage[i]
            ends.append(ends[-1] + len(passage))
            owners.append(row)
            first = cut
    return out[: ends[-1]], np.array(ends), np.array(owners[1:], np.int64)


@compiled
def letters(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reads the texts as one row of folded letters, with nothing between the terms.

    Returns:
        A rolling hash of the first n letters for each n, the letter at which each term starts,
        and the term at which each text starts. Each has one more entry, for the end.
    """
    size = offsets[-1] - offsets[0]
    sums = np.empty(2 * size + 1, np.uint64)  # a character of two bytes may fold to three
    places = np.empty(size + 1, np.uint64)
    starts = np.zeros(len(offsets), np.int64)
    state = uint64(0)
    count = uint64(0)
    terms = uint64(0)
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        at = uint64(0)
        inside = uint64(0)
        while at < uint64(len(text)):
            sums[count] = state
            places[terms] = count
            if text[at] < 0x80:  # with no branch, as in `_scan`
                entry = table[text[at]]
                at += _ONE
                letter = uint64(entry != 0)
                terms += letter & (inside ^ _ONE)
                state = ((state * _ODD + entry) & -letter) | (state & (letter - _ONE))
                count += letter
                inside = letter
                continue
            entry, at = _entry(text, at, table)
            if entry & UNSPACED:
                if entry & CLUSTERED:
                    entry, at = _cluster(text, at, table, entry)
                state = state * _ODD + entry
                count += _ONE
                terms += _ONE
                inside = uint64(0)
            elif entry != IGNORED:
                letter = uint64(entry != 0)
                terms += letter & (inside ^ _ONE)
                inside = letter
                while entry:
                    sums[count] = state
                    state = state * _ODD + (entry & uint64((1 << CHARACTER_BITS) - 1))
                    count += _ONE
                    entry >>= uint64(CHARACTER_BITS)
        starts[row + 1] = terms
    sums[count] = state
    places[terms] = count
    return sums[: count + _ONE], places[: terms + _ONE], starts


@_inlined
def _letters_hash(sums: np.ndarray, start: np.uint64, end: np.uint64) -> np.uint64:
    """Returns a hash of the letters from `start` to `end`, wherever they stand."""
    size = end - start
    power = _POWERS[size & uint64(_POWERS_KEPT - 1)]
    for _ in range(size // uint64(_POWERS_KEPT)):
        power *= _POWERS[_POWERS_KEPT]
    return _finish(sums[end] - sums[start] * power)


@compiled
def letters_hashes(sums: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns a hash of the letters from each of `starts` to its end."""
    hashes = np.empty(len(starts), np.uint64)
    for i in range(len(starts)):
        hashes[i] = _letters_hash(sums, starts[i], ends[i])
    return hashes


@_inlined
def _sieve_slot(sieve: np.ndarray, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Returns the entry of the sieve that stands for a hash, and the two bits within it."""
    bits = _ONE << (value >> uint64(58)) | _ONE << (value >> uint64(52) & uint64(63))
    return value >> _ONE & uint64(len(sieve) - 1), bits


@_inlined
def _may_hold(sieve: np.ndarray, value: np.uint64) -> bool:
    slot, bits = _sieve_slot(sieve, value)
    return sieve[slot] & bits == bits


@compiled
def sieve_of(hashes: np.ndarray) -> np.ndarray:
    """Returns a Bloom filter, which rules out nearly every other hash in one look-up."""
    size = 1024
    while 2 * size < len(hashes):
        size *= 2
    sieve = np.zeros(size, np.uint64)
    for value in hashes:
        slot, bits = _sieve_slot(sieve, value)
        sieve[slot] |= bits
    return sieve


@compiled
def find_phrases(
    sums: np.ndarray, places: np.ndarray, hashes: np.ndarray, sieve: np.ndarray, reach: int
) -> np.ndarray:
    """Finds the runs of up to `reach` terms whose letters have one of the sorted `hashes`.

    `sieve` holds those hashes and their openings.

    Returns:
        int64 [runs, 3]: the number of the hash, and the run's first and last term.
    """
    found = [(0, 0, 0)]  # which gives the list its type
    for first in range(len(places) - 1):
        start = places[first]
        for last in range(first, min(first + reach, len(places) - 1)):
            end = places[last + 1]
            if places[last] < start + OPENING <= end and not _may_hold(
                sieve, _letters_hash(sums, start, start + OPENING)
            ):
                break
            value = _letters_hash(sums, start, end)
            if _may_hold(sieve, value):
                number = np.searchsorted(hashes, value)
                if number < len(hashes) and hashes[number] == value:
                    found.append((number, first, last))
    return np.array(found)[1:]
