"""Tables of cells, from delimited text or a spreadsheet: the header, then the rows below it."""

import collections
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tlm_jax.data import columns, files
from tlm_jax.data.columns import ColumnError, Columns
from tlm_jax.data.files import UnreadableFileError
from tlm_jax.progress import log

Grid = Iterator[tuple[int, Sequence[Any]]]  # each row's first line, and its cells

HEAD_ROWS = 50  # the header is looked for among these
_DELIMITERS = "\t;,|"  # rarer in prose first, which settles ties
_QUOTING_SAMPLE_CHARS = 64 << 20


class Header(NamedTuple):
    names: list[str]
    chosen: dict[str, int]
    rows_above_data: int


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


def _numbered_header(grid: Sequence[Sequence[Any]], wanted: Columns, path: str) -> Header:
    names = [f"column {i}" for i in range(max(map(len, grid)))]
    chosen = columns.choose(names, wanted, path)
    # The usual width, so that a row with an unquoted delimiter stands out.
    widths = collections.Counter(len(cells) for cells in grid if len(cells) > max(chosen.values()))
    names = names[: max(sorted(widths), key=widths.__getitem__)]
    first = next(i for i, cells in enumerate(grid) if _filled_width(cells))
    below_titles = next((i for i, cells in enumerate(grid) if _filled_count(cells) > 1), first)
    for i in (below_titles, first):
        cells = list(grid[i])
        text = cells[chosen["text"]] if chosen["text"] < len(cells) else ""
        if columns.is_usual_name(text) or cells == list(map(str, range(len(cells)))):
            return Header(names, chosen, i + 1)
    return Header(names, chosen, first)


def _may_be_data(header: Header, grid: Sequence[Sequence[Any]]) -> bool:
    """Whether a lone name such as `question` may be a class, in a table with other names."""
    place, row = header.chosen["text"], header.rows_above_data - 1
    name = header.names[place]
    if columns.plain(name) == "text" or sum(map(columns.is_usual_name, header.names)) > 1:
        return False
    if row and _filled_count(grid[row - 1]) >= _filled_count(header.names):
        return True
    others = (cells for cells in map(_names, grid) if cells != header.names)
    return any(cells[place : place + 1] == [name] for cells in others)


def find_header(head: Sequence[tuple[int, Sequence[Any]]], wanted: Columns, path: str) -> Header:
    """The row that names the most columns. With column numbers, there need be none."""
    grid = [cells for _, cells in head]
    rows = [(i, line, cells) for i, (line, cells) in enumerate(head) if _filled_width(cells)]
    if not rows:
        raise UnreadableFileError(f"{path} is empty.")
    if wanted.numbered:
        return _numbered_header(grid, wanted, path)
    headers, failures = [], []
    for i, line, cells in rows:
        names, where = _names(cells), f"{path}, line {line}"
        try:
            header = Header(names, columns.choose(names, wanted, where), i + 1)
            if not wanted.text and len(header.chosen) == 1 and _may_be_data(header, grid):
                raise ColumnError(
                    f"{where}: {names[header.chosen['text']]!r} could be a column's name, or data. "
                    f"Name the text column with {wanted.flag('text')}. With no header, give its "
                    "number, from 0."
                )
            headers.append(header)
        except ColumnError as error:
            failures.append(((any(map(columns.is_usual_name, names)), len(names) > 1), error))
    if not headers:
        raise max(failures, key=lambda failure: failure[0])[1]
    return max(headers, key=lambda header: len(header.chosen))


def is_rectangle(head: Sequence[tuple[int, Sequence[Any]]], header: Header) -> bool:
    """Whether every row is as long as the header, as in a spreadsheet's export."""
    rows = head[header.rows_above_data :]
    return all(len(cells) == len(header.names) for _, cells in rows if _filled_width(cells))


def below_header(grid: Grid, header: Header, path: str, most_cells: float = 0) -> Grid:
    """The rows of data, without empty rows and repeats of the header.

    In a row of up to `most_cells`, what lies beyond the named columns is somebody's note.
    """
    width, text, warned = _filled_width(header.names), header.chosen["text"], False
    for line, cells in itertools.islice(grid, header.rows_above_data, None):
        filled = _filled_width(cells)
        if filled > width and len(cells) > most_cells:
            raise UnreadableFileError(
                f"{path}, line {line}: {filled} cells, but the table has {width} columns. A text "
                "that holds the delimiter must be in double quotes."
            )
        if filled > width and not warned:
            log.warning("%s, line %d: cells beyond the table's columns are ignored.", path, line)
            warned = True
        if not filled and not (width == 1 and list(cells) == [""]):
            continue
        repeated = filled == width > 1 and str(cells[text]).strip() == header.names[text]
        if not (repeated and _names(cells[:width]) == header.names[:width]):
            yield line, cells


def _reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", **options)


def find_delimiter(head: Sequence[str], wanted: Columns, path: str) -> str:
    """The delimiter under which the header fits best, and the rows are most alike."""

    def merit(delimiter: str) -> tuple[int, bool, float]:
        try:
            rows = list(enumerate(_reader(head, delimiter), 1))
        except csv.Error:
            return -1, False, 0.0
        named = any(len(cells) > 1 and any(map(columns.is_usual_name, cells)) for _, cells in rows)
        try:
            header = find_header(rows[:HEAD_ROWS], wanted, path)
        except ColumnError:
            return 0, named, float(len(rows[0][1]))
        widths = [len(cells) for _, cells in rows[header.rows_above_data :] if cells]
        alike = widths.count(len(header.names)) / max(1, len(widths))
        return len(header.chosen), len(header.names) > 1 and alike > 0.5, round(alike, 1)

    return max(_DELIMITERS, key=merit)


def has_bare_quotes(lines: Iterable[str]) -> bool:
    """Whether the quotes in a tab-separated file are just characters, as they are in GLUE's."""
    raw: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            raw.append(line.rstrip("\n"))
            yield line

    literal, escaped, chars, width = False, False, 0, 0
    try:
        for cells in _reader(recorded(), "\t", strict=True):
            split = [line.split("\t") for line in raw]
            width = max(width, len(cells))
            rows = len(split) > 1 and all(len(cut) == width > 1 and all(cut) for cut in split)
            if rows and not escaped and '""' not in "".join(raw):
                return True  # a stray quote swallowed whole rows
            if len(split) == 1 and len(cells) < width == len(split[0]):
                return True  # or a cell
            for cell in cells:
                if any(character in cell for character in '"\t\n'):
                    literal |= cell in split[0]
                    escaped |= cell not in split[0]
            chars += sum(map(len, raw))
            raw.clear()
            if chars > _QUOTING_SAMPLE_CHARS:
                break
    except csv.Error:
        return True
    return literal and not escaped


def parse(lines: Iterable[str], delimiter: str, bare_quotes: bool, path: str) -> Grid:
    quoting = csv.QUOTE_NONE if bare_quotes else csv.QUOTE_MINIMAL
    reader, line = _reader(lines, delimiter, strict=True, quoting=quoting), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise files.row_too_long(path, line) from error
        raise UnreadableFileError(
            f"{path}, line {line}: a cell that starts with a double quote does not end with one. "
            "Put the whole cell in quotes, and double those inside it."
        ) from error
