"""Reads an Excel workbook as a person sees it: the sheet that is open, with its merged cells."""

import contextlib
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from tlm_jax.read import files, headers
from tlm_jax.read.columns import Cells, ColumnError, Columns, NumberedRows
from tlm_jax.read.files import UnreadableFileError
from tlm_jax.store.progress import log

_UNCALCULATED = object()  # stands in a row for a formula that has no stored value
_HELD_OUT = re.compile("test|dev|val", re.IGNORECASE)  # in the name of a sheet


class _Layout(NamedTuple):
    """Holds what openpyxl omits from a streamed sheet. Rows count from 1, and columns from 0."""

    merged: dict[int, dict[int, int]]  # the last row of each merged cell, by first row and column
    uncalculated: dict[int, list[int]]  # the columns of such formulas, by row


@contextlib.contextmanager
def _workbook_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UnreadableFileError(f"{path} is damaged or is not a workbook: {error}.") from error


def _layout(sheet: Any, is_stale: bool) -> _Layout:
    """Finds the merged and the uncalculated cells. A stale workbook asks to be calculated."""
    from openpyxl.utils import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    merged: dict[int, dict[int, int]] = {}
    empty: dict[int, list[int]] = {}
    formulas: dict[int, list[int]] = {}
    has_results = False
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and element.get("r") and element.find("{*}f") is not None:
                row, column = coordinate_to_tuple(element.get("r"))
                value = element.findtext("{*}v")
                formulas.setdefault(row, []).append(column - 1)
                has_results |= value not in (None, "", "0")
                if value is None or (not value and element.get("t") != "str"):
                    empty.setdefault(row, []).append(column - 1)
            elif tag == "mergeCell":
                column, first, _, last = range_boundaries(element.get("ref", ""))
                if column and first and last:
                    merged.setdefault(first, {})[column - 1] = last
            elif tag == "row":
                element.clear()
    # XlsxWriter, and so pandas, stores 0 for every formula.
    return _Layout(merged, formulas if is_stale and not has_results else empty)


def _unescaped(cell: Any) -> Any:
    """Restores the line ends that Excel stores as `_x000D_`, and that openpyxl leaves so."""
    return re.sub("_x000D_\n?", "\n", cell) if isinstance(cell, str) else cell


def _rows(sheet: Any, is_stale: bool, path: str) -> NumberedRows:
    """Yields the sheet's rows. A merged cell gives its value to each row that it spans."""
    with _workbook_errors(path):
        layout = _layout(sheet, is_stale)
        spanning: dict[int, tuple[int, Any]] = {}  # the last row and the value, by column
        for line, values in enumerate(sheet.values, 1):
            cells = [_unescaped(cell) for cell in values]
            for column in layout.uncalculated.get(line, ()):
                cells[column : column + 1] = [_UNCALCULATED]
            spanning = {column: span for column, span in spanning.items() if span[0] >= line}
            for column, last in layout.merged.get(line, {}).items():
                if column < len(cells):
                    spanning[column] = (last, cells[column])
            for column, (_, value) in spanning.items():
                cells += [None] * (column + 1 - len(cells))
                cells[column] = value
            yield line, cells


def _calculated(rows: NumberedRows, path: str) -> NumberedRows:
    """Refuses formulas with no value, but only in the columns that are read."""
    for line, cells in rows:
        if _UNCALCULATED in cells:
            count = cells.count(_UNCALCULATED) + sum(row.count(_UNCALCULATED) for _, row in rows)
            raise UnreadableFileError(
                f"{path}, line {line}: {count:,} cells are formulas with no stored value, as the "
                "workbook was never calculated. Recalculate it in a spreadsheet, and save it."
            )
        yield line, cells


def _open(file: IO[bytes], path: str) -> tuple[Any, bool]:
    """Returns the workbook, and whether it asks to be calculated when it is opened."""
    import openpyxl  # slow to import, and rarely needed

    archive = zipfile.ZipFile(file)
    if "[Content_Types].xml" not in archive.namelist():
        raise UnreadableFileError(
            f"{path} is a zip archive, and not an xlsx workbook. Unpack it, or if it is a "
            "spreadsheet, save it as xlsx or CSV."
        )
    unpacked = sum(member.file_size for member in archive.infolist())
    files.check_expansion(path, file.seek(0, os.SEEK_END), unpacked)
    with warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state them wrongly
    parts = (name for name in archive.namelist() if name.endswith("/workbook.xml"))
    return book, any(b'fullCalcOnLoad="1"' in archive.read(name) for name in parts)


def _has_cells(sheet: Any, count: int) -> bool:
    """Returns whether some row has at least `count` filled cells."""
    return any(len(row) - row.count(None) >= count for row in sheet.values)


def _listed(sheets: list[Any]) -> str:
    return ", ".join(repr(sheet.title) for sheet in sheets)


def _candidates(book: Any, wanted: Columns, path: str) -> list[Any]:
    """Returns the sheet that was named, or else the visible ones with rows, the active first."""
    if wanted.sheet:
        name = wanted.sheet.strip().casefold()
        named = [sheet for sheet in book.worksheets if sheet.title.strip().casefold() == name]
        if not named:
            raise ColumnError(
                f"{path} has no sheet {wanted.sheet!r}. Its sheets are {_listed(book.worksheets)}."
            )
        return named[:1]
    sheets = [s for s in book.worksheets if s.sheet_state == "visible" and _has_cells(s, 1)]
    if not sheets:
        raise UnreadableFileError(f"{path} is empty.")
    return sorted(sheets, key=lambda sheet: sheet is not book.active)


def read(file: IO[bytes], wanted: Columns, path: str) -> Cells:
    with _workbook_errors(path):
        book, is_stale = _open(file, path)
        sheets = _candidates(book, wanted, path)
        sheet = sheets[0]
        if wanted.labels == "required" and not _has_cells(sheet, 2):
            # A task has two columns at least, so this sheet is only a cover.
            tables = [other for other in sheets if _has_cells(other, 2)]
            sheet = tables[0] if len(tables) == 1 else sheet
    flag = f"--sheet ({wanted.section}.sheet in a config)"
    has_train = any("train" in other.title.lower() for other in sheets if other is not sheet)
    if wanted.labels == "required" and has_train and _HELD_OUT.search(sheet.title):
        raise UnreadableFileError(
            f"{path}: of its sheets {_listed(sheets)}, {sheet.title!r} is the active one, but is "
            f"not for training. Name one with {flag}, or save each split as a file in one folder."
        )
    choice = f"Of its sheets {_listed(sheets)}, {sheet.title!r} is read. {flag} names another."
    try:
        cells = headers.below_header(_rows(sheet, is_stale, path), wanted, path, delimited=False)
    except ColumnError as error:
        if len(sheets) > 1:
            raise ColumnError(f"{error} {choice}") from None
        raise
    if len(sheets) > 1:
        log.info("%s: %s", path, choice)
    return cells._replace(rows=_calculated(cells.rows, path))
