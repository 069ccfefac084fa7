"""Keeps the checksum of a file that no manifest lists yet, in a hidden note beside it.

A note is written before its file appears, and also covers any version that the file replaces. So
no kill leaves a file that its note rejects, and a file that has no note is taken as it is.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from tlm_jax.store import checksums, privacy, storage
from tlm_jax.store.progress import log

SUFFIX = privacy.NOTE_SUFFIX


def path_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name}{SUFFIX}"


def read(path: str) -> list[str] | None:
    """Returns the checksums that the file may have, or None if it has no note."""
    try:
        return storage.read_bytes(path_of(path)).decode(errors="replace").split()
    except FileNotFoundError:
        return None


def write(path: str, accepted: Iterable[str]) -> None:
    storage.write_bytes(path_of(path), " ".join(dict.fromkeys(accepted)).encode())


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """Opens a file as `storage.writing` does, and writes its note before the file appears."""
    with storage.writing(path) as file:
        yield file
        file.flush()
        earlier = (read(path) or [checksums.of_file(path)]) if storage.exists(path) else []
        write(path, [*earlier, checksums.of_file(file.name)])


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def write_json(path: str, value: Any) -> None:
    write_bytes(path, storage.json_bytes(value))


def write_array(path: str, array: np.ndarray) -> None:
    with writing(path) as file:
        np.save(file, array, allow_pickle=False)


def checksum(path: str) -> str:
    """Returns a file's checksum from its note, or by reading it if the note has not just one."""
    noted = read(path) or []
    return noted[0] if len(noted) == 1 else checksums.of_file(path)


def _is_reusable(path: str) -> bool:
    if not storage.exists(path):
        return False
    noted = read(path)
    if noted is None or checksums.of_file(path) in noted:
        return True
    log.warning("%s %s. It is made again.", path, checksums.CHANGED)
    storage.remove(path)
    return False


def reusable(*paths: str) -> bool:
    """Returns whether a stopped step left all these files whole. A damaged one is deleted."""
    return all(map(_is_reusable, paths))
