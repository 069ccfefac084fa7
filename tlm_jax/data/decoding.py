"""Bytes to text: byte-order marks, UTF-16, Windows-1252 and any line ends."""

import codecs
import io
import re
from collections.abc import Iterator

from tlm_jax.data import files
from tlm_jax.data.files import UnreadableFileError
from tlm_jax.errors import TlmError
from tlm_jax.progress import log

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Bytes that are not UTF-8 arrive as lone surrogates. Western text rarely has five in a row.
_OTHER_SCRIPT = re.compile("[\udcc0-\udcff]{5}|(?:[\udc81-\udc84][\udc80-\udcff]){3}")
_NOT_IN_TEXT = re.compile(b"[\x01-\x08\x0e-\x19]")
_MAX_BLANK_LINES = 2_000_000  # a spreadsheet may export a million


def _declared_encoding(head: bytes, given: str) -> str | None:
    """A byte-order mark outranks the user's word, which may be meant for their other files."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if given:
        return given
    head = head[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8 and min(even, odd) * 4 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _is_binary(head: bytes) -> bool:
    """NULs alone do not tell, as fixed-width exports pad their cells with them."""
    return b"\0" in head and (head.startswith(b"\0") or bool(_NOT_IN_TEXT.search(head)))


class Text:
    """A file as text. One that is not UTF-8 is taken as Windows-1252 only if that is plausible."""

    def __init__(self, stream: io.BufferedReader, path: str, encoding: str = "") -> None:
        self.path = path
        head = stream.peek(4096)
        self._known = _declared_encoding(head, encoding)
        if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
            raise UnreadableFileError(f"{path} is a tar archive. Unpack it, and give its folder.")
        if not self._known and _is_binary(head[:512]):
            raise UnreadableFileError(
                f"{path} is binary, and in no format that can be read. Save it as CSV, JSON "
                "Lines, Parquet or xlsx."
            )
        try:
            self._file = io.TextIOWrapper(stream, self._known or "utf-8", "surrogateescape")
        except LookupError:
            raise TlmError(f"There is no encoding called '{encoding}'.") from None
        self._seen: set[str] = set()

    def _undecodable(self, line: int) -> UnreadableFileError:
        return UnreadableFileError(
            f"{self.path}, line {line}: the text is not valid {self._known or 'UTF-8'}. Save the "
            "file as UTF-8, or name its encoding with --encoding (task.encoding or "
            "corpus.encoding in a config)."
        )

    def _repair(self, text: str, line: int) -> str:
        try:
            text.encode()
            self._seen.add("utf-8")
        except UnicodeEncodeError as error:
            line += text.count("\n", 0, error.start)
            mixed = not text.encode("utf-8", "ignore").isascii()
            if self._known or mixed or _OTHER_SCRIPT.search(text):
                raise self._undecodable(line) from None
            if not self._seen:
                log.info("%s is not UTF-8, and is read as Windows-1252.", self.path)
            self._seen.add("cp1252")
            try:
                text = text.encode("utf-8", "surrogateescape").decode("cp1252")
            except UnicodeDecodeError:
                raise self._undecodable(line) from None
        if len(self._seen) > 1:
            raise self._undecodable(line)
        return text

    def piece(self, line: int, limit: int = files.MAX_ROW_CHARS) -> str:
        """The rest of the current line, or `limit` characters of it. Empty at the end."""
        try:
            text = self._file.readline(limit)
        except UnicodeError:
            raise self._undecodable(line) from None
        # Files that were joined end to end have a byte-order mark at each seam.
        return text if text.isascii() else self._repair(text, line).removeprefix("\ufeff")

    def lines(self, start: str = "", first: int = 1) -> Iterator[str]:
        """Whole lines with their ends. `start` is what has been read of line number `first`."""
        number, blanks = first, 0
        line = start if start.endswith("\n") else start + self.piece(number)
        while line:
            if len(line) >= files.MAX_ROW_CHARS:
                raise files.row_too_long(self.path, number)
            blanks = blanks + 1 if line.isspace() else 0
            if blanks > _MAX_BLANK_LINES:
                raise UnreadableFileError(
                    f"{self.path}, line {number}: over {_MAX_BLANK_LINES:,} empty lines in a row."
                )
            yield line
            number += 1
            line = self.piece(number)
