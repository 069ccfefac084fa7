"""Finds labels that are written as numbers but are codes, for a class or for no label."""

import collections
import re
from collections.abc import Collection, Mapping

from tlm_jax.kinds import Regression
from tlm_jax.kinds.label_names import as_number

_DOTTED = re.compile(r"(\d+)\.(\d+)")
_ROWS_A_CODE = 2  # measurements seldom repeat
_NINES = re.compile(r"-9+|-?9{2,}(\.9+)?|-999\.25")
_MOST_FAR_VALUES = 5
_MANY_VALUES = 10
_FAR = 3  # times the range of the other targets


def are_targets(counts: Mapping[str, int]) -> bool:
    """Returns whether the names are a regression's but for a few words, in however many rows."""
    numeric = {name: count for name, count in counts.items() if any(map(str.isdigit, name))}
    rows = list(collections.Counter(numeric).elements())
    return len(numeric) > len(counts) / 2 and Regression.recognises(rows)


def _are_sections(dotted: Collection[re.Match[str]]) -> bool:
    """Returns whether each whole number has the fractions 1, 2, 3 and so on, and no others."""
    fractions = collections.defaultdict(set)
    for match in dotted:
        fractions[match[1]].add(int(match[2]))
    return len(fractions) > 1 and all(f == set(range(1, len(f) + 1)) for f in fractions.values())


def dotted_code(counts: Mapping[str, int]) -> str:
    """Returns a label that no program prints for a number, as `038.9` or `1.10` beside `1.9`."""
    if sum(counts.values()) < _ROWS_A_CODE * len(counts):
        return ""
    dotted = [match for name in counts if (match := _DOTTED.fullmatch(name))]
    # With longer fractions, as in `2.5` beside `2.500`, several programs wrote the numbers.
    are_numbered = {len(match[2]) for match in dotted} == {1, 2}
    for match in dotted:
        name, whole, fraction = match[0], match[1], match[2]
        is_padded = are_numbered and fraction[1:] == "0"
        if counts[name] >= _ROWS_A_CODE and (is_padded or (len(whole) > 1 and whole[0] == "0")):
            return name
    return dotted[0][0] if len(dotted) == len(counts) and _are_sections(dotted) else ""


def _far_above(values: list[tuple[float, str]], counts: Mapping[str, int]) -> list[str]:
    """Returns the few names that lie far above the rest. `values` are in rising order."""
    floor = values[min(_MOST_FAR_VALUES, len(values) // 10)][0]  # above any that are far below
    rows = sum(counts.values())
    far: list[str] = []
    for size in range(1, min(_MOST_FAR_VALUES, len(values) - 2) + 1):
        names = [name for _, name in values[-size:]]
        ceiling = values[-size - 1][0]
        is_apart = values[-size][0] - ceiling > _FAR * (ceiling - floor) > 0
        # Among a few numbers, a common one is a class, unless it is a code such as -999.
        may_be_common = len(values) > _MANY_VALUES or all(map(_NINES.fullmatch, names))
        most_rows = rows if may_be_common else max(1, rows // 10)
        if is_apart and sum(counts[name] for name in names) <= most_rows:
            far = names
    return far


def _lone_negative_codes(values: list[tuple[float, str]]) -> list[str]:
    """Returns codes such as -999 if nothing else is below 0, however large the other values are."""
    negative = [name for number, name in values if number < 0]
    return negative if len(values) - len(negative) > 1 and _are_nines(negative) else []


def _are_nines(names: Collection[str]) -> bool:
    return all(_NINES.fullmatch(name.replace(",", ".")) for name in names)


def strays(counts: Mapping[str, int], are_targets: bool) -> list[str]:
    """Returns the few labels that lie apart from the rest, as a total does, if all are numbers.

    Classes, or a few targets, may be far from each other. Among those, only a code such as -999
    counts, or a single row among many.
    """
    values = [(number, name) for name in counts if (number := as_number(name)) is not None]
    if len(values) < max(3, len(counts)):
        return []
    values.sort()
    mirrored = [(-number, name) for number, name in reversed(values)]
    far = _far_above(values, counts) + _far_above(mirrored, counts) + _lone_negative_codes(values)
    if are_targets and len(values) > _MANY_VALUES:
        return list(dict.fromkeys(far))
    has_many_rows = sum(counts.values()) > _MANY_VALUES + len(values)
    return [n for n in dict.fromkeys(far) if _are_nines([n]) or (has_many_rows and counts[n] == 1)]
