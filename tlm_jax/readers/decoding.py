"""Bytes to text, in one pass, so that a pipe or a corpus of any size can be read."""

import codecs
import io
import itertools
from collections.abc import Iterator

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.readers import files
from tlm_jax.readers.files import UnreadableFileError

BLOCK_SIZE = 1 << 16
_MAX_BLANK_LINES = 2_000_000  # a spreadsheet may export a million
_FLAG = "--encoding (task.encoding or corpus.encoding in a config)"

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_WIDE = ("utf-16-le", "utf-16-be")
# Given more code pages to choose from, chardet misreads Windows-1252 that has few accents.
_CANDIDATES = ("ascii", "utf-8", "windows-1252", *_WIDE, *_MARKED)


def _choose_encoding(block: bytes, given: str, path: str) -> str:
    """The file's encoding, or `ascii` if this block leaves it open."""
    import chardet  # here, so that a command that reads no text does not wait for it

    guess = chardet.detect(block, include_encodings=_CANDIDATES)
    encoding = (guess["encoding"] or "").lower()
    if guess["mime_type"] == "application/x-tar":
        raise UnreadableFileError(f"{path} is a tar archive. Unpack it, and give its folder.")
    if given and encoding not in _MARKED:  # the flag may be meant for the user's other files
        return given
    # chardet calls ASCII binary if it has many control codes, as a fixed-width export does.
    if not encoding and (not block.isascii() or block.startswith(b"\0")):
        raise UnreadableFileError(
            f"{path} is binary, and in no format that can be read. Save it as CSV, JSON Lines, "
            f"Parquet or xlsx. If it is text, name its encoding with {_FLAG}."
        )
    if block.isascii() and encoding not in _WIDE:
        return "ascii"
    if not encoding.startswith("utf-8"):
        log.warning("%s is not UTF-8, and is read as %s. %s changes that.", path, encoding, _FLAG)
    return encoding


def _decode(stream: io.BufferedReader, path: str, given: str) -> Iterator[str]:
    """Blocks of text, none of them empty, with every line end as a newline."""
    encoding = ""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    ended = False
    while not ended:
        block = stream.read1(BLOCK_SIZE)
        ended = not block
        # ASCII reads the same in UTF-8 and Windows-1252, so the choice waits for other bytes.
        if not encoding or (encoding == "ascii" and not block.isascii()):
            if not block.isascii():
                # Completes a character that was cut in two, and ends on a unit of UTF-32.
                block += stream.read(8 - len(block) % 4)
            encoding = _choose_encoding(block, given, path)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            # UTF-8 with a damaged byte passes for Windows-1252, which would garble all the rest.
            guessed_1252 = encoding == "windows-1252" and not given
            if guessed_1252 and not block.decode("utf-8", "ignore").isascii():
                block.decode("utf-8")  # raises at the damaged byte,
                block.decode("ascii")  # or at the first UTF-8 after it
            text = newlines.decode(decoder.decode(block, ended), ended)
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line += before.count(b"\n") or before.count(b"\r")
            raise UnreadableFileError(
                f"{path}, line {line}: the text is damaged, or is not all {encoding}. Save the "
                f"file as UTF-8, or name its encoding with {_FLAG}."
            ) from None
        line += text.count("\n")
        if text:
            yield text


def _split_lines(blocks: Iterator[str], path: str) -> Iterator[str]:
    number = 1
    blanks = 0
    unfinished = ""
    for block in blocks:
        *lines, rest = block.split("\n")
        if len(unfinished) + len(lines[0] if lines else rest) >= files.MAX_ROW_CHARS:
            raise files.row_too_long(path, number)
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
    """A file's text, which is read once. What is peeked at is kept in memory until then."""

    def __init__(self, stream: io.BufferedReader, path: str, encoding: str) -> None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise TlmError(f"There is no encoding called '{encoding}'.") from None
        self.path = path
        self.blocks = _decode(stream, path, encoding)

    def peek_blocks(self) -> Iterator[str]:
        self.blocks, ahead = itertools.tee(self.blocks)
        return ahead

    def peek_first_line(self) -> str:
        """The first line that is not blank, stripped. Of a long one, only the start."""
        start = ""
        for block in itertools.islice(self.peek_blocks(), 100):
            start = (start + block).lstrip().removeprefix("\ufeff")
            if "\n" in start or len(start) >= BLOCK_SIZE:
                break
        return start.partition("\n")[0].strip()

    def peek_lines(self) -> Iterator[str]:
        return _split_lines(self.peek_blocks(), self.path)

    def lines(self) -> Iterator[str]:
        """Whole lines, with their ends."""
        return _split_lines(self.blocks, self.path)
