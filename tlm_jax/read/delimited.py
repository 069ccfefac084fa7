"""Reads CSV, TSV and plain text, and works out a file's delimiter and what its quotes mean.

Plain text may be in the layout of fastText, in which each word `__label__NAME` is a label.
"""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tlm_jax.read import columns, conll, files, headers, json_rows
from tlm_jax.read.columns import EACH_LINE, Cells, ColumnError, Columns, NumberedRows
from tlm_jax.read.files import TextFile, UnreadableFileError
from tlm_jax.store.progress import log

_DELIMITERS = "\t;,|"  # rarer in prose first, which settles ties
_ANY_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_QUOTED = re.compile('"[^"]*"')
_HEAD_LINES = 200
_QUOTING_SAMPLE_CHARS = 64 << 20

FASTTEXT_PREFIX = "__label__"
_MOST_QUOTED_LINES = 10_000
# Files that were made from a CSV keep its comma after the label.
_FASTTEXT_LABEL = re.compile(rf"(?<![^\s,]){FASTTEXT_PREFIX}([^\s,]+)(?:\s*,)?\s*")
_QUOTED_ROW = re.compile(r'"((?:[^"]|"")*+)"\s*')
_OPENS_A_QUOTE = re.compile(rf'"{FASTTEXT_PREFIX}(?:[^"]|"")*+')


def _reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARS))
    options.setdefault("skipinitialspace", delimiter != "\t")
    return csv.reader(lines, delimiter=delimiter, **options)


def _find_delimiter(head: Sequence[str], wanted: Columns, path: str) -> str:
    """Returns the delimiter under which the header fits best, and the rows are most alike."""

    def merit(delimiter: str) -> tuple[int, bool, float]:
        """Returns the number of roles found, whether it looks like a table, and a tie-breaker."""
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
    """Returns whether the quotes in a tab-separated file are just characters, as in GLUE's."""
    lines, copy = itertools.tee(file.peek_lines())
    literal = False  # whether a quote has been seen in a cell that is not quoted
    escaped = False  # whether a cell has been seen that needed its quoting
    chars = 0
    width = 0
    try:
        for cells in _reader(copy, "\t", strict=True):
            line_count = 1 + "".join(cells).count("\n")
            raw = [line.rstrip("\r\n") for line in itertools.islice(lines, line_count)]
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


def _parse(
    lines: Iterable[str], delimiter: str, quoting: int, path: str, **options: Any
) -> NumberedRows:
    reader = _reader(lines, delimiter, strict=True, quoting=quoting, **options)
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
    """Returns whether most rows have only ids and labels beside their text."""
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
    """Returns whether the lines are prose, which unlike a table has a space after a comma."""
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
    """Returns whether a file that is not named as a table starts with a header, or must be one."""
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


def _fasttext_rows(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbers the rows. doccano quotes one that has a comma, a quote or a line end, as in a CSV."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        held = [(number, line)]
        if _OPENS_A_QUOTE.fullmatch(line):
            for later in itertools.islice(numbered, _MOST_QUOTED_LINES):
                held.append(later)
                if later[1].count('"') % 2:
                    break
        quoted = _QUOTED_ROW.fullmatch("".join(text for _, text in held))
        if quoted and FASTTEXT_PREFIX in quoted[1]:
            yield number, quoted[1].replace('""', '"')
        else:
            yield from held


def _is_fasttext(head: Sequence[str], wanted: Columns) -> bool:
    """Returns whether the lines are fastText's, and not a table whose labels have its prefix."""
    lines = [line.strip() for _, line in _fasttext_rows(head) if line.strip()]
    if not lines or _FASTTEXT_LABEL.match(lines[0]):
        return bool(lines)
    named = set(map(columns.plain, wanted.named)) - {""}
    for line in itertools.takewhile(lambda line: FASTTEXT_PREFIX not in line, lines):
        if not named.isdisjoint(map(columns.plain, _ANY_DELIMITER.split(line))):
            return False
    labelled = sum(FASTTEXT_PREFIX in line and bool(_FASTTEXT_LABEL.search(line)) for line in lines)
    if labelled <= len(lines) / 2:
        return False
    has_header = any(map(columns.is_usual_name, _ANY_DELIMITER.split(lines[0])))
    return FASTTEXT_PREFIX in lines[0] or not has_header


def _read_fasttext(file: TextFile, wanted: Columns) -> Cells:
    def labelled_rows() -> NumberedRows:
        for number, line in _fasttext_rows(file.lines()):
            if not line.isspace():
                pieces = _FASTTEXT_LABEL.split(line)
                names = pieces[1::2]
                yield number, ["".join(pieces[::2]), names[0] if len(names) == 1 else names or None]

    if wanted.reads_labels:
        return Cells({"text": (EACH_LINE,), "label": (FASTTEXT_PREFIX,)}, labelled_rows())
    texts = (
        (number, [_FASTTEXT_LABEL.sub("", line)]) for number, line in _fasttext_rows(file.lines())
    )
    return Cells({"text": (EACH_LINE,)}, texts)


def each_line(file: TextFile) -> Cells:
    return Cells(
        {"text": (EACH_LINE,)}, enumerate(([line.rstrip("\r\n")] for line in file.lines()), 1)
    )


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
    """Reads a table with any delimiter, JSON or fastText's lines. Plain text has a row a line."""
    if json_rows.is_json(file):
        return json_rows.read(file, wanted)
    if wanted.spans and conll.is_conll(file, wanted):
        return conll.read(file, wanted)
    head = _head(file)
    if len(head) < _HEAD_LINES and not "".join(head).strip():
        return Cells({}, iter(()))
    if not wanted.numbered and _is_fasttext(head, wanted):
        return _read_fasttext(file, wanted)
    delimiter = _find_delimiter(head, wanted, file.path)
    if may_be_plain and not _is_table(head, delimiter, wanted, file.path):
        return each_line(file)
    # A table of one column has no tabs, and only its name says that it is a TSV.
    has_tabs = files.split_suffix(file.path)[1] in (".tsv", ".tab") or "\t" in "".join(head)
    quoting: int = csv.QUOTE_MINIMAL
    if delimiter == "\t" and has_tabs and _has_bare_quotes(file):
        log.info("%s: its quotes are read as text, and not as quoting.", file.path)
        quoting = csv.QUOTE_NONE
    # Offsets count a space at the start of a text, unless the file puts one after every delimiter.
    keeps_spaces = wanted.spans and f"{delimiter} " not in head[0]
    options = {"skipinitialspace": False} if keeps_spaces else {}
    rows = _parse(file.lines(), delimiter, quoting, file.path, **options)
    return headers.below_header(rows, wanted, file.path, delimited=True)
