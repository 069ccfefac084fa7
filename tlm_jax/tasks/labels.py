"""Labels as people write them, and the numbers that a model is trained on."""

import collections
import dataclasses
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.readers.tables import clean_text

MAX_LABELS = 10_000
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,99})([.,]0{1,2}|\.0+)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Label = str | tuple[str, ...]  # a class or a number, or the classes of a multi-label row
Target = int | float | tuple[int, ...]


def _name(value: Any) -> str:
    text = " ".join(clean_text(value).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    signed = text.replace("\u2212", "-")
    return str(int(re.split("[.,]", signed)[0])) if _WHOLE.fullmatch(signed) else text


def parse(value: Any, separator: str, where: str) -> Label | None:
    """One spelling for `1`, `"1"` and `1.0`. None if the cell is empty."""
    if isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]"):
        try:  # a list, as JSON or Python wrote it into a cell
            value = json.loads(value if '"' in value else value.replace("'", '"'))
        except (ValueError, RecursionError):
            return _name(value)
    elif separator and not isinstance(value, list | dict) and value is not None:
        value = clean_text(value).split(separator)
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise TlmError(f"{where}: a label must be a text, a number, a boolean or a list of those.")
    if isinstance(value, list):
        return tuple(sorted({name for name in map(_name, value) if name}))
    return _name(value) or None


def as_number(label: Label) -> float | None:
    """The label's value, with a decimal point or comma, or None if it is not a finite number."""
    if not isinstance(label, str) or not _NUMBER.fullmatch(label := label.replace("\u2212", "-")):
        return None
    number = float(label.replace(",", "."))
    return number if math.isfinite(number) else None


def grouped_number(labels: Iterable[Label]) -> Label | None:
    """The first label like `1,200`, if the rest suggest that its comma parts thousands."""
    values = {label: number for label in labels if (number := as_number(label)) is not None}
    commas = [label for label in values if "," in label]
    if not commas or not all(_GROUPED.fullmatch(str(label)) for label in commas):
        return None
    largest = max(abs(values[label]) for label in commas)
    others = (label for label in values if "," not in label)
    return commas[0] if any("." in n or abs(values[n]) > largest + 1 for n in others) else None


def names_in(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


def infer_kind(labels: Sequence[Label]) -> str:
    """Lists are multi-label. Numbers are a regression if some are fractions and many differ."""
    if any(isinstance(label, tuple) for label in labels):
        return "multilabel"
    numbers = {as_number(label) for label in set(labels)}
    fractions = any(number is not None and not number.is_integer() for number in numbers)
    mostly_numbers = sum(as_number(label) is not None for label in labels) > 0.9 * len(labels)
    return "regression" if fractions and mostly_numbers and len(numbers) > 10 else "classification"


def merged_spellings(labels: Iterable[Label]) -> dict[str, str]:
    """Maps each name to the commonest spelling of those that differ from it only in case."""
    counts = collections.Counter(name for label in labels for name in names_in(label))
    main: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        if main.setdefault(name.casefold(), name) != name:
            log.info("The label '%s' is merged into '%s'.", name, main[name.casefold()])
    return {name: main[name.casefold()] for name in counts}


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their value, then the rest by their spelling."""

    def position(name: str) -> tuple[bool, float, str, str]:
        number = as_number(name)
        return number is None, number or 0.0, name.casefold(), name

    return tuple(sorted(set(names), key=position))


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What a task predicts.

    Attributes:
        kind: `classification`, `multilabel` or `regression`.
        labels: the classes of the training split, in the order of the head's outputs.
        paired: whether an example has two texts.
        mean, deviation: of a regression's training targets. The head works in these units.
    """

    kind: str
    labels: tuple[str, ...] = ()
    paired: bool = False
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Scheme":
        return cls(**{**fields, "labels": tuple(fields["labels"])})

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1

    def encode(self, labels: Sequence[Label]) -> tuple[list[Target], tuple[str, ...]]:
        """Targets, and the classes that the scheme lacks, which are numbered after its own."""
        if self.kind == "regression":
            return [as_number(label) or 0.0 for label in labels], ()
        number = {name.casefold(): i for i, name in enumerate(self.labels)}
        used = {name for label in labels for name in names_in(label)}
        unseen = in_order(name for name in used if name.casefold() not in number)
        number |= {name.casefold(): len(self.labels) + i for i, name in enumerate(unseen)}
        ids = [tuple(sorted({number[n.casefold()] for n in names_in(label)})) for label in labels]
        return [row if self.kind == "multilabel" else row[0] for row in ids], unseen
