"""CSV, TSV and plain text: which delimiter a file has, if any, and what its quotes mean."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tlm_jax.io.progress import log
from tlm_jax.readers import columns, fasttext, files, headers, json_rows
from tlm_jax.readers.columns import EACH_LINE, Cells, ColumnError, Columns, NumberedRows
from tlm_jax.readers.decoding import TextFile
from tlm_jax.readers.files import UnreadableFileError

_DELIMITERS = "\t;,|"  # rarer in prose first, which settles ties
_QUOTED = re.compile('"[^"]*"')
_HEAD_LINES = 200
_QUOTING_SAMPLE_CHARS = 64 << 20


def _reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", **options)


def _find_delimiter(head: Sequence[str], wanted: Columns, path: str) -> str:
    """The delimiter under which the header fits best, and the rows are most alike."""

    def merit(delimiter: str) -> tuple[int, bool, float]:
        """The columns found, whether it looks like a table, and then a tie-breaker."""
        try:
            rows = list(enumerate(_reader(head, delimiter), 1))
            header = headers.find_header(rows[: columns.HEAD_ROWS], wanted, path)
        except csv.Error:
            return -1, False, 0.0
        except ColumnError:  # the best of these gives the clearest message
            first = rows[: columns.HEAD_ROWS]
            divided = (cell for _, cells in first if len(cells) > 1 for cell in cells)
            return 0, any(map(columns.is_usual_name, divided)), len(rows[0][1])
        widths = [len(cells) for _, cells in rows[header.rows_above_data :] if cells]
        alike = widths.count(len(header.names)) / max(1, len(widths))
        return len(header.chosen), len(header.names) > 1 and alike > 0.5, round(alike, 1)

    return max(_DELIMITERS, key=merit)


def _has_bare_quotes(file: TextFile) -> bool:
    """Whether the quotes in a tab-separated file are just characters, as they are in GLUE's."""
    lines, copy = itertools.tee(file.peek_lines())
    literal = False  # whether a quote has been seen in a cell that is not quoted
    escaped = False  # whether a cell has been seen that needed its quoting
    chars = 0
    width = 0
    try:
        for cells in _reader(copy, "\t", strict=True):
            line_count = 1 + "".join(cells).count("\n")
            raw = [line.rstrip("\n") for line in itertools.islice(lines, line_count)]
            split = [line.split("\t") for line in raw]
            width = max(width, len(cells))
            whole_rows = len(split) > 1 and all(len(cut) == width > 1 and all(cut) for cut in split)
            if whole_rows and not escaped and '""' not in "".join(raw):
                return True  # a stray quote swallowed whole rows
            if len(split) == 1 and len(cells) < width == len(split[0]):
                return True  # or a cell
            unusual = {cell for cell in cells if '"' in cell or "\t" in cell or "\n" in cell}
            if unusual:
                literal |= not unusual.isdisjoint(split[0])
                escaped |= not unusual.issubset(split[0])
            chars += sum(map(len, raw))
            if chars > _QUOTING_SAMPLE_CHARS:
                break
    except csv.Error:
        return True
    return literal and not escaped


def _parse(lines: Iterable[str], delimiter: str, quoting: int, path: str) -> NumberedRows:
    reader = _reader(lines, delimiter, strict=True, quoting=quoting)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise files.row_too_long(path, line) from error
        raise UnreadableFileError(
            f"{path}, line {line}: a cell that starts with a double quote does not end with one. "
            "Put the whole cell in quotes, and double those inside it."
        ) from error


def _has_values(head: list[str], delimiter: str, header: headers.Header) -> bool:
    """Whether most rows have only ids and labels beside their text: a word, or a few that recur."""
    rows = {tuple(cells) for cells in _reader(head[1:], delimiter) if cells}
    beside = [
        [cell for i, cell in enumerate(cells) if i != header.text]
        for cells in rows
        if len(cells) == len(header.names)
    ]
    counts = collections.Counter(cell for cells in beside for cell in cells)
    values = {cell for cell, n in counts.items() if len(cell.split()) <= (4 if n > 1 else 1)}
    return sum(map(values.issuperset, beside)) >= len(rows) / 2


def _is_prose(head: list[str], delimiter: str, header: headers.Header) -> bool:
    """People put a space after a comma, and programs that write tables do not."""
    if delimiter not in ",;":
        return False
    others = [name for i, name in enumerate(header.names) if i != header.text and name != "id"]
    is_usual = "".join(header.names).islower() and all(map(columns.is_label_name, others))
    if is_usual and _has_values(head, delimiter, header):
        return False  # as in `id, text`, which nobody would begin a story with
    lines = _QUOTED.sub('""', "".join(head)).split("\n")
    like_prose = [
        delimiter not in line or line.partition(delimiter)[2].startswith(" ")
        for line in lines
        if line.strip()
    ]
    return like_prose[0] or sum(like_prose) > len(like_prose) / 2


def _is_table(head: list[str], delimiter: str, wanted: Columns, path: str) -> bool:
    """Whether a file that is not named as a table starts with a header, or has to be one."""
    if wanted.labels == "required" or wanted.numbered or wanted.pair.lower() not in ("", "none"):
        return True
    try:
        first_row = list(_parse(head[:1], delimiter, csv.QUOTE_NONE, path))
        header = headers.find_header(first_row, wanted, path)
    except (ColumnError, UnreadableFileError):
        return False
    if len(header.names) == 1:
        asked = (wanted.text, wanted.hints.get("text"), "text")
        return wanted.section == "task" and header.names[0] in asked
    if any(len(name.split()) > 3 for name in header.names):
        return False
    if wanted.text or len(header.chosen) > 1 or not _is_prose(head, delimiter, header):
        return True
    message = "%s is read as prose, a text a line. If it is a table, name its column with %s."
    log.info(message, path, wanted.flag("text"))
    return False


def each_line(file: TextFile) -> Cells:
    return Cells({"text": (EACH_LINE,)}, enumerate(([line] for line in file.lines()), 1))


def _head(file: TextFile) -> list[str]:
    head = []
    chars = 0
    for line in itertools.islice(file.peek_lines(), _HEAD_LINES):
        head.append(line)
        chars += len(line)
        if chars > files.MAX_ROW_CHARS:
            break
    return head


def read(file: TextFile, wanted: Columns, *, may_be_plain: bool = False) -> Cells:
    """A table with any delimiter, or JSON or fastText's lines. Plain text is a row a line."""
    if json_rows.is_json(file):
        return json_rows.read(file, wanted)
    head = _head(file)
    if len(head) < _HEAD_LINES and not "".join(head).strip():
        return Cells({}, iter(()))
    if not wanted.numbered and fasttext.is_layout(head, wanted):
        return fasttext.read(file, wanted)
    delimiter = _find_delimiter(head, wanted, file.path)
    if may_be_plain and not _is_table(head, delimiter, wanted, file.path):
        return each_line(file)
    # A table of one column has no tabs, and only its name says that it is a TSV.
    has_tabs = files.split_suffix(file.path)[1] in (".tsv", ".tab") or "\t" in "".join(head)
    quoting: int = csv.QUOTE_MINIMAL
    if delimiter == "\t" and has_tabs and _has_bare_quotes(file):
        log.info("%s: its quotes are read as text, and not as quoting.", file.path)
        quoting = csv.QUOTE_NONE
    rows = _parse(file.lines(), delimiter, quoting, file.path)
    return headers.below_header(rows, wanted, file.path, delimited=True)
