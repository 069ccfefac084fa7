"""Stores a split's rows as the user gave them, with files and lines, in the records' order."""

import io
import os

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.kinds.label_names import Label, Span
from tlm_jax.read.tasks.reading import Task
from tlm_jax.read.tasks.row_facts import RowFacts
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store import csv_rows, notes


def file_name(task: str, split: str) -> str:
    return f"tasks/{task}/{split}.parquet"


def facts_file(task: str, split: str) -> str:
    """It has the rows' groups, dates or weights, and is there only if they have any."""
    return f"tasks/{task}/{split}.npz"


def of(task: Task, split: str) -> pa.Table | None:
    """Returns the split's rows as a table, or None if the task came from no file.

    Each file is named by its path from the folder that holds them all.
    """
    if not task.places:
        return None
    paths = list({place.file for places in task.places.values() for place in places})
    folder_length = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071  it may be a URL
    names = {path: os.fsencode(path[folder_length:]).decode(errors="replace") for path in paths}
    examples = task.splits[split]
    places = task.places[split]
    columns = {
        "file": pa.array([names[place.file] for place in places]),
        "line": pa.array([place.line for place in places]),
        "text": pa.array([example.text for example in examples], pa.large_string()),
    }
    if task.scheme.paired:
        columns["text_pair"] = pa.array([example.pair for example in examples], pa.large_string())
    columns["label"] = pa.array([csv_rows.as_text(example.label) for example in examples])
    return pa.table(columns)


def write(records: str, task: Task) -> None:
    for split, facts in task.facts.items():
        np.savez(arrays := io.BytesIO(), allow_pickle=False, **facts)
        notes.write_bytes(f"{records}/{facts_file(task.name, split)}", arrays.getvalue())
    for split in task.splits:
        if (table := of(task, split)) is not None:
            with notes.writing(f"{records}/{file_name(task.name, split)}") as file:
                pq.write_table(table, file, compression="zstd")


def facts_from_bytes(data: bytes) -> RowFacts:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


def from_bytes(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def spans(table: pa.Table) -> list[Label]:
    """Returns the labels of a task of entities, or nothing if its rows have none."""
    cells = filter(None, table["label"].to_pylist())
    return [tuple(Span(**span) for span in orjson.loads(cell)) for cell in cells]


def texts(table: pa.Table) -> list[TextOrPair]:
    first = table["text"].to_pylist()
    if "text_pair" not in table.column_names:
        return first
    return list(zip(first, table["text_pair"].to_pylist(), strict=True))
