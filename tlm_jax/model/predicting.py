"""Streams files through a model, into a file of predictions or of vectors."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.errors import TlmError
from tlm_jax.model.input_files import InputFiles
from tlm_jax.model.model import Model
from tlm_jax.model.runs.predictions import Prediction
from tlm_jax.read import files, input_paths, sources
from tlm_jax.read.files import File
from tlm_jax.store import csv_rows, escaping, privacy, progress, replacing, storage
from tlm_jax.store.progress import log

_OUR_COLUMNS = re.compile(r"label|probabilities(\..*)?|top_\d+(_probability)?")
_VECTOR_COLUMN = "embedding"


def _csv_lines(
    rows: Iterable[Prediction],
    labels: Sequence[str],
    kept: Sequence[str] = (),
    top_k: int | None = None,
) -> Iterator[bytes]:
    """With `top_k`, a pair of columns for each rank replaces the column for each class."""
    if top_k:
        ranks = range(1, min(top_k, len(labels)) + 1)
        names = [f"top_{rank}{ending}" for rank in ranks for ending in ("", "_probability")]
    else:
        names = [f"probabilities.{name}" for name in labels]
    yield csv_rows.line([*kept, "label", *names])
    for row in rows:
        by_class = row["probabilities"]
        if not by_class:
            cells = [None] * len(names)
        elif top_k:
            cells = list(itertools.chain.from_iterable(by_class.items()))
        else:
            cells = [by_class[name] for name in labels]
        yield csv_rows.line([*(row[name] for name in kept), row["label"], *cells])


def find_inputs(
    source: str, out: str, overwrite: bool, endings: tuple[str, ...] = (".jsonl", ".csv")
) -> list[File]:
    """Checks the paths, before a model is loaded."""
    found = [File(files.STDIN, "standard input")] if source == files.STDIN else sources.find(source)
    if source == files.STDIN:
        privacy.reads("/dev/stdin")
    if out == files.STDIN and ".jsonl" in endings:
        return found
    if not out.lower().endswith(endings):
        raise TlmError(f"--out must end in {' or '.join(endings)}, unlike {out}.")
    if storage.resolve(out) in [file.path for file in found]:
        raise TlmError("--out must differ from --input.")
    if storage.exists(storage.resolve(out)) and not overwrite:
        raise TlmError(f"{out} exists. Pass --overwrite to replace it.")
    return found


def check_spares(found: Sequence[File], models: Sequence[str], out: str) -> None:
    """Refuses an `out` that is an input or a file of the model, by whatever link."""
    if out != files.STDIN:
        inputs = [*(file.path for file in found), *input_paths.of_models(models)]
        replacing.check_spares(inputs, [storage.resolve(out)])


def _open_output(out: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    if out == files.STDIN:
        return contextlib.nullcontext(sys.stdout.buffer)
    return storage.writing(storage.resolve(out))


def write_predictions(
    model: Model,
    inputs: InputFiles,
    out: str,
    top_k: int | None = None,
    min_confidence: float | None = None,
) -> None:
    """Writes one row for each row of the files, in order. An `out` of `-` is standard output."""
    answers = model.stream(inputs.texts("no label"), top_k=top_k, min_confidence=min_confidence)
    kept = inputs.kept_names(lambda name: bool(_OUR_COLUMNS.fullmatch(name)))

    def rows() -> Iterator[Prediction]:
        count = 0
        unsure = 0
        with progress.bar("predict", None, "row") as bar:
            for row in answers:
                bar.update()
                count += 1
                unsure += row["label"] is None and bool(row["probabilities"])
                yield dict(zip(kept, inputs.next_kept(), strict=True)) | row
        if min_confidence:
            log.info(f"{unsure:,} of {count:,} rows are below --min_confidence, and get no label.")

    lines: Iterable[bytes] = (escaping.json(orjson.dumps(row)) + b"\n" for row in rows())
    if out.lower().endswith(".csv"):
        lines = _csv_lines(rows(), model.labels, kept, top_k)
    with _open_output(out) as file:
        file.writelines(lines)
        file.flush()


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
    kept = [(name, pa.string()) for name in inputs.kept_names(lambda name: name == _VECTOR_COLUMN)]
    schema = pa.schema([*kept, (_VECTOR_COLUMN, pa.list_(pa.float32(), width))])
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            rows = [inputs.next_kept() for _ in chunk]
            columns = [
                [None if cell is None else csv_rows.as_text(cell) for cell in cells]
                for cells in zip(*rows, strict=True)
            ]
            vectors = pa.FixedSizeListArray.from_arrays(chunk.ravel(), width)
            writer.write_table(pa.table([*columns, vectors], schema=schema))


def write_vectors(model: Model, inputs: InputFiles, out: str) -> None:
    """Writes one vector for each row of the files, in order."""

    def chunks() -> Iterator[np.ndarray]:
        with progress.bar("embed", None, "row") as bar:
            for chunk in model.vectors(inputs.texts("a vector of zeros")):
                bar.update(len(chunk))
                yield chunk

    with storage.writing(storage.resolve(out)) as file:
        if out.lower().endswith(".npy"):
            _write_array(file, chunks(), model.width)
        else:
            _write_table(file, chunks(), model.width, inputs)
