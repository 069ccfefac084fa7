"""Reads a column of dates as people write them, into numbers that are in the order of time."""

import contextlib
import datetime
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.store.progress import excerpt

Where = Callable[[Any], str]  # names the first row that has a cell

_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./ -]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?![\d:])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# A count or a year, a spreadsheet's day, 202403, 20240331, or a Unix time.
_ORDERED = re.compile(
    r"\d{1,4}(\.0)?|\d{5}(\.\d+)?|(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?(\.0)?|\d{9,}(\.\d+)?"
)
_NO_YEAR = datetime.datetime(4, 1, 1)  # a leap year that no file has
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ADVICE = "Save the dates as in 2024-03-31."


def _is_day_first(texts: Sequence[str], where: Where) -> bool:
    """Tells the order of dates such as 3/4/2024 from those that can be read in one way only."""
    matches = {text: found for text in texts if (found := _DAY_AND_MONTH.search(text))}
    fields = {text: tuple(int(found[n]) for n in (1, 3, 4)) for text, found in matches.items()}
    day_first = next((text for text, (first, _, _) in fields.items() if first > 12), None)
    month_first = next((text for text, (_, second, _) in fields.items() if second > 12), None)
    if day_first and month_first:
        raise TlmError(
            f"{where(month_first)}: '{month_first}' has the month first, but '{day_first}' the "
            f"day. {_ADVICE}"
        )
    if day_first and all(last <= 31 for _, _, last in fields.values()):
        firsts, _, lasts = map(set, zip(*fields.values(), strict=True))
        if len(firsts) <= len(lasts):  # years vary less than days
            raise TlmError(f"{where(day_first)}: '{day_first}' may begin with its year. {_ADVICE}")
    either = next((text for text, (a, b, _) in fields.items() if a != b), None)
    if either and not (day_first or month_first):
        raise TlmError(
            f"{where(either)}: '{either}' is ambiguous, as no date shows whether the day or the "
            f"month comes first. {_ADVICE}"
        )
    return day_first is not None


def _parsed(text: str, is_day_first: bool, where: Where) -> datetime.datetime:
    from dateutil import parser

    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # of a time zone's name, which is left out
            day_first = is_day_first and bool(_DAY_AND_MONTH.search(text))
            moment = parser.parse(text, dayfirst=day_first, default=_NO_YEAR)
    except (ValueError, OverflowError):
        raise TlmError(f"{where(text)}: '{excerpt(text)}' is no date. {_ADVICE}") from None
    if moment.year == _NO_YEAR.year:
        raise TlmError(f"{where(text)}: the date '{excerpt(text)}' has no year. {_ADVICE}")
    return moment


def _of_numbers(texts: Sequence[str], where: Where) -> Mapping[str, float]:
    if odd := next((text for text in texts if not _ORDERED.fullmatch(text)), None):
        raise TlmError(f"{where(odd)}: '{odd}' is no date that can be read for sure. {_ADVICE}")
    return {text: float(text) for text in texts}


def as_times(cells: Sequence[str], where: Where) -> np.ndarray:
    """Returns a number for each cell, which is NaN for an empty one. A time with no zone is UTC."""
    texts = [text for text in dict.fromkeys(cells) if text]
    if all(map(_NUMBER.fullmatch, texts)):
        times = _of_numbers(texts, where)
    else:
        is_day_first = _is_day_first(texts, where)
        moments = {text: _parsed(text, is_day_first, where) for text in texts}
        times = {
            text: (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
            for text, moment in moments.items()
        }
    return np.array([times.get(cell, np.nan) for cell in cells])
