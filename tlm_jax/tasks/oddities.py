"""Labels that were read as they are written, but are probably mistakes."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from tlm_jax.kinds.label_names import as_number

_SHORTEST_MISSPELT = 5  # `cat` and `car` are two words
_LONGEST_MISSPELT = 60
_MOST_FAR_VALUES = 5
_MANY_VALUES = 10
_CODE = re.compile(r"-?9{2,}")
_FAR = 3  # times the range of the other targets


def _words(name: str) -> list[str]:
    """Without case, accents or the marks between words. `C` and `C++` still differ."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    letters = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", letters)
    return re.findall(r"[^\s_/.,;:'\"-]+(?:-$)?", letters)


def _with_a_letter_less(letters: str) -> Iterator[str]:
    return (letters[:i] + letters[i + 1 :] for i in range(len(letters)))


def _is_a_slip(common: str, rare: str, counts: Mapping[str, int]) -> bool:
    """Of two names that are the same but for a letter or so."""
    ours = _words(common)
    theirs = _words(rare)
    if re.findall(r"\d+", common) != re.findall(r"\d+", rare):
        return False
    if len(ours) == len(theirs) and any(
        a != b and min(len(a), len(b)) < 3 for a, b in zip(ours, theirs, strict=True)
    ):
        return False  # `plan a` and `plan b`
    a = "".join(ours)
    b = "".join(theirs)
    # Another letter often makes another word, as in `hiring` and `firing`.
    return len(a) != len(b) or sorted(a) == sorted(b) or 4 * counts[rare] <= counts[common]


def probably_one(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    """Pairs of names that differ by their punctuation or by a slip, the commoner first.

    Names meet under what is left of them without one letter, so no two are compared needlessly.
    """
    pairs = []
    by_letters: dict[str, str] = {}
    by_remainder: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        letters = "".join(_words(name))
        if not letters or as_number(name) is not None:
            continue
        twin = by_letters.setdefault(letters, name)
        if twin != name and re.findall(r"-?\d+", twin) == re.findall(r"-?\d+", name):
            pairs.append((twin, name))
        elif _SHORTEST_MISSPELT - 1 <= len(letters) <= _LONGEST_MISSPELT:
            keys = [letters]
            if len(letters) >= _SHORTEST_MISSPELT:
                keys += _with_a_letter_less(letters)
            met = dict.fromkeys(by_remainder.setdefault(key, name) for key in keys)
            slips = (other for other in met if other != name and _is_a_slip(other, name, counts))
            if other := next(slips, None):
                pairs.append((other, name))
    return pairs


def _far_above(values: list[tuple[float, str]], counts: Mapping[str, int]) -> list[str]:
    """`values` are in rising order."""
    floor = values[min(_MOST_FAR_VALUES, len(values) // 10)][0]  # above any that are far below
    rows = sum(counts.values())
    far: list[str] = []
    for size in range(1, min(_MOST_FAR_VALUES, len(values) - 2) + 1):
        names = [name for _, name in values[-size:]]
        ceiling = values[-size - 1][0]
        is_apart = values[-size][0] - ceiling > _FAR * (ceiling - floor) > 0
        # Among a few numbers, a common one is a class, unless it is a code such as -999.
        may_be_common = len(values) > _MANY_VALUES or all(map(_CODE.fullmatch, names))
        most_rows = rows if may_be_common else max(1, rows // 10)
        if is_apart and sum(counts[name] for name in names) <= most_rows:
            far = names
    return far


def far_targets(counts: Mapping[str, int]) -> list[str]:
    """Of labels that are all numbers, the few that lie far from the rest, as a total does."""
    values = [(number, name) for name in counts if (number := as_number(name)) is not None]
    if len(values) < max(3, len(counts)):
        return []
    values.sort()
    mirrored = [(-number, name) for number, name in reversed(values)]
    return _far_above(values, counts) + _far_above(mirrored, counts)
