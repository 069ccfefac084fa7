"""Labels as people write them, each brought to one spelling."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import excerpt
from tlm_jax.kinds.label_names import Label, as_number
from tlm_jax.readers import advice, label_studio
from tlm_jax.readers.tables import LabelColumns, clean_cell
from tlm_jax.tasks import printed_lists

MAX_LABELS = 10_000
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,99})([.,]0{1,2}|\.0+)?")
_BARE_VECTOR = re.compile(r"[01](?:[ ,;|]+[01]){2,}")
NESTED = (list, tuple, set, dict)
ON = {"1", "true", "yes", "y", "x", "✓", "✔"}
_OFF = {"0", "false", "no", "n", "-", ""}
UNKNOWN = {"-1", "na", "n/a", "nan", "?"}
# Text that is pasted from a web page brings these. The joiners have a meaning inside a word.
_INVISIBLE = re.compile(
    r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    r"|^[\u200c\u200d]|[\u200c\u200d]$"
)


class LabelError(TlmError):
    """A cell that is no label. The message lacks the place, which the caller knows."""


@functools.lru_cache(maxsize=1024, typed=True)
def name_of(value: Any) -> str:
    """One spelling for `1`, `"1"` and `1.0`."""
    text = " ".join(_INVISIBLE.sub("", clean_cell(value)).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    signed = text.replace("\u2212", "-")
    return str(int(re.split("[.,]", signed)[0])) if _WHOLE.fullmatch(signed) else text


def one_or_several(names: Iterable[str]) -> Label:
    """A lone name is no list, so that a task whose rows all have one is a classification."""
    listed = tuple(names)
    return listed[0] if len(listed) == 1 else listed


def _is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return "start" in item or "start_offset" in item
    return isinstance(item, list | tuple) and len(item) > 2 and isinstance(item[0], int)


def _is_answer(value: Any) -> bool:
    """Whether it is what Label Studio's short exports put in a cell."""
    keys = list(value) if isinstance(value, dict) else []
    return len(keys) == 1 and keys[0] in label_studio.ANSWER_TYPES


def _refusal(value: Any) -> LabelError:
    if any(map(_is_span, value if isinstance(value, list) else [value])):
        return LabelError(advice.NO_TOKEN_LABELS)
    return LabelError(
        "a label must be a text, a number, a boolean or a list of those. To read one key of an "
        "object, give its dotted path, as in --label_column label.name"
    )


@functools.lru_cache(maxsize=1024, typed=True)
def switch(cell: Any) -> str:
    """NumPy saves a 1 as `1.0e+00`."""
    name = name_of(cell)
    number = as_number(name)
    return name_of(number) if number in (0, 1) else name


def _of_switches(cells: Mapping[Any, Any]) -> Label | None:
    """The keys that are switched on, or in columns such as `label1` and `label2`, their names."""
    if any(isinstance(cell, NESTED) for cell in cells.values()):
        raise _refusal(cells)
    written = {name_of(key): switch(cell) for key, cell in cells.items()}
    states = {cell.lower() for cell in written.values()}
    if states == {""}:
        return None
    if states <= ON | _OFF | UNKNOWN:
        on = (name for name, cell in written.items() if cell.lower() in ON)
        return None if states & UNKNOWN else one_or_several(on)
    if not isinstance(cells, LabelColumns):
        raise _refusal(cells)
    if states & {"true", "false", "yes", "x"} or any(as_number(s) is not None for s in states):
        odd = next(name for name, cell in written.items() if cell.lower() not in ON | _OFF)
        raise LabelError(
            f"the column '{odd}' has '{excerpt(written[odd], 30)}'. Several label columns must "
            "all hold 0 and 1, or all hold names of classes. To predict a number, name one column."
        )
    return one_or_several(filter(None, written.values()))


def parse(value: Any, separator: str) -> Label | None:
    """A cell's label, or None if it is empty. A list keeps its order, its gaps and its repeats."""
    if isinstance(value, str):
        text = value.strip()
        try:
            printed = printed_lists.parse(text)
        except printed_lists.ShortenedError:
            raise LabelError(
                "the list was printed with '...' in place of some items. Save it whole, with "
                ".tolist()."
            ) from None
        if printed is not None:
            value = printed
        elif _BARE_VECTOR.fullmatch(text):
            value = re.findall("[01]", text)
    if isinstance(value, list) and len(value) == 1 and _is_answer(value[0]):
        value = value[0]
    if _is_answer(value):
        value = label_studio.answer_in(value)
    if isinstance(value, dict):
        return _of_switches(value) if value else ()
    if isinstance(value, list):
        if any(isinstance(item, NESTED) for item in value):
            raise _refusal(value)
        return tuple(map(name_of, value))
    if separator and value is not None:
        return tuple(map(name_of, clean_cell(value).split(None if separator == " " else separator)))
    return name_of(value) or None
