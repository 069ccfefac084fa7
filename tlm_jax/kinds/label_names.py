"""Compares, counts and orders labels. A label is a name, a number as text, names, or spans."""

import collections
import dataclasses
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Span:
    """Marks `text[start:end]` as an entity of the type `label`."""

    start: int
    end: int
    label: str


Label = str | tuple[Any, ...]  # of names, or of spans

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_LETTER = r"[^\W\d_]"
_BETWEEN_WORDS = re.compile(rf"(?<={_LETTER})(?:[ _-]+(?={_LETTER})|[ _]+(?=\d))")
_WRAPPED = re.compile(r"""(\*\*|["'`\u201c\u2018\u00ab])(.+)(?:\1|[\u201d\u2019\u00bb])""")
_NO_FRACTION = re.compile(r"(?<=\d)\.0+$")
_ENDINGS = " .,;:!\u3002\u3001"


def as_number(label: Label) -> float | None:
    """Returns the label as a finite number, or None. It may have a decimal point or comma."""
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
    if isinstance(label, str):
        return (label,)
    return tuple(item if isinstance(item, str) else item.label for item in label)


def count_names(labels: Iterable[Label | None]) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for label, count in collections.Counter(labels).items():
        for name in names_in(label):
            counts[name] += count
    return counts


def folded(name: str) -> str:
    """Returns what spellings of one name share. `C` and `C++`, or `A` and `A-`, still differ.

    It has no case, no full-width or invisible letters, no quotes around it, no full stop or the
    like at its end, and no marks between its words.
    """
    text = unicodedata.normalize("NFKC", name).casefold()
    # Turkish has an i with a dot and one without, in both cases.
    text = text.replace("i\u0307", "i").replace("\u0131", "i")
    if not text.isascii():
        text = "".join(c for c in text if unicodedata.category(c) != "Cf" and c != "\ufe0f")
    text = text.rstrip(_ENDINGS)
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2].rstrip(_ENDINGS)
    return _NO_FRACTION.sub("", _BETWEEN_WORDS.sub("", text)) or name


def matches(names: Iterable[str], classes: Collection[str]) -> dict[str, str]:
    """Maps each name that is one of `classes`, or is a spelling of just one, to that class."""
    alike = collections.defaultdict(list)
    for name in classes:
        alike[folded(name)].append(name)
    found = {}
    for name in names:
        group = alike.get(folded(name), [])
        if name in group or len(group) == 1:
            found[name] = name if name in group else group[0]
    return found


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorts the distinct names: numbers by their value, and then the rest by their spelling."""

    def position(name: str) -> tuple[bool, float, str, str]:
        number = as_number(name)
        return number is None, number or 0.0, name.casefold(), name

    return tuple(sorted(set(names), key=position))
