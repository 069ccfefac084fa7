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
    if given and encoding not in _MARKED:  # the flag may be meant for the user's other files
        return given
    # chardet calls ASCII binary if it is padded with NUL, as a fixed-width export is.
    if sample.isascii() and not sample.startswith(b"\0") and "utf-" not in (encoding or ""):
        return "ascii"
    if not encoding:
        raise UnreadableFileError(
            f"{path} is binary, and in no format that can be read. Save it as CSV, JSON Lines, "
            f"Parquet or xlsx. If it is text, name its encoding with {_FLAG}."
        )
    if not encoding.startswith("utf-8"):
        log.warning("%s is not UTF-8, and is read as %s. %s changes that.", path, encoding, _FLAG)
    return encoding


def _check_is_not_utf8(block: bytes, encoding: str) -> None:
    """Raises at the damage, since one bad byte makes UTF-8 pass for a code page."""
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


def _decode(stream: io.BufferedReader, path: str, given: str) -> Iterator[str]:
    """Blocks of text, none of them empty, with every line end as a newline."""
    encoding = given or "ascii"
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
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
                f"the file as UTF-8, or name its encoding with {_FLAG}."
            ) from None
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
