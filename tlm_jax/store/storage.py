"""Reads and writes local files, `gs://` and `hf://`. Paths are strings, and writes are atomic."""

import base64
import contextlib
import hashlib
import io
import json
import os
import shutil
import tempfile
import threading
import tokenize
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import fsspec
import google_crc32c
import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.store import escaping, privacy

PathLike = str | os.PathLike[str]

_REMEMBER_CHECKSUM_BYTES = 32 << 20
_CHECKSUM_BLOCK_BYTES = 256 << 10  # stays in the processor's cache
# np.load parses a header with `ast`, which can raise SystemError in threads on Python 3.11.
_ONE_LOAD_AT_A_TIME = threading.Lock()


class ConflictError(TlmError):
    """Another process has written a file since we read it."""


def is_remote(path: str) -> bool:
    return "://" in path


def resolve(path: PathLike) -> str:
    """Returns an absolute local path, or a URL, with no trailing slash."""
    text = os.fspath(path)
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def filesystem(path: str) -> fsspec.AbstractFileSystem:
    if not is_remote(path):
        return fsspec.filesystem("file")
    if path.startswith("gs://"):
        from tlm_jax.store import cloud  # gcsfs is slow to import

        return cloud.filesystem(path)
    if path.startswith("hf://"):
        return fsspec.filesystem("hf")
    raise TlmError(f"{path}: only local paths, gs:// and hf:// are supported.")


def cache_dir(name: str) -> Path:
    """Returns a folder for what can be made again, in `$TLM_CACHE` or `~/.cache/tlm-jax`.

    Only its owner can enter it, as any job may leave there what it has made of private text.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TLM_CACHE") or home / "tlm-jax") / name
    folder.mkdir(0o700, parents=True, exist_ok=True)
    privacy.close_cache(folder)
    return folder


def exists(path: str) -> bool:
    return filesystem(path).exists(path)


def is_folder(path: str) -> bool:
    return filesystem(path).isdir(path)


def size(path: str) -> int:
    return filesystem(path).size(path)


def names(folder: str) -> list[str]:
    """Returns the sorted names in a folder, or none if it does not exist."""
    try:
        entries = filesystem(folder).ls(folder, detail=False)
    except FileNotFoundError:
        return []
    own = folder.split("://")[-1]
    return sorted({os.path.basename(e.rstrip("/")) for e in entries if e.rstrip("/") != own})


def files_below(folder: str) -> list[str]:
    """Returns the sorted paths of the files at any depth, relative to the folder."""
    prefix = folder.split("://")[-1] + "/"
    return sorted(
        path.removeprefix(prefix)
        for path, entry in filesystem(folder).find(folder, detail=True).items()
        if entry["type"] != "directory" and path.startswith(prefix) and not path.endswith("/")
    )


def remove_files(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            filesystem(path).rm_file(path)


def remove(path: str) -> None:
    if exists(path):
        filesystem(path).rm(path, recursive=True)


def open_read(path: str) -> IO[bytes]:
    privacy.reads(path)
    return filesystem(path).open(path, "rb") if is_remote(path) else open(path, "rb")


def read_bytes(path: str) -> bytes:
    privacy.reads(path)
    return filesystem(path).cat_file(path)


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except FileNotFoundError:
        raise TlmError(f"{path} is missing. Was its folder only partly copied?") from None
    except ValueError as error:
        raise TlmError(f"{path} is damaged: it is not valid JSON ({error}).") from error


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """Opens a file that appears at `path`, whole, only if the block ends without an error."""
    if path.startswith("hf://"):
        raise TlmError(f"{path}: hf:// is for input only. Write to a local folder or to gs://.")
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as spool:
            yield spool.file
            spool.flush()
            filesystem(path).put_file(spool.name, path)
        return
    privacy.writes(path)
    folder, name = os.path.split(os.path.abspath(path))
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}{privacy.UNFINISHED_SUFFIX}")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "wb", opener=privacy.opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        if error.filename not in (None, draft, folder):
            raise
        raise TlmError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def json_bytes(value: Any) -> bytes:
    return escaping.json((json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def write_json(path: str, value: Any) -> None:
    write_bytes(path, json_bytes(value))


def generation(path: str) -> int:
    """Returns the number of an object's version in a bucket, or 0 if it is absent or local."""
    if not path.startswith("gs://"):
        return 0
    try:
        return int(filesystem(path).info(path)["generation"])
    except FileNotFoundError:
        return 0


def replace(path: str, data: bytes, expected: int) -> int:
    """Writes a file and returns its `generation`. A bucket must still hold the `expected` one."""
    if not path.startswith("gs://"):
        write_bytes(path, data)
        return 0
    from gcsfs.retry import GenerationMismatchError  # slow to import

    try:
        stored = filesystem(path).pipe_file(
            path,
            data,
            if_generation_match=expected,
            chunksize=len(data) + 1,  # only an upload in one request returns the new object
        )
    except (FileExistsError, GenerationMismatchError):
        # If the answer to a write is lost, the write is tried again, and meets its own object.
        if (found := generation(path)) and read_bytes(path) == data:
            return found
        raise ConflictError(
            f"Another run has written {path} in the meantime, and its version is kept. Run this "
            "command again once that one has ended."
        ) from None
    return int(stored["generation"]) if stored else generation(path)  # a zonal bucket gives none


def remove_drafts(folder: str) -> None:
    """Removes the half-written files that a killed process left."""
    if not is_remote(folder):
        for draft in Path(folder).rglob(f".*{privacy.UNFINISHED_SUFFIX}"):
            draft.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """Returns a short stable hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def crc32c(path: str) -> str:
    privacy.reads(path)
    crc = 0
    with filesystem(path).open(path, "rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            crc = google_crc32c.extend(crc, block)
    return f"{crc:08x}"


def checksum(path: str) -> str:
    """Identifies a file's content: its CRC-32C, which Cloud Storage keeps too, or the hub's id.

    A large local file's checksum is remembered until the file changes, so a corpus is read once.
    """
    if is_remote(path):
        info = filesystem(path).info(path)
        if info.get("crc32c"):
            return base64.b64decode(info["crc32c"]).hex()
        return info.get("blob_id") or crc32c(path)
    stat = os.stat(path)
    if stat.st_size < _REMEMBER_CHECKSUM_BYTES:
        return crc32c(path)
    key = digest([os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    memo = cache_dir("checksums") / key
    if not memo.exists():
        write_bytes(str(memo), crc32c(path).encode())
    return memo.read_text()


def local_copy(path: str) -> str:
    """Returns `path` itself if it is local, or else a copy in the cache of what it holds now.

    Copies are known by their content and share one folder, so look for a file's neighbours beside
    `path`, and never beside the copy.
    """
    privacy.reads(path)
    if not is_remote(path):
        return path
    version = checksum(path)
    copy = str(cache_dir("files") / f"{digest([path, version])}-{os.path.basename(path)}")
    is_comparable = path.startswith("gs://")  # the hub's ids are no checksums
    if not os.path.exists(copy) or (is_comparable and checksum(copy) != version):
        with open_read(path) as source, writing(copy) as target:
            shutil.copyfileobj(source, target, 16 << 20)
            if checksum(path) != version:
                raise TlmError(f"{path} changed while it was being read. Run the command again.")
    return copy


def read_array(path: str) -> np.ndarray:
    try:
        source = io.BytesIO(read_bytes(path)) if is_remote(path) else path
        with _ONE_LOAD_AT_A_TIME:
            return np.load(source, allow_pickle=False)
    except (ValueError, EOFError, FileNotFoundError, SyntaxError, tokenize.TokenError) as error:
        raise TlmError(f"{path} is missing or damaged: {error}") from error


@contextlib.contextmanager
def expecting_keys(path: str) -> Iterator[None]:
    """Reports a missing key or a wrong type within the block as damage to that JSON file."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TlmError(f"{path} is damaged: {error!r}. Restore it from a copy.") from error
