"""Rows that are objects: JSON Lines, a JSON array, or any other source of dictionaries."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from tlm_jax.readers import advice, columns, json_values, label_studio, nested
from tlm_jax.readers.columns import Cells, ColumnError, Columns, NumberedRows
from tlm_jax.readers.decoding import TextFile
from tlm_jax.readers.files import UnreadableFileError
from tlm_jax.readers.json_values import NumberedValues

_START = re.compile(r'\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$)')
_PREAMBLE = ("```", "~~~", "//", "/*", "#")


def _as_object(value: Any, path: str, line: int) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict | str):
        raise UnreadableFileError(f"{path}, line {line}: a row must be a JSON object.")
    return value if isinstance(value, dict) else {"text": value}


def _names(head: Sequence[dict[str, Any]], wanted: Columns) -> list[str]:
    """The keys in their first spelling, and the dotted paths that were asked for."""
    spellings: dict[str, str] = {}
    for key in dict.fromkeys(key for row in head for key in row):
        spellings.setdefault(columns.plain(key), key)
    asked = [name for name in wanted.named if nested.leads_somewhere(name, head)]
    return list(dict.fromkeys([*spellings.values(), *asked]))


def _choose(
    head: Sequence[dict[str, Any]], wanted: Columns, path: str
) -> dict[str, tuple[str, ...]]:
    def sample() -> list[list[Any]]:
        return [[row.get(name) for name in names] for row in head[: columns.HEAD_ROWS]]

    names = _names(head, wanted)
    try:
        return advice.choose_names(names, sample, wanted, path)
    except ColumnError as error:
        if deeper := ", ".join(map(repr, itertools.islice(nested.paths(head[0]), 20))):
            raise ColumnError(f"{error} A dotted path is a name too: {deeper}.") from None
        raise


def _found_loosely(row: dict[str, Any], keys: Sequence[str]) -> list[Any]:
    cells = [nested.get(row, key) for key in keys]
    lacking = [i for i, key in enumerate(keys) if cells[i] is None and key not in row]
    if lacking:
        respelt = {columns.plain(key): cell for key, cell in row.items()}
        for i in lacking:
            cells[i] = respelt.get(columns.plain(keys[i]))
    return cells


def from_objects(values: NumberedValues, wanted: Columns, path: str) -> Cells:
    """Columns are chosen among the keys of the first rows, and later rows may spell them anew.

    A task's are chosen among those of all its rows, since a row with no label may lack the key.
    """

    def rows(keys: list[str]) -> NumberedRows:
        for line, value in itertools.chain(head, values):
            try:
                cells = [value[key] for key in keys]
            except (KeyError, TypeError):
                cells = _found_loosely(_as_object(value, path, line), keys)
            yield line, cells

    head_rows = None if wanted.reads_labels else columns.HEAD_ROWS
    head = list(itertools.islice(values, head_rows))
    if not head:
        return Cells({}, iter(()))
    if label_studio.is_export(head[0][1]):
        values, wanted = label_studio.flattened(
            head[0][1], itertools.chain(head, values), wanted, path
        )
        head = list(itertools.islice(values, head_rows))
    chosen = _choose([_as_object(value, path, line) for line, value in head], wanted, path)
    return Cells(chosen, rows(columns.in_row_order(chosen)))


def is_json(file: TextFile) -> bool:
    """Also of JSON below a code fence or a comment, which is then refused for that cause."""
    first = file.peek_first_line()
    if not first.startswith(_PREAMBLE):
        return bool(_START.match(first))
    lines = map(str.strip, itertools.islice(file.peek_lines(), columns.HEAD_ROWS))
    rest = [line for line in lines if line and not line.startswith(_PREAMBLE)]
    # A page of Markdown may open with an example in JSON, but goes on in prose.
    return bool(rest and _START.match(rest[0])) and all(line[0] in '{}[]"' for line in rest)


def read(file: TextFile, wanted: Columns) -> Cells:
    return from_objects(json_values.read(file, wanted), wanted, file.path)
