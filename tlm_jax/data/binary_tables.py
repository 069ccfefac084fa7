"""Parquet files and Excel workbooks."""

import contextlib
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax import storage
from tlm_jax.data import columns, files
from tlm_jax.data.columns import Columns
from tlm_jax.data.files import UnreadableFileError
from tlm_jax.data.grids import Grid
from tlm_jax.progress import log

PARQUET_SIGNATURE, ZIP_SIGNATURE = b"PAR1", b"PK\x03\x04"


@contextlib.contextmanager
def seekable(path: str, content: IO[bytes], signature: bytes) -> Iterator[IO[bytes]]:
    """The file itself, or a copy of its content if it is compressed or a pipe."""
    if not files.is_pipe(path):
        with storage.open_read(path) as file:
            if file.read(len(signature)) == signature:
                file.seek(0)
                yield file
                return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content, copy)
        copy.seek(0)
        yield copy


def read_parquet(file: IO[bytes], wanted: Columns, path: str) -> tuple[dict[str, str], Grid]:
    """The name chosen for each role, and rows that hold those columns, in that order."""

    def rows(table: pq.ParquetFile, names: list[str]) -> Grid:
        number = 0
        with _parquet_errors(path):
            for batch in table.iter_batches(256, columns=names, use_threads=False):
                for cells in zip(*(batch.column(name).to_pylist() for name in names), strict=True):
                    number += 1
                    yield number, cells

    with _parquet_errors(path):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
    groups = (table.metadata.row_group(i) for i in range(table.num_row_groups))
    files.check_expansion(path, file.seek(0, 2), sum(group.total_byte_size for group in groups))
    names = table.schema_arrow.names
    chosen = {role: names[i] for role, i in columns.choose(names, wanted, path).items()}
    return chosen, rows(table, list(chosen.values()))


@contextlib.contextmanager
def _parquet_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UnreadableFileError(f"{path} is truncated or is not Parquet: {error}") from error


def _unescaped(cell: Any) -> Any:
    """Excel stores a carriage return as `_x000D_`, and openpyxl leaves it so."""
    return re.sub("_x000D_\n?", "\n", cell) if isinstance(cell, str) else cell


def read_workbook(file: IO[bytes], path: str) -> Grid:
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
        files.check_expansion(path, file.seek(0, 2), unpacked)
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
