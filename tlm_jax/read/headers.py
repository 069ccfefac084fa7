"""Finds the header among rows of cells, from delimited text or a spreadsheet."""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from tlm_jax.read import advice, columns
from tlm_jax.read.columns import Cells, Chosen, ColumnError, Columns, NumberedRows
from tlm_jax.read.files import UnreadableFileError
from tlm_jax.store.progress import log

# What pandas, R, Spark and Excel call columns that have no names, and a column of row numbers.
_DEFAULT_NAME = re.compile(r"(|V|X|_c|col(?:umn)?[ _]?)(\d+)", re.IGNORECASE)
_INDEX_NAMES = ("", "index", "Unnamed: 0")
# Qualtrics and SurveyMonkey put these in the last of their rows of headings.
_SURVEY_HEADING = re.compile(r"\{[\"']ImportId[\"']:|Open-Ended Response$")


class Header(NamedTuple):
    names: list[str]
    chosen: Chosen
    rows_above_data: int

    @property
    def text(self) -> int:
        """Gives the position of the first text column."""
        return self.chosen["text"][0]


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _filled_width(cells: Sequence[Any]) -> int:
    width = len(cells)
    while width and _is_blank(cells[width - 1]):
        width -= 1
    return width


def _filled_count(cells: Sequence[Any]) -> int:
    return sum(not _is_blank(cell) for cell in cells)


def _names(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _has_default_names(cells: Sequence[Any]) -> bool:
    """Returns whether the row only counts its columns, as `,0,1` and `V1,V2` do."""
    names = itertools.dropwhile(_INDEX_NAMES.__contains__, _names(cells[: _filled_width(cells)]))
    matches = [_DEFAULT_NAME.fullmatch(name) for name in names]
    numbers = [int(match[2]) for match in matches if match]
    counts = (list(range(start, start + len(matches))) for start in (0, 1))
    return bool(numbers) and numbers in counts


def _has_sure_name(rows: Sequence[Sequence[Any]], wanted: Columns) -> bool:
    """Returns whether a column has `text`, `label` or a name from training in its top row only."""
    sure = {"text", "label", "labels", *map(columns.plain, wanted.trained_on("text").split(","))}
    return any(
        all(_names(cells[place : place + 1]) != [name] for cells in rows[1:])
        for place, name in enumerate(_names(rows[0]))
        if columns.plain(name) in sure - {""}
    )


def _numbered_header(rows: Sequence[Sequence[Any]], wanted: Columns, path: str) -> Header:
    names = [f"column {i}" for i in range(max(map(len, rows)))]
    chosen = columns.choose(names, wanted, path)
    # The usual width, so that a row with an unquoted delimiter stands out.
    last = max(columns.in_row_order(chosen))
    widths = [len(cells) for cells in rows if len(cells) > last]
    names = names[: min(statistics.multimode(widths))]
    first = next(i for i, cells in enumerate(rows) if _filled_width(cells))
    below_titles = next((i for i, cells in enumerate(rows) if _filled_count(cells) > 1), first)
    for i in (below_titles, first):
        cells = rows[i]
        texts = [cells[place] for place in chosen["text"] if place < len(cells)]
        if _has_default_names(cells):
            if _names(texts) and _names(texts)[0] in _INDEX_NAMES:
                raise ColumnError(
                    f"{path}: column {chosen['text'][0]} holds the rows' numbers. Columns are "
                    f"given by their place from 0, and not by the header, so add 1 to each number "
                    f"of {wanted.flag('text')} and the like."
                )
            return Header(names, chosen, i + 1)
        if any(map(columns.is_usual_name, texts)) or _has_sure_name(rows[i:], wanted):
            return Header(names, chosen, i + 1)
    return Header(names, chosen, first)


def _may_be_data(header: Header, rows: Sequence[Sequence[Any]]) -> bool:
    """Returns whether a lone name such as `question` may be a class, and so no header."""
    place = header.text
    row = header.rows_above_data - 1
    name = header.names[place]
    if columns.plain(name) == "text" or sum(map(columns.is_usual_name, header.names)) > 1:
        return False
    if row and _filled_count(rows[row - 1]) >= _filled_count(header.names):
        return True
    alike = (cells for cells in rows if _names(cells[place : place + 1]) == [name])
    return any(_names(cells) != header.names for cells in alike)


def find_header(head: Sequence[tuple[int, Sequence[Any]]], wanted: Columns, path: str) -> Header:
    """Returns the first row that names two columns, or else one. Numbered columns need none."""
    rows = [cells for _, cells in head]
    if not any(map(_filled_width, rows)):
        raise UnreadableFileError(f"{path} is empty.")
    if wanted.numbered:
        return _numbered_header(rows, wanted, path)
    enough = 1 if wanted.section == "corpus" and wanted.labels == "ignored" else 2
    headers = []
    errors: dict[tuple[bool, bool], ColumnError] = {}  # by how much the row is like a header
    for i, (line, cells) in enumerate(head):
        if not _filled_width(cells):
            continue
        names = _names(cells)
        where = f"{path}, line {line}"
        try:
            header = Header(names, columns.choose(names, wanted, where), i + 1)
            if not wanted.text and len(header.chosen) == 1 and _may_be_data(header, rows):
                raise ColumnError(
                    f"{where}: {names[header.text]!r} could be a column's name, or data. "
                    f"Name the text column with {wanted.flag('text')}. With no header, give its "
                    "number, from 0."
                )
            if len(header.chosen) >= enough:  # no title names as many
                return header
            headers.append(header)
        except ColumnError as error:
            likeness = (any(map(columns.is_usual_name, names)), len(names) > 1)
            errors.setdefault(likeness, error)
    if not headers:
        raise errors[max(errors)]
    return headers[0]


def _extra_headings(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
    """Counts the rows below the header in which a survey's export words or codes its questions."""
    count = 0
    for i, cells in enumerate(map(_names, rows[:3]), 1):
        # As in `Start Date` below `StartDate`.
        respelt = sum(
            cell != name and columns.plain(cell) == columns.plain(name) != ""
            for cell, name in zip(cells[:20], names, strict=False)
        )
        if (i == 1 and respelt > 1) or any(map(_SURVEY_HEADING.match, cells)):
            count = i
    return count


def _advised_header(
    head: Sequence[tuple[int, Sequence[Any]]], wanted: Columns, path: str
) -> Header:
    rows = [cells for _, cells in head]
    try:
        header = find_header(head, wanted, path)
    except ColumnError as error:
        start = next((i + 1 for i, cells in enumerate(rows) if _names(cells) == error.names), 0)
        raise advice.extended(error, lambda: rows[start:], wanted) from None
    above = header.rows_above_data + _extra_headings(header.names, rows[header.rows_above_data :])
    chosen = advice.confirmed(header.names, header.chosen, lambda: rows[above:], wanted, path)
    return Header(header.names, chosen, above)


def below_header(rows: NumberedRows, wanted: Columns, path: str, *, delimited: bool) -> Cells:
    """Returns the rows of data, without titles, empty rows and repeats of the header.

    Where the rows are to get predictions, the last two stay as rows with no text, so that the
    predictions line up with the file.
    """
    head = list(itertools.islice(rows, columns.HEAD_ROWS))
    header = _advised_header(head, wanted, path)
    head = head[header.rows_above_data :]
    width = _filled_width(header.names)
    text = header.text
    places = columns.in_row_order(header.chosen)
    # A spreadsheet pads every row of its export, so a cell in that padding is somebody's note.
    padded = all(len(cells) == len(header.names) for _, cells in head if _filled_width(cells))
    keeps_all = wanted.section == "task" and "label" not in header.chosen

    def data() -> NumberedRows:
        warned = False
        waiting = range(0)  # lines that are rows only if another row follows them
        for line, cells in itertools.chain(head, rows):
            filled = _filled_width(cells)
            if filled > width and delimited and (not padded or len(cells) > len(header.names)):
                raise UnreadableFileError(
                    f"{path}, line {line}: {filled} cells, but the table has {width} columns. A "
                    "text that holds the delimiter must be in double quotes."
                )
            if filled > width and not warned:
                log.warning(
                    "%s, line %d: cells beyond the table's columns are ignored.", path, line
                )
                warned = True
            if not filled and (not cells or not delimited):
                if keeps_all and (width == 1 or not delimited):
                    waiting = range(waiting.start if waiting else line, line + 1)
                continue
            yield from ((blank, [None] * len(places)) for blank in waiting)
            waiting = range(0)
            may_repeat = filled == width > 1 and str(cells[text]).strip() == header.names[text]
            if filled and not (may_repeat and _names(cells[:width]) == header.names[:width]):
                yield line, [cells[i] if i < len(cells) else None for i in places]
            elif keeps_all:
                yield line, [None] * len(places)

    return Cells(columns.names_of(header.names, header.chosen), data())
