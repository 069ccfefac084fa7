"""Groups texts that are near-copies of each other, in time that grows with their number.

Two texts are copies if they have the same words, if one is the other with more before or after
it, or if they are long and differ in a few words. Each is compared with at most a dozen others,
which share its rarest shingles.
"""

import numpy as np

from tlm_jax.tasks.sketches import EDGE, EMPTY, LONG_WORDS

# These count pairs of adjacent words.
_FEWEST_SHARED = 4
_LONG = LONG_WORDS - 3  # that a long text keeps when a word changes
_CHANGES = 4  # of two words, or of one beside a punctuation mark
_CHANGED_SHARE = 0.2
_SHARED_SHARE = 0.4  # of the longer text

# What so many texts have, such as a disclaimer, does not make them copies.
_COMMON_SHARE = 0.1
_FEWEST_COMMON = 20

_PROBES = 4
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
_PAIRS_AT_ONCE = 16_384


def _is_telling(shingles: np.ndarray) -> np.ndarray:
    return shingles & EDGE == 0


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
