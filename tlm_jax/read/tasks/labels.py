"""Parses one cell into a label, and brings the ways that people write it to one spelling.

A cell may hold a name, a number, a list, an object with a key for each class, or the printed form
of one of those, as JSON, Python, NumPy, R or a database writes it.
"""

import ast
import functools
import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import Label, as_number
from tlm_jax.read import advice, annotation_tools
from tlm_jax.read.tables import LabelColumns, clean_cell
from tlm_jax.store.progress import excerpt, log

MAX_LABELS = 10_000
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,99})([.,]0{1,2}|\.0+)?")
_BARE_VECTOR = re.compile(r"[01](?:[ ,;|]+[01]){2,}")
_NESTED = (list, tuple, set, dict)
_ON = {"1", "true", "yes", "y", "x", "✓", "✔"}
_OFF = {"0", "false", "no", "n", "-", ""}
_UNKNOWN = {"-1", "na", "n/a", "nan", "?"}
_BIT_WORDS = (("t", "f"), ("yes", "no"), ("y", "n"))
_GAPS = _UNKNOWN - {"-1"} | {""}
# Text that is pasted from a web page brings these. The joiners have a meaning inside a word.
_INVISIBLE = re.compile(
    r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    r"|^[\u200c\u200d]|[\u200c\u200d]$"
)

# These read a printed list.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"""[\s,]*+({_QUOTED}|[^\s,'"()\[\]{{}}:]++)[\s,]*+""", re.DOTALL)
_CALL = re.compile(r"(?:\w+\.)?(?:array|tensor|list|set|frozenset)\((.*)\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()'\"]*+)\)|np\.(True|False)_")
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?")
_WORDS = {"true": True, "false": False, "none": None, "null": None, "nan": None}
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_NOT_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


class LabelError(TlmError):
    """A cell holds no valid label. The message lacks the place, which the caller knows."""


@functools.lru_cache(maxsize=1024, typed=True)
def name_of(value: Any) -> str:
    """Returns a value as the name of a class, which is the same for `1`, `"1"` and `1.0`."""
    text = " ".join(_INVISIBLE.sub("", clean_cell(value)).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    signed = text.replace("\u2212", "-")
    return str(int(re.split("[.,]", signed)[0])) if _WHOLE.fullmatch(signed) else text


def one_or_several(names: Iterable[str]) -> Label:
    """Returns a lone name as it is, which suits a classification, and others as a tuple."""
    listed = tuple(names)
    return listed[0] if len(listed) == 1 else listed


def _is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return "start" in item or "start_offset" in item
    return isinstance(item, list | tuple) and len(item) > 2 and isinstance(item[0], int)


def _is_answer(value: Any) -> bool:
    """Returns whether the value is what Label Studio's short exports put in a cell."""
    keys = list(value) if isinstance(value, dict) else []
    return len(keys) == 1 and keys[0] in annotation_tools.ANSWER_TYPES


def _refusal(value: Any) -> LabelError:
    if any(map(_is_span, value if isinstance(value, list) else [value])):
        return LabelError(advice.TOKEN_LABELS)
    return LabelError(
        "a label must be a text, a number, a boolean or a list of those. To read one key of an "
        "object, give its dotted path, as in --label_column label.name"
    )


@functools.lru_cache(maxsize=1024, typed=True)
def switch(cell: Any) -> str:
    """Returns the cell's name, with 0 and 1 in their plain form. NumPy saves a 1 as `1.0e+00`."""
    name = name_of(cell)
    number = as_number(name)
    return name_of(number) if number in (0, 1) else name


def _of_switches(cells: Mapping[Any, Any]) -> Label | None:
    """Returns the keys that are on, or the names in columns such as `label1` and `label2`."""
    if any(isinstance(cell, _NESTED) for cell in cells.values()):
        raise _refusal(cells)
    written = {name_of(key): switch(cell) for key, cell in cells.items()}
    states = {cell.lower() for cell in written.values()}
    if states == {""}:
        return None
    if states <= _ON | _OFF | _UNKNOWN:
        on = (name for name, cell in written.items() if cell.lower() in _ON)
        return None if states & _UNKNOWN else one_or_several(on)
    if not isinstance(cells, LabelColumns):
        raise _refusal(cells)
    if states & {"true", "false", "yes", "x"} or any(as_number(s) is not None for s in states):
        odd = next(name for name, cell in written.items() if cell.lower() not in _ON | _OFF)
        raise LabelError(
            f"the column '{odd}' has '{excerpt(written[odd], 30)}'. Several label columns must "
            "all hold 0 and 1, or all hold names of classes. To predict a number, name one column."
        )
    return one_or_several(filter(None, written.values()))


def _literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
        return ast.literal_eval(text)


def _printed_item(word: str) -> Any:
    if word[0] in "'\"":
        return _literal(word) if "\\" in word else word[1:-1]
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if not _NUMBER.fullmatch(word):
        raise ValueError(word)
    return word if word.lstrip("+-").isdecimal() else float(word)


def _flat_list(inner: str) -> list[Any]:
    """Parses quoted names and numbers between commas or spaces. Python would join `'a' 'b'`."""
    words = []
    at = 0
    while at < len(inner):
        match = _ITEM.match(inner, at)
        if not match:
            raise ValueError(inner)
        words.append(match[1])
        at = match.end()
    if "..." in words[1:-1]:
        raise LabelError(
            "the list was printed with '...' in place of some items. Save it whole, with .tolist()."
        )
    return [_printed_item(word) for word in words]


def _nested_list(text: str) -> Any:
    value = _literal(text)
    if not isinstance(value, list | tuple | dict):
        raise ValueError(text)
    return list(value) if isinstance(value, tuple) else value


def _unquoted_list(text: str) -> list[str]:
    """Parses `[billing, login]`. With no comma it may be the name of a class, like `[removed]`."""
    if text[0] == "(" or "," not in text or re.search(r"[][{}:]", text[1:-1]):
        raise ValueError(text)
    return [item.strip().strip("\"'") for item in text[1:-1].split(",")]


def _in_brackets(text: str) -> str:
    """Returns the text without a call such as `array(…)` or `c(…)` around its items."""
    if text.startswith("c(") and text.endswith(")"):
        return f"[{text[2:-1]}]"
    if call := _CALL.fullmatch(text):
        return call[1].partition("dtype=")[0].rstrip(", \n") or "[]"
    return text


def parse_printed(text: str) -> list[Any] | dict[Any, Any] | None:
    """Returns the list or dictionary that a stripped cell spells, or None if it spells neither."""
    if not text.endswith(("]", "}", ")")):
        return None
    text = _in_brackets(text)
    if _CLOSING.get(text[0]) != text[-1] or (text[0] == "(" and "," not in text and text != "()"):
        return None
    bare = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2] or "", text)
    for read in (
        lambda: json.loads(text if '"' in text else text.replace("'", '"')),
        lambda: _flat_list(bare[1:-1].strip()),
        lambda: _nested_list(bare),
        lambda: _unquoted_list(text),
    ):
        try:
            return read()
        except _NOT_LITERAL:
            continue
    return None


def parse(value: Any, separator: str) -> Label | None:
    """Returns a cell's label, or None if it is empty. A list keeps its order, gaps and repeats."""
    if isinstance(value, str):
        text = value.strip()
        printed = parse_printed(text)
        if printed is not None:
            value = printed
        elif _BARE_VECTOR.fullmatch(text):
            value = re.findall("[01]", text)
    if isinstance(value, list) and len(value) == 1 and _is_answer(value[0]):
        value = value[0]
    if _is_answer(value):
        value = annotation_tools.answer_in(value)
    if isinstance(value, dict):
        return _of_switches(value) if value else ()
    if isinstance(value, list):
        if any(isinstance(item, _NESTED) for item in value):
            raise _refusal(value)
        return tuple(map(name_of, value))
    if separator and value is not None:
        return tuple(map(name_of, clean_cell(value).split(None if separator == " " else separator)))
    return name_of(value) or None


def _bits_of(words: set[str]) -> dict[str, str]:
    """Returns the bit that each of `words` stands for, if they are a pair of on and off."""
    pairs = ({on: "1", off: "0"} for on, off in _BIT_WORDS)
    return next((pair for pair in pairs if words - _GAPS <= pair.keys()), {})


def with_switches_as_bits(cells: list[Any], missing: Collection[str], path: str) -> list[Any]:
    """Returns a file's cells, with on and off as 1 and 0 where each class has a column or a key."""

    def word(value: Any) -> str:
        return "[]" if isinstance(value, _NESTED) else switch(value).lower()

    words = {word(value) for cell in cells if isinstance(cell, dict) for value in cell.values()}
    marks = words - _GAPS
    if marks == {"1", "-1"} and "-1" not in missing:
        message = "%s: -1 is taken for off. If it means no label, pass --missing_labels=-1"
        log.info(message, path)
        bits = {"-1": "0"}
    elif marks and marks <= _ON and "" in words:
        bits = {"": "0"}  # a file with no mark for off has no other way to say "no class"
    elif marks and marks <= {"t", "f"}:
        bits = _bits_of(marks)
    else:
        return cells
    return [
        type(cell)({key: bits.get(word(value), value) for key, value in cell.items()})
        if isinstance(cell, dict)
        else cell
        for cell in cells
    ]


def vectors_in_words(distinct: Sequence[Label]) -> dict[Label, Label]:
    """Maps lists such as `["yes", "no", "no"]` to their bits. In `["yes"]`, the word is a class."""
    lists = [label for label in distinct if label and isinstance(label, tuple)]
    bits = _bits_of({name.lower() for names in lists for name in names})
    if not bits or any(len(names) < 2 for names in lists):
        return {}
    return {names: tuple(bits.get(name.lower(), "") for name in names) for names in lists}
