"""Streams a file through an encoder, into Parquet or a NumPy array."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.inference.embedding import Embedder
from tlm_jax.inference.input_files import InputFiles
from tlm_jax.io import csv_rows, progress, storage

ENDINGS = (".parquet", ".npy")
_COLUMN = "embedding"


def _write_array(file: IO[bytes], chunks: Iterable[np.ndarray], width: int) -> None:
    def write_header(rows: int) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(file, header)

    write_header(0)  # NumPy leaves room in it for any number of rows
    size = sum(file.write(chunk.astype("<f4").tobytes()) for chunk in chunks)
    file.seek(0)
    write_header(size // (4 * width))


def _write_table(
    file: IO[bytes], chunks: Iterable[np.ndarray], width: int, inputs: InputFiles
) -> None:
    """Kept cells become text, as a later row may be of another type than the first."""
    kept = [(name, pa.string()) for name in inputs.kept_names(lambda name: name == _COLUMN)]
    schema = pa.schema([*kept, (_COLUMN, pa.list_(pa.float32(), width))])
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            rows = [inputs.next_kept() for _ in chunk]
            columns = [
                [None if cell is None else csv_rows.as_text(cell) for cell in cells]
                for cells in zip(*rows, strict=True)
            ]
            vectors = pa.FixedSizeListArray.from_arrays(chunk.ravel(), width)
            writer.write_table(pa.table([*columns, vectors], schema=schema))


def write(model: Embedder, inputs: InputFiles, out: str) -> None:
    """One vector for each row of the files, in order."""

    def chunks() -> Iterator[np.ndarray]:
        with progress.bar("embed", None, "row") as bar:
            for chunk in model.vectors(inputs.texts("a vector of zeros")):
                bar.update(len(chunk))
                yield chunk

    with storage.writing(storage.resolve(out)) as file:
        if out.lower().endswith(".npy"):
            _write_array(file, chunks(), model.network.width)
        else:
            _write_table(file, chunks(), model.network.width, inputs)
