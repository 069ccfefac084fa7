"""Keeps users' text as text in the files that we write for other programs to show."""

import html
import re

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# An underscore within a word does nothing, and a colon only where it starts a link.
_MARKDOWN = re.compile(r"[\\`*{}\[\]#|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|^[+-]")


def csv_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    is_formula = text.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def markdown(text: str) -> str:
    """On one line, and so that Markdown shows it and does not obey it."""
    return _MARKDOWN.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
