"""`wikipedia:GB[:LANGUAGE]`: that much of Wikipedia's text, streamed from the Hugging Face hub."""

import re

import pyarrow.parquet as pq

from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.io.progress import log
from tlm_jax.readers.files import File

SCHEME = "wikipedia:"
_DUMP = "hf://datasets/wikimedia/wikipedia/20231101"


def find(source: str) -> list[File]:
    """The dump's first files, the last one cut at the row group that reaches the size."""
    match = re.fullmatch(rf"{SCHEME}(\d*\.?\d+)(?:GB)?(?::([\w-]+))?", source, re.IGNORECASE)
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
