"""Streams a file through a classifier, into JSON Lines or CSV."""

import contextlib
import csv
import dataclasses
import io
import sys
from collections.abc import Iterable, Iterator
from typing import IO

import orjson

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io import escaping, progress, storage
from tlm_jax.io.progress import log
from tlm_jax.readers import files, sources, tables
from tlm_jax.readers.files import File
from tlm_jax.runs.predictions import Prediction
from tlm_jax.tasks.rows import columns_of


def _csv_lines(rows: Iterable[Prediction], names: tuple[str, ...]) -> Iterator[bytes]:
    def line(cells: list[object]) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(cells)
        return text.getvalue().encode()

    yield line(["label", *(f"probabilities.{name}" for name in names)])
    for row in rows:
        label = row["label"]
        if isinstance(label, list):
            label = orjson.dumps(label).decode()
        cell = escaping.csv_cell(label) if isinstance(label, str) else label
        yield line([cell, *map(row["probabilities"].get, names)])


def reading_options(model: Predictor, options: schema.TaskOptions) -> schema.TaskOptions:
    """A second text is read only for a model that was trained on pairs."""
    both = f"{options.text_column},{options.pair_column}"
    if model.origin.columns.get("text") == both:  # training read a title and a body as one text
        return dataclasses.replace(options, text_column=both, pair_column="none")
    if model.may_take_pairs or options.pair_column:
        return options
    return dataclasses.replace(options, pair_column="none")


def _texts(
    model: Predictor, found: list[File], options: schema.TaskOptions
) -> Iterator[str | tuple[str, str]]:
    wanted = columns_of(reading_options(model, options), "ignored", model.origin.columns)
    trained_on = model.origin.columns.get("text", "")
    are_documents = len(found) > 1 and all(tables.is_plain_text(file.name) for file in found)
    if trained_on == tables.EACH_FILE and are_documents and not wanted.text:
        wanted = dataclasses.replace(wanted, text=tables.EACH_FILE)
    if wanted.text == tables.EACH_FILE:
        log.info("Reading each of %d files as one text, in the order of their paths.", len(found))
    for file in found:
        empty_rows = 0
        first_empty_line = 0
        with tables.open_table(file, wanted) as table:
            if model.scheme.paired and table.columns and "pair" not in table.columns:
                raise TlmError(
                    f"{file.path} has no second text, which this model needs: use --pair_column."
                )
            read = " and ".join(table.columns.values()) or "nothing"
            if "," in trained_on and "," not in read:
                log.warning(
                    "%s: reading only %s, where training read %s.", file.name, read, trained_on
                )
            elif read != tables.EACH_FILE:
                log.info("%s: reading %s.", file.name, read)
            for line, text, pair, _ in table.rows:
                if not text or pair == "":
                    empty_rows += 1
                    first_empty_line = first_empty_line or line
                yield text if pair is None else (text, pair)
        if empty_rows:
            message = "%s: %d rows have no text and get no label, first line %d."
            log.warning(message, file.name, empty_rows, first_empty_line)


def find_inputs(source: str, out: str, overwrite: bool) -> list[File]:
    """Checks the paths, before a model is loaded."""
    found = [File(files.STDIN, "standard input")] if source == files.STDIN else sources.find(source)
    if out == files.STDIN:
        return found
    if not out.lower().endswith((".jsonl", ".csv")):
        raise TlmError(f"--out must end in .jsonl or .csv, unlike {out}.")
    if storage.resolve(out) in [file.path for file in found]:
        raise TlmError("--out must differ from --input.")
    if storage.exists(storage.resolve(out)) and not overwrite:
        raise TlmError(f"{out} exists. Pass --overwrite to replace it.")
    return found


def _open_output(out: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    if out == files.STDIN:
        return contextlib.nullcontext(sys.stdout.buffer)
    return storage.writing(storage.resolve(out))


def predict_files(
    model: Predictor, found: list[File], out: str, options: schema.TaskOptions
) -> None:
    """Writes one row for each row of the files, in order. An `out` of `-` is standard output."""
    with progress.bar("predict", None, "row") as bar:

        def rows() -> Iterator[Prediction]:
            for row in model.stream(_texts(model, found, options)):
                bar.update()
                yield row

        lines: Iterable[bytes] = (orjson.dumps(row) + b"\n" for row in rows())
        if out.lower().endswith(".csv"):
            lines = _csv_lines(rows(), model.scheme.labels)
        with _open_output(out) as file:
            file.writelines(lines)
            file.flush()
