"""The one reader of rows, for corpora, tasks and prediction, whatever the file's format."""

import contextlib
import itertools
import math
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from io import BufferedReader
from typing import Any, NamedTuple

from tlm_jax.data import binary_tables, columns, files, grids, json_rows, tfds
from tlm_jax.data.columns import ColumnError, Columns
from tlm_jax.data.decoding import Text
from tlm_jax.data.files import File, UnreadableFileError
from tlm_jax.data.grids import Grid
from tlm_jax.progress import log

EACH_LINE = "each line"  # stands for the column's name in plain text

_JSON_START = re.compile(r'\s*(\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$))')
_HEAD_LINES = 200


class Row(NamedTuple):
    """`line` counts from 1, and is the row's number in formats that have no lines."""

    line: int
    text: str
    pair: str | None
    label: Any


class Table(NamedTuple):
    columns: dict[str, str]  # the name of the column that was chosen for each role
    rows: Iterator[Row]


def clean_text(value: Any, path: str = "", line: int = 0) -> str:
    """A cell as composed, stripped text. An empty cell gives an empty text."""
    if not isinstance(value, str):
        if isinstance(value, list | dict):
            raise UnreadableFileError(
                f"{path}, line {line}: the text is a {type(value).__name__}. Each row must hold "
                "one text: from pandas, save JSON with orient='records'."
            )
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        value = "" if value is None or value != value else str(value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # half of an emoji, cut by the program that wrote the file
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        value = unicodedata.normalize("NFC", value)
    if len(value) > files.MAX_ROW_CHARS:
        raise files.row_too_long(path, line)
    return value.strip().strip("\0").strip()


def _table(names: dict[str, str], positions: Sequence[int], grid: Grid, path: str) -> Table:
    place = dict(zip(names, positions, strict=True))
    text, pair, label, width = place["text"], place.get("pair"), place.get("label"), max(positions)

    def rows() -> Iterator[Row]:
        for line, cells in grid:
            if len(cells) <= width:
                cells = [*cells, *[None] * (width + 1)]
            yield Row(
                line,
                clean_text(cells[text], path, line),
                None if pair is None else clean_text(cells[pair], path, line),
                None if label is None else cells[label],
            )

    return Table(names, rows())


def _from_grid(grid: Grid, wanted: Columns, path: str, *, delimited: bool = True) -> Table:
    head = list(itertools.islice(grid, grids.HEAD_ROWS))
    header = grids.find_header(head, wanted, path)
    names = {role: header.names[i] for role, i in header.chosen.items()}
    most_cells = len(header.names) * grids.is_rectangle(head, header) if delimited else math.inf
    rows = grids.below_header(itertools.chain(head, grid), header, path, most_cells)
    return _table(names, list(header.chosen.values()), rows, path)


def _from_objects(values: json_rows.Values, wanted: Columns, path: str) -> Table:
    def as_object(line: int, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict | str):
            raise UnreadableFileError(f"{path}, line {line}: a row must be a JSON object.")
        return value if isinstance(value, dict) else {"text": value}

    head = list(itertools.islice(values, grids.HEAD_ROWS))
    if not head:
        return Table({}, iter(()))
    spellings: dict[str, str] = {}
    for line, value in head:
        for key in as_object(line, value):
            spellings.setdefault(columns.plain(key), key)
    keys = list(spellings.values())
    names = {role: keys[i] for role, i in columns.choose(keys, wanted, path).items()}

    def cells() -> Grid:
        picked = list(names.values())
        for line, value in itertools.chain(head, values):
            try:
                row = [value[key] for key in picked]
            except (KeyError, TypeError):
                loose = {columns.plain(key): cell for key, cell in as_object(line, value).items()}
                row = [loose.get(columns.plain(key)) for key in picked]
            yield line, row

    return _table(names, range(len(names)), cells(), path)


def _has_header(head: list[str], wanted: Columns, path: str) -> bool:
    delimiter = grids.find_delimiter(head, wanted, path)
    try:
        header = grids.find_header(list(grids.parse(head[:1], delimiter, True, path)), wanted, path)
    except (ColumnError, UnreadableFileError):
        return False
    return len(header.names) > 1 and all(len(name.split()) <= 3 for name in header.names)


def _spooled(lines: Iterator[str], stack: contextlib.ExitStack) -> Callable[[], Iterator[str]]:
    copy = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n"))  # noqa: SIM115
    copy.writelines(lines)

    def again() -> Iterator[str]:
        copy.seek(0)
        return iter(copy.readline, "")

    return again


def _from_delimited(
    head: list[str], rest: Iterator[str], wanted: Columns, path: str, stack: contextlib.ExitStack
) -> Table:
    delimiter = grids.find_delimiter(head, wanted, path)
    lines: Iterator[str] = itertools.chain(head, rest)
    bare = False
    named_tsv = files.split_suffix(path)[1] in (".tsv", ".tab")
    if delimiter == "\t" and (named_tsv or any("\t" in line for line in head)):
        if files.is_pipe(path):
            again = _spooled(lines, stack)
            bare, lines = grids.has_bare_quotes(again()), again()
        else:
            with files.open_bytes(path) as stream:
                bare = grids.has_bare_quotes(Text(stream, path, wanted.encoding).lines())
    if bare:
        log.info("%s: its quotes are read as text, and not as quoting.", path)
    return _from_grid(grids.parse(lines, delimiter, bare, path), wanted, path)


def _from_text(text: Text, form: str, wanted: Columns, stack: contextlib.ExitStack) -> Table:
    path, first = text.path, 1
    start = text.piece(first, json_rows.PIECE_CHARS)
    while start.isspace() and start.endswith("\n") and first < _HEAD_LINES:
        first += 1
        start = text.piece(first, json_rows.PIECE_CHARS)
    if form == "json" or _JSON_START.match(start):
        one_a_line = start.strip() != "{" and not start.lstrip().startswith("[")
        read = json_rows.from_lines if one_a_line else json_rows.from_stream
        return _from_objects(read(text, start, first), wanted, path)
    rest = text.lines(start, first)
    head = ["\n"] * (first - 1)
    for line in rest:
        head.append(line)
        if len(head) >= _HEAD_LINES or sum(map(len, head)) > files.MAX_ROW_CHARS:
            break
    if not any(line.strip() for line in head) and len(head) < _HEAD_LINES:
        return Table({}, iter(()))
    needs_columns = (
        wanted.labels == "required" or wanted.numbered or wanted.pair.lower() not in ("", "none")
    )
    if form == "delimited" or needs_columns or _has_header(head, wanted, path):
        return _from_delimited(head, rest, wanted, path, stack)
    lines = ((number, (line,)) for number, line in enumerate(itertools.chain(head, rest), 1))
    return _table({"text": EACH_LINE}, [0], lines, path)


def _from_stream(
    stream: BufferedReader, path: str, wanted: Columns, stack: contextlib.ExitStack
) -> Table:
    form, signature = files.FORMATS.get(files.split_suffix(path)[1], "text"), stream.peek(4)[:4]
    if signature == binary_tables.PARQUET_SIGNATURE or form == "parquet":
        file = stack.enter_context(binary_tables.seekable(path, stream, signature))
        names, grid = binary_tables.read_parquet(file, wanted, path)
        return _table(names, range(len(names)), grid, path)
    if signature == binary_tables.ZIP_SIGNATURE or form == "xlsx":
        file = stack.enter_context(binary_tables.seekable(path, stream, signature))
        return _from_grid(binary_tables.read_workbook(file, path), wanted, path, delimited=False)
    return _from_text(Text(stream, path, wanted.encoding), form, wanted, stack)


@contextlib.contextmanager
def open_table(file: File, wanted: Columns) -> Iterator[Table]:
    """Streams a file's rows. One with no text is kept, with an empty text."""
    with contextlib.ExitStack() as stack:
        if file.path.startswith(tfds.SCHEME):
            table = _from_objects(tfds.rows(file.path), wanted, file.path)
        else:
            stream = stack.enter_context(files.open_bytes(file.path))
            table = _from_stream(stream, file.path, wanted, stack)
        yield Table(table.columns, itertools.islice(table.rows, file.max_rows))
