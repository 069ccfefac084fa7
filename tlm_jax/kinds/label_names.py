"""A label as it is held once it has been read: a name or a number as text, or several names."""

import collections
import math
import re
from collections.abc import Iterable

Label = str | tuple[str, ...]

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


def as_number(label: Label) -> float | None:
    """The label's value, with a decimal point or comma, or None if it is not a finite number."""
    if not isinstance(label, str):
        return None
    text = label.replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def names_in(label: Label | None) -> tuple[str, ...]:
    if label is None:
        return ()
    return (label,) if isinstance(label, str) else label


def count_names(labels: Iterable[Label | None]) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for label, count in collections.Counter(labels).items():
        for name in names_in(label):
            counts[name] += count
    return counts


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their value, then the rest by their spelling."""

    def position(name: str) -> tuple[bool, float, str, str]:
        number = as_number(name)
        return number is None, number or 0.0, name.casefold(), name

    return tuple(sorted(set(names), key=position))
