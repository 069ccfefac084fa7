"""Streams files through a model, into a file of predictions or of vectors."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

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
_ROWS_AT_ONCE = 8192


def _our_columns(model: Model, top_k: int | None, explain: int | None) -> list[pa.Field]:
    """With `top_k`, a pair of columns for each rank replaces the column for each class."""
    name = pa.string()
    number = pa.float64()
    if model.marks_spans:
        offsets = [("start", pa.int64()), ("end", pa.int64())]
        span = pa.struct([*offsets, ("label", name), ("text", name), ("confidence", number)])
        return [pa.field("spans", pa.list_(span))]
    of_classes = pa.list_(name) if model.scheme.takes_lists else name
    columns = [("label", of_classes if model.labels else number)]
    if top_k:
        for rank in range(1, min(top_k, len(model.labels)) + 1):
            columns += [(f"top_{rank}", name), (f"top_{rank}_probability", number)]
    else:
        columns += [(f"probabilities.{label}", number) for label in model.labels]
    if explain:
        columns.append(("explanation", pa.list_(pa.struct([("text", name), ("weight", number)]))))
    return [pa.field(*column) for column in columns]


def _cells(row: Prediction, labels: Sequence[str], top_k: int | None) -> list[Any]:
    """Returns a prediction in the order of `_our_columns`."""
    if "spans" in row:
        return [row["spans"]]
    by_class = row["probabilities"]
    if not by_class:
        cells = [None] * (2 * min(top_k, len(labels)) if top_k else len(labels))
    elif top_k:
        cells = list(itertools.chain.from_iterable(by_class.items()))
    else:
        cells = [by_class[name] for name in labels]
    return [row["label"], *cells, *([row["explanation"]] if "explanation" in row else ())]


def _as_text(cells: Iterable[Any]) -> list[str | None]:
    """Kept cells become text in Parquet, as a later row may be of another type than the first."""
    return [None if cell is None else csv_rows.as_text(cell) for cell in cells]


def _write_parquet(file: IO[bytes], rows: Iterator[list[Any]], schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            writer.write_table(pa.table(list(map(list, zip(*chunk, strict=True))), schema=schema))


def find_inputs(
    source: str,
    out: str,
    overwrite: bool,
    endings: tuple[str, ...] = (".jsonl", ".csv", ".parquet"),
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
    explain: int | None = None,
) -> None:
    """Writes one row for each row of the files, in order. An `out` of `-` is standard output."""
    texts = inputs.texts(f"no {model.scheme.answer_key}")
    answers = model.stream(texts, top_k=top_k, min_confidence=min_confidence, explain=explain)
    columns = _our_columns(model, top_k, explain)
    names = [column.name for column in columns]
    is_ours = (lambda name: False) if model.marks_spans else _OUR_COLUMNS.fullmatch
    kept = inputs.kept_names(lambda name: name in names or bool(is_ours(name)))

    def rows() -> Iterator[tuple[list[Any], Prediction]]:
        count = 0
        unsure = 0
        with progress.bar("predict", None, "row") as bar:
            for row in answers:
                bar.update()
                count += 1
                unsure += bool(row.get("probabilities")) and row["label"] is None
                yield inputs.next_kept(), row
        if min_confidence and not model.marks_spans:
            log.info(f"{unsure:,} of {count:,} rows are below --min_confidence, and get no label.")

    labels = model.labels
    with _open_output(out) as file:
        if out.lower().endswith(".parquet"):
            schema = pa.schema([*((name, pa.string()) for name in kept), *columns])
            table = ([*_as_text(own), *_cells(row, labels, top_k)] for own, row in rows())
            _write_parquet(file, table, schema)
        elif out.lower().endswith(".csv"):
            file.write(csv_rows.line([*kept, *names]))
            file.writelines(csv_rows.line(own + _cells(row, labels, top_k)) for own, row in rows())
        else:
            objects = (dict(zip(kept, own, strict=True)) | row for own, row in rows())
            file.writelines(escaping.json(orjson.dumps(each)) + b"\n" for each in objects)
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
    kept = [(name, pa.string()) for name in inputs.kept_names(lambda name: name == _VECTOR_COLUMN)]
    schema = pa.schema([*kept, (_VECTOR_COLUMN, pa.list_(pa.float32(), width))])
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            rows = [inputs.next_kept() for _ in chunk]
            columns = map(_as_text, zip(*rows, strict=True))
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
