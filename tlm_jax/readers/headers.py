"""Finds the header among rows of cells, from delimited text or a spreadsheet."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from tlm_jax.io.progress import log
from tlm_jax.readers import advice, columns
from tlm_jax.readers.columns import Cells, Chosen, ColumnError, Columns, NumberedRows
from tlm_jax.readers.files import UnreadableFileError


class Header(NamedTuple):
    names: list[str]
    chosen: Chosen
    rows_above_data: int

    @property
    def text(self) -> int:
        """The position of the first text column."""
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
        if any(map(columns.is_usual_name, texts)) or cells == list(map(str, range(len(cells)))):
            return Header(names, chosen, i + 1)
    return Header(names, chosen, first)


def _may_be_data(header: Header, rows: Sequence[Sequence[Any]]) -> bool:
    """Whether a lone name such as `question` may be a class, in a table with other names."""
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
    """The first row that names two columns, or else one. With numbers, there need be none."""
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


def _advised_header(
    head: Sequence[tuple[int, Sequence[Any]]], wanted: Columns, path: str
) -> Header:
    rows = [cells for _, cells in head]
    try:
        header = find_header(head, wanted, path)
    except ColumnError as error:
        start = next((i + 1 for i, cells in enumerate(rows) if _names(cells) == error.names), 0)
        raise advice.extended(error, lambda: rows[start:], wanted) from None
    data = rows[header.rows_above_data :]
    advice.tell_unread(header.names, header.chosen, lambda: data, wanted, path)
    return header


def below_header(rows: NumberedRows, wanted: Columns, path: str, *, delimited: bool) -> Cells:
    """The rows of data, without titles, empty rows and repeats of the header."""
    head = list(itertools.islice(rows, columns.HEAD_ROWS))
    header = _advised_header(head, wanted, path)
    head = head[header.rows_above_data :]
    width = _filled_width(header.names)
    text = header.text
    places = columns.in_row_order(header.chosen)
    # A spreadsheet pads every row of its export, so a cell in that padding is somebody's note.
    padded = all(len(cells) == len(header.names) for _, cells in head if _filled_width(cells))

    def data() -> NumberedRows:
        warned = False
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
            if not filled and not (width == 1 and cells == [""]):  # `""` alone is an empty text
                continue
            may_repeat = filled == width > 1 and str(cells[text]).strip() == header.names[text]
            if not (may_repeat and _names(cells[:width]) == header.names[:width]):
                yield line, [cells[i] if i < len(cells) else None for i in places]

    return Cells(columns.names_of(header.names, header.chosen), data())
