"""One input file: its name, its format, and its bytes with any compression taken off."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from tlm_jax import storage
from tlm_jax.errors import TlmError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STDIN = "-"
MAX_ROW_CHARS = 32 << 20
MAX_EXPANSION = 200  # text shrinks 3 to 10 times
FREE_EXPANSION_BYTES = 64 << 20

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".tab": "delimited",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
}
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
    """An input. `name` is its path below the folder or glob that found it."""

    path: str
    name: str
    size: int = 0
    max_rows: int | None = None


def split_suffix(name: str) -> tuple[str, str]:
    """The stem and the format's suffix: `a/Train.CSV.gz` gives `Train` and `.csv`."""
    stem, suffix = os.path.splitext(os.path.basename(name))
    if suffix.lower() in _COMPRESSED_SUFFIXES:
        stem, suffix = os.path.splitext(stem)
    return stem, suffix.lower()


def is_pipe(path: str) -> bool:
    """Whether the file can be read only once, like standard input or a shell's `<(…)`."""
    try:
        return path == STDIN or stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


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
    """Counts the bytes that are read through it."""

    def __init__(self, source: Any, check: Callable[[int], None] = lambda count: None) -> None:
        self.source, self.check, self.count = source, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = getattr(self.source, "read1", self.source.read)(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        self.check(self.count)
        return len(data)


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else storage.open_read(path)


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader]:
    """The file's content. Compression is known by its signature, whatever the name says."""
    try:
        with _open(path) as source:
            packed = _Metered(source)
            stream: io.BufferedReader = io.BufferedReader(packed, 1 << 16)
            head = stream.peek(8)
            if not head and path.lower().endswith(_COMPRESSED_SUFFIXES):
                raise EOFError("it has no bytes")
            for signature, decompress in _DECOMPRESSORS.items():
                if head.startswith(signature):
                    unpacked = _Metered(
                        decompress(stream), lambda n: check_expansion(path, packed.count, n)
                    )
                    stream = io.BufferedReader(unpacked, 1 << 20)
            yield stream
    except EOFError as error:
        raise UnreadableFileError(f"{path} is truncated: {error}.") from error
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise UnreadableFileError(f"{path} cannot be read: {error}.") from error
