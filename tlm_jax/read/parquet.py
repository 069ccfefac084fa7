"""Reads Parquet files, with the class names that the library `datasets` stores in them."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.read import advice, columns, files, nested
from tlm_jax.read.columns import Cells, Columns
from tlm_jax.read.files import UnreadableFileError


@contextlib.contextmanager
def _parquet_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UnreadableFileError(f"{path} is truncated or is not Parquet: {error}") from error


def _class_names(schema: pa.Schema, column: str) -> tuple[str, ...]:
    """Returns the names of a column that is a ClassLabel or a list of them, or else nothing."""
    try:
        feature = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        for step in (column,) if column in feature else nested.steps(column):
            feature = feature[step]
            if isinstance(feature, list):
                feature = feature[0]
            feature = feature.get("feature", feature)
        return tuple(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else ()
    except (AttributeError, LookupError, TypeError, ValueError):  # it has none
        return ()


def _parquet_rows(table: pq.ParquetFile, names: Sequence[str], path: str) -> Iterator[Any]:
    """Yields each row's cells for `names`, which are columns or dotted paths into columns."""
    own = set(table.schema_arrow.names)
    tops = [name if name in own else nested.steps(name)[0] for name in names]
    with _parquet_errors(path):
        for batch in table.iter_batches(256, columns=list(dict.fromkeys(tops)), use_threads=False):
            cells = []
            for name, top in zip(names, tops, strict=True):
                values = batch[top].to_pylist()
                cells.append(
                    values if name == top else [nested.get({top: v}, name) for v in values]
                )
            yield from zip(*cells, strict=True)


def _leads_somewhere(kind: pa.DataType, name: str) -> bool:
    for step in nested.steps(name):
        while hasattr(kind, "value_type") and not step.isdecimal():  # a list
            kind = kind.value_type
        if pa.types.is_struct(kind) and kind.get_field_index(step) >= 0:
            kind = kind.field(step).type
        elif hasattr(kind, "value_type"):
            kind = kind.value_type
        else:
            return False
    return bool(nested.steps(name))


def _is_cheap(kind: pa.DataType) -> bool:
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return is_text or pa.types.is_primitive(kind) or pa.types.is_dictionary(kind)


def read(file: IO[bytes], wanted: Columns, path: str) -> Cells:
    def sample() -> list[list[Any]]:
        """Reads the first rows, but only their numbers and texts, as the rest may be images."""
        cheap = [field.name for field in schema if _is_cheap(field.type)]
        with _parquet_errors(path):
            batch = next(table.iter_batches(columns.HEAD_ROWS, columns=cheap), None)
        return [[row.get(name) for name in names] for row in (batch.to_pylist() if batch else ())]

    with _parquet_errors(path):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
    unpacked = sum(table.metadata.row_group(i).total_byte_size for i in range(table.num_row_groups))
    files.check_expansion(path, file.seek(0, os.SEEK_END), unpacked)
    schema = table.schema_arrow
    own = set(schema.names)
    row = pa.struct(schema)
    paths = [name for name in wanted.named if name not in own and _leads_somewhere(row, name)]
    names = [*schema.names, *paths]
    chosen = advice.choose_names(names, sample, wanted, path)
    rows = enumerate(_parquet_rows(table, columns.in_row_order(chosen), path), 1)
    labels = chosen.get("label", ())
    return Cells(chosen, rows, _class_names(schema, labels[0]) if len(labels) == 1 else ())
