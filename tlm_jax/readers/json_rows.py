"""Rows that are objects: JSON Lines, a JSON array, or any other source of dictionaries."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from tlm_jax.readers import columns, files
from tlm_jax.readers.columns import Cells, Columns, NumberedRows
from tlm_jax.readers.decoding import BLOCK_SIZE, TextFile
from tlm_jax.readers.files import UnreadableFileError

NumberedValues = Iterator[tuple[int, Any]]  # each value's first line, and the value

_START = re.compile(r'\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$)')
_VALUE_START = re.compile(r"[^\s,\ufeff]|\Z")
# Python's parser also takes what Python's writer emits: NaN, and half a surrogate pair.
_LENIENT = json.JSONDecoder(strict=False)


def _invalid(path: str, line: int, error: Exception) -> UnreadableFileError:
    if isinstance(error, RecursionError):
        return UnreadableFileError(
            f"{path}, line {line}: JSON nested past the limit, which is at least 500."
        )
    reason = getattr(error, "msg", error)
    return UnreadableFileError(f"{path}, line {line}: truncated or invalid JSON ({reason}).")


def _one_a_line(file: TextFile) -> NumberedValues:
    for number, line in enumerate(file.lines(), 1):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            if line.isspace():
                continue
            try:
                value = _LENIENT.decode(line.strip())
            except (ValueError, RecursionError) as error:
                raise _invalid(file.path, number, error) from None
        yield number, value


def _in_any_layout(file: TextFile) -> NumberedValues:
    """The items of an array, or objects that follow each other, one at a time."""
    buffer = ""
    at = 0
    line = 1
    in_array = False
    while True:
        start = next(_VALUE_START.finditer(buffer, at)).start()
        line += buffer.count("\n", at, start)
        if buffer.startswith("]" if in_array else "[", start):
            in_array = not in_array
            at = start + 1
            continue
        try:
            value, at = _LENIENT.raw_decode(buffer, start)
        except RecursionError as error:
            raise _invalid(file.path, line, error) from None
        except ValueError as error:  # the value may go on in the next blocks
            held = buffer[start:]
            if len(held) >= files.MAX_ROW_CHARS:
                raise files.row_too_long(file.path, line) from None
            growth = min(len(held), files.MAX_ROW_CHARS - len(held))
            buffer = held + "".join(itertools.islice(file.blocks, 1 + growth // BLOCK_SIZE))
            at = 0
            if len(buffer) > len(held):
                continue
            if held:
                raise _invalid(file.path, line, error) from None
            if in_array:
                raise _invalid(file.path, line, ValueError("the array is not closed")) from None
            return
        yield line, value
        line += buffer.count("\n", start, at)


def from_objects(values: NumberedValues, wanted: Columns, path: str) -> Cells:
    """Columns are chosen among the keys of the first rows, and later rows may spell them anew."""

    def as_object(line: int, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict | str):
            raise UnreadableFileError(f"{path}, line {line}: a row must be a JSON object.")
        return value if isinstance(value, dict) else {"text": value}

    def rows(keys: list[str]) -> NumberedRows:
        for line, value in itertools.chain(head, values):
            try:
                cells = [value[key] for key in keys]
            except (KeyError, TypeError):
                loose = {columns.plain(key): cell for key, cell in as_object(line, value).items()}
                cells = [loose.get(columns.plain(key)) for key in keys]
            yield line, cells

    head = list(itertools.islice(values, columns.HEAD_ROWS))
    if not head:
        return Cells({}, iter(()))
    spellings: dict[str, str] = {}
    for line, value in head:
        for key in as_object(line, value):
            spellings.setdefault(columns.plain(key), key)
    chosen = columns.choose_names(list(spellings.values()), wanted, path)
    return Cells(chosen, rows(list(chosen.values())))


def is_json(file: TextFile) -> bool:
    return bool(_START.match(file.peek_first_line()))


def read(file: TextFile, wanted: Columns) -> Cells:
    first = file.peek_first_line()
    spans_lines = first == "{" or first.startswith("[")
    return from_objects(
        _in_any_layout(file) if spans_lines else _one_a_line(file), wanted, file.path
    )
