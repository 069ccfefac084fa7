"""Computes the CRC-32C of stored files, and stores JSON files that carry their own."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import google_crc32c

from tlm_jax.errors import TlmError
from tlm_jax.store import runners, storage

KEY = "checksum"
MISSING = "is missing"
CHANGED = "is damaged: its checksum does not match"
THREADS = 8  # in a bucket, a checksum is a request that mostly waits

_ANY_REMEDY = "Restore it from a copy, or delete it and run the command that made it again."


class DamageError(TlmError):
    """A stored file is missing, or is not as it was written."""


def of_bytes(data: bytes) -> str:
    return f"{google_crc32c.value(data):08x}"


def of_file(path: str) -> str:
    """Returns a file's checksum. A local one is always read, as damage changes no timestamp."""
    return storage.checksum(path) if path.startswith("gs://") else storage.crc32c(path)


def of_files(folder: str, names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    found = runners.map_threads(of_file, (f"{folder}/{name}" for name in names), THREADS)
    return dict(zip(names, found, strict=True))


def problem(path: str, checksum: str) -> str:
    """Returns what is wrong with the file, to follow its name in a message, or else ""."""
    try:
        return "" if of_file(path) == checksum else CHANGED
    except FileNotFoundError:
        return MISSING


def _of_content(content: Mapping[str, Any]) -> str:
    """Returns a checksum that ignores spacing and line ends, but not the order of keys."""
    return of_bytes(json.dumps({key: v for key, v in content.items() if key != KEY}).encode())


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content with its checksum added, under the key `checksum`."""
    return {**content, KEY: _of_content(content)}


def is_sealed(content: Mapping[str, Any]) -> bool:
    return content.get(KEY) == _of_content(content)


def parse_json(path: str, data: bytes, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(data)
    except ValueError as error:
        raise DamageError(f"{path} is damaged: it is not valid JSON ({error}). {remedy}") from error
    if not isinstance(content, dict):
        raise DamageError(f"{path} is damaged: it is not a JSON object. {remedy}")
    return content


def write_json(path: str, content: Mapping[str, Any]) -> None:
    """Writes a JSON object that carries its own checksum, for `read_json`."""
    storage.write_json(path, sealed(content))


def read_json(path: str, remedy: str = _ANY_REMEDY, *, optional: bool = False) -> dict[str, Any]:
    """Reads and verifies what `write_json` wrote. With `optional`, it may have no checksum."""
    try:
        content = parse_json(path, storage.read_bytes(path), remedy)
    except FileNotFoundError:
        raise DamageError(f"{path} {MISSING}. {remedy}") from None
    if (KEY in content or not optional) and not is_sealed(content):
        raise DamageError(f"{path} {CHANGED}. {remedy}")
    content.pop(KEY, None)
    return content
