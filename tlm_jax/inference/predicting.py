"""Streams a file through a classifier, into JSON Lines or CSV."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import orjson

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.inference.answering import IN_FULL, Answering
from tlm_jax.inference.input_files import InputFiles
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io import csv_rows, escaping, privacy, progress, replacing, storage
from tlm_jax.io.progress import log
from tlm_jax.readers import files, input_paths, sources
from tlm_jax.readers.files import File
from tlm_jax.runs.predictions import Prediction

_OUR_COLUMNS = re.compile(r"label|probabilities(\..*)?|top_\d+(_probability)?")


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


def predict_files(
    model: Predictor,
    found: list[File],
    out: str,
    options: schema.TaskOptions,
    keep: str = "",
    how: Answering = IN_FULL,
) -> None:
    """Writes one row for each row of the files, in order. An `out` of `-` is standard output."""
    inputs = InputFiles(found, model.intake, options, keep)
    answers = model.stream(inputs.texts("no label"), how)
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
        if how.min_confidence:
            log.info(f"{unsure:,} of {count:,} rows are below --min_confidence, and get no label.")

    lines: Iterable[bytes] = (escaping.json(orjson.dumps(row)) + b"\n" for row in rows())
    if out.lower().endswith(".csv"):
        lines = _csv_lines(rows(), model.scheme.labels, kept, how.top_k)
    with _open_output(out) as file:
        file.writelines(lines)
        file.flush()
