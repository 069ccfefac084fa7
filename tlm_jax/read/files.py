"""Opens one input file, and gives its bytes without their compression, or its decoded text.

Both are made in one pass, so that a pipe or a corpus of any size can be read.
"""

import bz2
import codecs
import contextlib
import dataclasses
import gzip
import io
import itertools
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tlm_jax.errors import TlmError
from tlm_jax.store import storage
from tlm_jax.store.progress import log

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

BLOCK_SIZE = 1 << 16
_LONE_RETURN = re.compile("\r(?!\n)")
_MAX_BLANK_LINES = 2_000_000  # a spreadsheet may export a million
_ENCODING_FLAG = "--encoding (task.encoding or corpus.encoding in a config)"
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")  # a byte-order mark says which of these it is


class UnreadableFileError(TlmError):
    """An input file is damaged, or is not what its name says."""


@dataclasses.dataclass(frozen=True)
class File:
    """Describes one input, whose `name` is its path below the folder or glob that found it.

    It has a `label` if it is one text, in a folder that is named after its class.
    """

    path: str
    name: str
    size: int = 0
    max_rows: int | None = None
    label: str = ""


def split_suffix(name: str) -> tuple[str, str]:
    """Returns the stem and the format's suffix: `a/Train.CSV.gz` gives `Train` and `.csv`."""
    stem, suffix = os.path.splitext(os.path.basename(name))
    if suffix.lower() in _COMPRESSED_SUFFIXES:
        stem, suffix = os.path.splitext(stem)
    return stem, suffix.lower()


def is_pipe(path: str) -> bool:
    """Returns whether the file can be read only once, like standard input or a shell's `<(…)`."""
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
    """Opens the file's content. Compression is known by its signature, whatever the name says."""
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
    """Opens the file so that it can seek, which takes a copy if it is compressed or a pipe."""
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


def _choose_encoding(sample: bytes, given: str, path: str) -> str:
    """Returns the file's encoding, or `ascii` if the sample leaves it open."""
    import chardet  # here, so that a command that reads only ASCII does not wait for it

    guess = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )
    encoding = guess["encoding"]
    if guess["mime_type"] == "application/x-tar":
        raise UnreadableFileError(f"{path} is a tar archive. Unpack it, and give its folder.")
    if (
        given and encoding not in _MARKED_ENCODINGS
    ):  # the flag may be meant for the user's other files
        return given
    # chardet calls ASCII binary if it is padded with NUL, as a fixed-width export is.
    if sample.isascii() and not sample.startswith(b"\0") and "utf-" not in (encoding or ""):
        return "ascii"
    if not encoding:
        raise UnreadableFileError(
            f"{path} is binary, and in no format that can be read. Save it as CSV, JSON Lines, "
            f"Parquet or xlsx. If it is text, name its encoding with {_ENCODING_FLAG}."
        )
    if not encoding.startswith("utf-8"):
        message = "%s is not UTF-8, and is read as %s. %s changes that."
        log.warning(message, path, encoding, _ENCODING_FLAG)
    return encoding


def _check_is_not_utf8(block: bytes, encoding: str) -> None:
    """Raises at the damage if the block is damaged UTF-8, which passes for a code page."""
    text = block.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    sound = len(text) - len(text.encode("ascii", "ignore")) - damaged
    # Other scripts spell a character of UTF-8 by chance now and then. Western text does not.
    has_sound_line = encoding == "cp1252" and any(
        not line.isascii() and "\ufffd" not in line for line in text.splitlines()[1:-1]
    )
    if sound >= max(1, damaged) or has_sound_line:
        block.decode("utf-8")  # raises at the damaged byte,
        block.decode("ascii")  # or at the first UTF-8 after it


def _decode(stream: io.BufferedReader, path: str, given: str, keeps_size: bool) -> Iterator[str]:
    """Yields the text in blocks that are not empty, with every line end as a newline.

    With `keeps_size` a CR stays before its LF, so that offsets count the file's own characters.
    """
    encoding = given or "ascii"
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=not keeps_size)
    previous = b""
    line = 1
    ended = False
    while not ended:
        block = stream.read(BLOCK_SIZE)
        ended = not block
        # ASCII reads the same in every code page, so the choice waits for other bytes.
        is_open = not previous or (encoding == "ascii" and not given)
        if is_open and (not block.isascii() or (not previous and b"\0" in block)):
            block += stream.read(BLOCK_SIZE)  # those bytes may be the last of their block
            encoding = _choose_encoding(previous + block, given, path)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            if not given and not encoding.startswith(("ascii", "utf-")):
                _check_is_not_utf8(block, encoding)
            text = newlines.decode(decoder.decode(block, ended), ended)
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line += before.count(b"\n") or before.count(b"\r")
            raise UnreadableFileError(
                f"{path}, line {line}: the text is damaged, or is not all in one encoding. Save "
                f"the file as UTF-8, or name its encoding with {_ENCODING_FLAG}."
            ) from None
        text = _LONE_RETURN.sub("\n", text) if keeps_size else text
        previous = block
        line += text.count("\n")
        if text:
            yield text


def _split_lines(blocks: Iterator[str], path: str) -> Iterator[str]:
    number = 1
    blanks = 0
    unfinished = ""
    for block in blocks:
        *lines, rest = block.split("\n")
        if len(unfinished) + len(lines[0] if lines else rest) >= MAX_ROW_CHARS:
            raise row_too_long(path, number)
        for line in lines:
            # Files that were joined end to end have a byte-order mark at each seam.
            line = f"{unfinished}{line}\n".removeprefix("\ufeff")
            unfinished = ""
            blanks = blanks + 1 if line.isspace() else 0
            if blanks > _MAX_BLANK_LINES:
                raise UnreadableFileError(
                    f"{path}, line {number}: over {_MAX_BLANK_LINES:,} empty lines in a row."
                )
            yield line
            number += 1
        unfinished += rest
    if last := unfinished.removeprefix("\ufeff"):
        yield last


class TextFile:
    """Gives a file's text once. What is peeked at is kept in memory until it is read."""

    def __init__(
        self, stream: io.BufferedReader, path: str, encoding: str, keeps_size: bool = False
    ) -> None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise TlmError(f"There is no encoding called '{encoding}'.") from None
        self.path = path
        self.blocks = _decode(stream, path, encoding, keeps_size)

    def peek_blocks(self) -> Iterator[str]:
        self.blocks, ahead = itertools.tee(self.blocks)
        return ahead

    def peek_first_line(self) -> str:
        """Returns the first line that is not blank, stripped, or the start of a long one."""
        start = ""
        for block in itertools.islice(self.peek_blocks(), 100):
            start = (start + block).lstrip().removeprefix("\ufeff")
            if "\n" in start or len(start) >= BLOCK_SIZE:
                break
        return start.partition("\n")[0].strip()

    def peek_lines(self) -> Iterator[str]:
        return _split_lines(self.peek_blocks(), self.path)

    def lines(self) -> Iterator[str]:
        """Returns the whole lines, with their ends."""
        return _split_lines(self.blocks, self.path)
