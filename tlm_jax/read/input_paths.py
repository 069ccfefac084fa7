"""Lists the files that a command reads, so that `--overwrite` can refuse to replace one."""

import contextlib
from collections.abc import Iterable, Iterator

from tlm_jax.errors import TlmError
from tlm_jax.read import datasets, demo, model_files, sources
from tlm_jax.store import artifacts, checksums, storage

_OF_A_MODEL = (
    *("config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "merges.txt"),
)


def of_tables(given: Iterable[str]) -> Iterator[str]:
    """Yields the paths that those files, folders and patterns stand for."""
    for source in given:
        if source and not source.startswith((demo.SCHEME, datasets.TFDS, datasets.WIKIPEDIA)):
            with contextlib.suppress(TlmError):  # the step that reads it says what is wrong
                yield from (file.path for file in sources.find(source))


def of_models(given: Iterable[str]) -> Iterator[str]:
    """Yields the paths that those runs, models and vocabularies may be read from."""
    for source in given:
        if source and not model_files.is_hub_id(source):
            folder = model_files.locate(source).folder
            yield from (folder, *(f"{folder}/{name}" for name in _OF_A_MODEL))
            if artifacts.kind_of(folder):
                path = f"{folder}/{artifacts.MANIFEST}"
                listed = checksums.parse_json(path, storage.read_bytes(path), "").get("checksums")
                yield from (f"{folder}/{name}" for name in listed or ())
