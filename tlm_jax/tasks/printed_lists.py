"""Lists that were printed into a cell: by JSON, Python, NumPy, R or a database."""

import ast
import json
import re
import warnings
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"""[\s,]*+({_QUOTED}|[^\s,'"()\[\]{{}}:]++)[\s,]*+""", re.DOTALL)
_CALL = re.compile(r"(?:\w+\.)?(?:array|tensor|list|set|frozenset)\((.*)\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()'\"]*+)\)|np\.(True|False)_")
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?")
_WORDS = {"true": True, "false": False, "none": None, "null": None, "nan": None}
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_NOT_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


class ShortenedError(Exception):
    """NumPy printed `...` in place of some of the items."""


def _literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
        return ast.literal_eval(text)


def _item(word: str) -> Any:
    if word[0] in "'\"":
        return _literal(word) if "\\" in word else word[1:-1]
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if not _NUMBER.fullmatch(word):
        raise ValueError(word)
    return word if word.lstrip("+-").isdecimal() else float(word)


def _flat(inner: str) -> list[Any]:
    """Quoted names and numbers, between commas or only spaces. Python would join `'a' 'b'`."""
    words = []
    at = 0
    while at < len(inner):
        match = _ITEM.match(inner, at)
        if not match:
            raise ValueError(inner)
        words.append(match[1])
        at = match.end()
    if "..." in words[1:-1]:
        raise ShortenedError
    return [_item(word) for word in words]


def _nested(text: str) -> Any:
    value = _literal(text)
    if not isinstance(value, list | tuple | dict):
        raise ValueError(text)
    return list(value) if isinstance(value, tuple) else value


def _unquoted(text: str) -> list[str]:
    """`[billing, login]`. With no comma it may be the name of a class, like `[removed]`."""
    if text[0] == "(" or "," not in text or re.search(r"[][{}:]", text[1:-1]):
        raise ValueError(text)
    return [item.strip().strip("\"'") for item in text[1:-1].split(",")]


def _in_brackets(text: str) -> str:
    """What is inside `array(…)` and the like."""
    if text.startswith("c(") and text.endswith(")"):
        return f"[{text[2:-1]}]"
    if call := _CALL.fullmatch(text):
        return call[1].partition("dtype=")[0].rstrip(", \n") or "[]"
    return text


def parse(text: str) -> list[Any] | dict[Any, Any] | None:
    """The list or dictionary that a stripped cell spells, or None if it spells neither."""
    if not text.endswith(("]", "}", ")")):
        return None
    text = _in_brackets(text)
    if _CLOSING.get(text[0]) != text[-1] or (text[0] == "(" and "," not in text and text != "()"):
        return None
    bare = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2] or "", text)
    for read in (
        lambda: json.loads(text if '"' in text else text.replace("'", '"')),
        lambda: _flat(bare[1:-1].strip()),
        lambda: _nested(bare),
        lambda: _unquoted(text),
    ):
        try:
            return read()
        except _NOT_LITERAL:
            continue
    return None
