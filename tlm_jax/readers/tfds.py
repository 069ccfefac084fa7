"""`tfds:NAME` sources, read without TensorFlow. A split is a file named `tfds:NAME#SPLIT`."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tlm_jax.errors import TlmError, import_extra
from tlm_jax.readers.files import File

SCHEME = "tfds:"
_ROWS_A_FILE = 200_000  # a large split is cut up, so that workers can share it


@functools.cache
def _builder(name: str) -> Any:
    tfds = import_extra("tensorflow_datasets", "tfds", f"Reading {SCHEME}{name}")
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


def find(source: str, *, corpus: bool) -> list[File]:
    """The splits of a data set. A corpus is those that are not held out, unless one is named."""
    name, _, split = source.removeprefix(SCHEME).partition("#")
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
            path = f"{SCHEME}{name}#{split}#{start}"
            found.append(File(path, f"{info.name}/{split}-{number:05d}", size))
    return found


def version(path: str) -> str:
    return _builder(path.removeprefix(SCHEME).split("#")[0]).info.full_name


def rows(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    name, split, first = path.removeprefix(SCHEME).split("#")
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
