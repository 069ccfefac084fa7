"""Finds and reads the public data sets that a user names in place of a path.

`tfds:NAME` is read without TensorFlow, and each split becomes files named `tfds:NAME#SPLIT#ROW`.
`wikipedia:GB[:LANGUAGE]` is that much of Wikipedia's text, streamed from the Hugging Face hub.
"""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tlm_jax.errors import TlmError, import_extra
from tlm_jax.read.files import File
from tlm_jax.store import storage
from tlm_jax.store.progress import log

TFDS = "tfds:"
_ROWS_A_FILE = 200_000  # a large split is cut up, so that workers can share it

WIKIPEDIA = "wikipedia:"
_DUMP = "hf://datasets/wikimedia/wikipedia/20231101"


@functools.cache
def _builder(name: str) -> Any:
    tfds = import_extra("tensorflow_datasets", "tfds", f"Reading {TFDS}{name}")
    visibility = tfds.core.visibility
    # Otherwise an unknown name sends TFDS to the network, for the index of community data sets.
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    with contextlib.suppress(ImportError):  # `wikipedia` and `c4` are registered only on import
        importlib.import_module(f"tensorflow_datasets.text.{re.split('[/:]', name)[0]}")
    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            builder = tfds.builder(name, file_format="array_record")
            builder.download_and_prepare()
        builder.as_data_source()
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise TlmError(
            f"TFDS cannot give '{name}': {reason} Data sets are looked for in $TFDS_DATA_DIR, "
            "and must be stored as ArrayRecord or Parquet."
        ) from error
    return builder


def find_tfds(source: str, *, corpus: bool) -> list[File]:
    """Returns the files of a data set's splits. A corpus takes held-out ones only by name."""
    name, _, split = source.removeprefix(TFDS).partition("#")
    info = _builder(name).info
    if split and split not in info.splits:
        raise TlmError(f"{source}: the splits are {', '.join(info.splits)}.")
    held_out = ("test", "val", "dev") if corpus else ()
    splits = [split] if split else [s for s in sorted(info.splits) if not s.startswith(held_out)]
    found = []
    for split in splits:
        total = info.splits[split].num_examples
        for number, start in enumerate(range(0, total, _ROWS_A_FILE)):
            size = info.splits[split].num_bytes * min(_ROWS_A_FILE, total - start) // total
            path = f"{TFDS}{name}#{split}#{start}"
            found.append(File(path, f"{info.name}/{split}-{number:05d}", size))
    return found


def tfds_version(path: str) -> str:
    return _builder(path.removeprefix(TFDS).split("#")[0]).info.full_name


def tfds_rows(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    name, split, first = path.removeprefix(TFDS).split("#")
    builder = _builder(name)
    source = builder.as_data_source(split)
    classes = {k: f.names for k, f in builder.info.features.items() if getattr(f, "names", None)}
    for number in range(int(first), min(len(source), int(first) + _ROWS_A_FILE)):
        row = {
            key: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            for key, value in source[number].items()
        }
        for key, names in classes.items():
            if isinstance(row[key], int):
                row[key] = names[row[key]] if row[key] >= 0 else None
        yield number - int(first) + 1, row


def find_wikipedia(source: str) -> list[File]:
    """Returns the dump's first files, with the last cut at the row group that reaches the size."""
    match = re.fullmatch(rf"{WIKIPEDIA}(\d*\.?\d+)(?:GB)?(?::([\w-]+))?", source, re.IGNORECASE)
    if not match or not float(match[1]):
        raise TlmError(f"{source}: give gigabytes, as in wikipedia:2 or wikipedia:0.5:de.")
    wanted = float(match[1]) * 1e9
    language = match[2] or "en"
    folder = f"{_DUMP}.{language}"
    found = []
    total = 0
    for name in storage.names(folder):
        if total >= wanted or not name.endswith(".parquet"):
            continue
        with storage.open_read(f"{folder}/{name}") as file:
            metadata = pq.read_metadata(file)
        text = metadata.schema.names.index("text")
        rows = 0
        size = 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            if total < wanted:
                rows += group.num_rows
                size += group.column(text).total_compressed_size
                total += group.column(text).total_uncompressed_size
        found.append(File(f"{folder}/{name}", f"wikipedia.{language}/{name}", size, rows))
    if not found:
        raise TlmError(f"{source}: nothing is at {folder}. Check the language and the network.")
    if total < wanted:
        log.warning("%s: this Wikipedia has only %.2f GB of text.", source, total / 1e9)
    return found
