"""Keeps users' text as text in the files that we write for other programs to show."""

import html
import re

from tlm_jax.store import progress

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# An underscore within a word does nothing, and a colon only where it starts a link.
_MARKDOWN = re.compile(r"[\\`*{}\[\]#|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|^[+-]")
# JSON itself escapes those below the space. These are DEL, C1, and those that break or turn a line.
_CONTROL_IN_JSON = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def json(data: bytes) -> bytes:
    """Returns JSON of the same value, in which every control character is an escape."""
    return _CONTROL_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def csv_cell(text: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    is_formula = text.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def from_csv_cell(cell: str) -> str:
    """Takes away the apostrophe that `csv_cell` has put there."""
    return cell[1:] if csv_cell(cell[1:]) == cell else cell


def markdown(text: str) -> str:
    """Returns the text on one line, escaped so that Markdown shows it as it is."""
    line = progress.printable(" ".join(text.split()))
    return _MARKDOWN.sub(r"\\\g<0>", html.escape(line, quote=False))
