"""Gives `fit` a table that is in memory, as a Parquet file that is read like any other."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.errors import TlmError
from tlm_jax.read.tasks import splits

_NAME = "table"  # and so that of the task, and of its default workdir


def _column(values: Any) -> pa.Array:
    """A column of pandas may mix numbers and texts, as a sheet's does."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(
            values.astype(str).where(values.notna(), None), pa.string(), from_pandas=True
        )


def _write(table: pa.Table, path: str) -> None:
    """A column that Parquet cannot hold, as of empty objects, becomes text."""
    for number, name in enumerate(table.column_names):
        try:
            pq.write_table(table.select([number]).slice(0, 0), pa.BufferOutputStream())
        except pa.ArrowException:
            cells = pa.array(map(str, table.column(number).to_pylist()), pa.string())
            table = table.set_column(number, name, cells)
    pq.write_table(table, path)


def _as_arrow(table: Any) -> pa.Table:
    """None of these libraries is imported, so each is known by what it can do."""
    if isinstance(table, pa.Table):
        return table
    if hasattr(table, "features") and hasattr(table, "data"):  # a Hugging Face dataset
        rows = table.with_format("arrow")[:]
        return rows.replace_schema_metadata(table.features.arrow_schema.metadata)
    if hasattr(table, "to_arrow"):  # Polars
        return table.to_arrow()
    if hasattr(table, "columns") and hasattr(table, "items"):  # pandas
        return pa.table([_column(values) for _, values in table.items()], list(map(str, table)))
    raise TlmError(
        "task must be a path, a table of pandas or Polars, a Hugging Face dataset, or a dictionary "
        f"of those by split: not a {type(table).__name__}."
    )


@contextlib.contextmanager
def as_path(task: Any) -> Iterator[str]:
    """Yields the path of a task. That of a table lasts only as long as the block."""
    if isinstance(task, str | os.PathLike):
        yield os.fspath(task)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{_NAME}"
        if not isinstance(task, Mapping):
            _write(_as_arrow(task), path := f"{path}.parquet")
        elif not any(splits.named_by(str(name)) == "train" for name in task):
            raise TlmError(
                f"task must be a dictionary with a table under 'train', not of {list(task)[:5]}."
            )
        else:
            os.mkdir(path)
            for name, table in task.items():
                _write(_as_arrow(table), f"{path}/{os.path.basename(name)}.parquet")
        yield path
