"""Writes CSV for people to open in a spreadsheet, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import orjson

from tlm_jax.store import escaping


def as_text(value: Any) -> str:
    """Returns a cell's text. A list, an object or a truth value is written as JSON."""
    if isinstance(value, list | tuple | dict | bool):
        return orjson.dumps(value).decode()
    return "" if value is None else str(value)


def line(cells: Iterable[Any]) -> bytes:
    text = io.StringIO()
    escaped = (cell if type(cell) is float else escaping.csv_cell(as_text(cell)) for cell in cells)
    # A cell is quoted if it has a character of the line's ending, so that must have both.
    csv.writer(text, lineterminator="\r\n").writerow(escaped)
    return text.getvalue()[:-2].encode() + b"\n"
