"""One input file: its name, its limits, and its bytes with any compression taken off."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tlm_jax.errors import TlmError
from tlm_jax.io import storage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STDIN = "-"
MAX_ROW_CHARS = 32 << 20
MAX_EXPANSION = 200  # text shrinks 3 to 10 times
FREE_EXPANSION_BYTES = 64 << 20

_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # the skippable frame that pzstd starts with
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
}


class UnreadableFileError(TlmError):
    """An input file is damaged, or is not what its name says."""


@dataclasses.dataclass(frozen=True)
class File:
    """An input. `name` is its path below the folder or glob that found it.

    It has a `label` if it is one text, in a folder that is named after its class.
    """

    path: str
    name: str
    size: int = 0
    max_rows: int | None = None
    label: str = ""


def split_suffix(name: str) -> tuple[str, str]:
    """The stem and the format's suffix: `a/Train.CSV.gz` gives `Train` and `.csv`."""
    stem, suffix = os.path.splitext(os.path.basename(name))
    if suffix.lower() in _COMPRESSED_SUFFIXES:
        stem, suffix = os.path.splitext(stem)
    return stem, suffix.lower()


def is_pipe(path: str) -> bool:
    """Whether the file can be read only once, like standard input or a shell's `<(…)`."""
    return path == STDIN or (os.path.exists(path) and Path(path).is_fifo())


def check_expansion(path: str, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise UnreadableFileError(
            f"{path} expands to over {MAX_EXPANSION} times its size, which real text does not. "
            "If it is sound, save it without compression."
        )


def row_too_long(path: str, line: int) -> UnreadableFileError:
    return UnreadableFileError(
        f"{path}, line {line}: the row is longer than the limit of {MAX_ROW_CHARS:,} characters."
    )


class _Metered(io.RawIOBase):
    """Counts the bytes that are read through it, and limits how far they outgrow `packed`."""

    def __init__(self, source: Any, path: str, packed: "_Metered | None" = None) -> None:
        self.source = source
        self.path = path
        self.packed = packed
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # `read1` does not wait for a pipe to fill the buffer. Remote files lack it.
        data = getattr(self.source, "read1", self.source.read)(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        if self.packed:
            check_expansion(self.path, self.packed.count, self.count)
        return len(data)


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader]:
    """The file's content. Compression is known by its signature, whatever the name says."""
    try:
        opened = (
            contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else storage.open_read(path)
        )
        with opened as source:
            packed = _Metered(source, path)
            stream: io.BufferedReader = io.BufferedReader(packed, 1 << 16)
            head = stream.peek(8)
            if not head and path.lower().endswith(_COMPRESSED_SUFFIXES):
                raise EOFError("it has no bytes")
            for signature, decompress in _DECOMPRESSORS.items():
                if head.startswith(signature):
                    stream = io.BufferedReader(_Metered(decompress(stream), path, packed), 1 << 20)
            yield stream
    except EOFError as error:
        raise UnreadableFileError(f"{path} is truncated: {error}.") from error
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise UnreadableFileError(f"{path} cannot be read: {error}.") from error


@contextlib.contextmanager
def seekable(path: str, content: IO[bytes], signature: bytes) -> Iterator[IO[bytes]]:
    """The file itself, or a copy of its content if it is compressed or a pipe."""
    if not is_pipe(path):
        with storage.open_read(path) as file:
            if file.read(len(signature)) == signature:
                file.seek(0)
                yield file
                return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content, copy)
        copy.seek(0)
        yield copy
