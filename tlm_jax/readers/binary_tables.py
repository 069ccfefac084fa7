"""Parquet files and Excel workbooks."""

import contextlib
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.io.progress import log
from tlm_jax.readers import columns, files, headers
from tlm_jax.readers.columns import Cells, Columns, NumberedRows
from tlm_jax.readers.files import UnreadableFileError


@contextlib.contextmanager
def _parquet_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UnreadableFileError(f"{path} is truncated or is not Parquet: {error}") from error


def read_parquet(file: IO[bytes], wanted: Columns, path: str) -> Cells:
    def rows(names: list[str]) -> Iterator[tuple[Any, ...]]:
        with _parquet_errors(path):
            for batch in table.iter_batches(256, columns=names, use_threads=False):
                yield from zip(*(batch[name].to_pylist() for name in names), strict=True)

    with _parquet_errors(path):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
    unpacked = sum(table.metadata.row_group(i).total_byte_size for i in range(table.num_row_groups))
    files.check_expansion(path, file.seek(0, os.SEEK_END), unpacked)
    chosen = columns.choose_names(table.schema_arrow.names, wanted, path)
    return Cells(chosen, enumerate(rows(list(chosen.values())), 1))


def _unescaped(cell: Any) -> Any:
    """Excel stores a carriage return as `_x000D_`, and openpyxl leaves it so."""
    return re.sub("_x000D_\n?", "\n", cell) if isinstance(cell, str) else cell


def _sheet_rows(file: IO[bytes], path: str) -> NumberedRows:
    """The rows of the first visible sheet that has any."""
    import openpyxl  # slow to import, and rarely needed

    try:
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
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state them wrongly
            if any(cell is not None for row in sheet.values for cell in row):
                if len(sheets) > 1:
                    log.info("%s has several sheets. Reading '%s'.", path, sheet.title)
                for line, cells in enumerate(sheet.values, 1):
                    yield line, [_unescaped(cell) for cell in cells]
                return
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UnreadableFileError(f"{path} is damaged or is not a workbook: {error}.") from error


def read_workbook(file: IO[bytes], wanted: Columns, path: str) -> Cells:
    return headers.below_header(_sheet_rows(file, path), wanted, path, delimited=False)
