"""Reads the rows of a file in any format, for corpora, tasks and prediction alike."""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

from tlm_jax.kinds import spans
from tlm_jax.read import (
    annotation_tools,
    columns,
    conll,
    datasets,
    delimited,
    files,
    json_rows,
    parquet,
    workbooks,
)
from tlm_jax.read.columns import EACH_FILE, EACH_LINE, Cells, Columns, NumberedRows
from tlm_jax.read.files import File, TextFile, UnreadableFileError

# Full-width, circled and "mathematical" letters, and half-width kana.
_STYLED_WORD = re.compile(
    "[\uff21-\uff3a\uff41-\uff5a\uff66-\uff9f\u24b6-\u24e9\U0001d400-\U0001d6a3]{2}"
)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_EAST_ASIAN = re.compile("[\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]")


class TextFormat(NamedTuple):
    suffixes: tuple[str, ...]
    read: Callable[[TextFile, Columns], Cells]


class BinaryFormat(NamedTuple):
    suffixes: tuple[str, ...]
    read: Callable[[IO[bytes], Columns, str], Cells]  # gets a file that can seek, and its path
    signature: bytes  # the bytes that such a file starts with, whatever its name


_PLAIN_TEXT = TextFormat((".txt", ".text", ".md"), partial(delimited.read, may_be_plain=True))

# A new format is one entry here.
FORMATS: tuple[TextFormat | BinaryFormat, ...] = (
    TextFormat((".jsonl", ".ndjson", ".json"), json_rows.read),
    TextFormat((".csv", ".tsv", ".tab"), delimited.read),
    BinaryFormat((".parquet", ".pq"), parquet.read, b"PAR1"),
    BinaryFormat((".xlsx",), workbooks.read, b"PK\x03\x04"),
    TextFormat(conll.SUFFIXES, conll.read),
    _PLAIN_TEXT,
)
SUFFIXES = {suffix: format for format in FORMATS for suffix in format.suffixes}


class LabelColumns(dict[str, Any]):
    """Maps the name of each label column to its cell, in a row that has several."""


class SpanCell(NamedTuple):
    """Holds the label of a row of entities, and the list of its words if it has one."""

    value: Any
    words: list[Any] | None


class Row(NamedTuple):
    """Holds one row. `line` counts from 1, and is the row's number in a format with no lines."""

    line: int
    text: str
    pair: str | None
    label: Any


class Table(NamedTuple):
    columns: dict[str, str]  # the names of the columns that were chosen for each role, with commas
    rows: Iterator[Row]
    class_names: tuple[str, ...] = ()  # those that the file gives to the labels 0, 1, 2…
    kept: Iterator[Sequence[Any]] | None = None  # beside `rows`, the cells of `Columns.keep`


def clean_cell(value: Any, path: str = "", line: int = 0) -> str:
    """Returns a cell as composed, stripped text. An empty cell gives an empty text."""
    if not isinstance(value, str):
        if isinstance(value, list | dict):
            raise UnreadableFileError(
                f"{path}, line {line}: the text is a {type(value).__name__}. Each row must hold "
                "one text: name it by a dotted path such as --text_column text.body, or from "
                "pandas, save JSON with orient='records'."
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


def clean_text(value: Any, path: str = "", line: int = 0) -> str:
    """Returns a cell as the text that a model reads, in training and in prediction alike.

    Words in styled letters get plain ones, or a model would know none of them. Chinese, Japanese
    and Korean stay as they are, since full-width forms are part of their ordinary spelling.
    """
    text = clean_cell(value, path, line)
    if text.isascii() or unicodedata.is_normalized("NFKC", text):  # the quick tests come first
        return text
    if not _STYLED_WORD.search(text) or _EAST_ASIAN.search(text):
        return text
    return unicodedata.normalize("NFKC", text).strip()


def as_given(value: Any, path: str = "", line: int = 0) -> str:
    """Returns a cell as the text that offsets count in. Half of an emoji stays one character."""
    if not isinstance(value, str):
        return clean_cell(value, path, line)
    if len(value) > spans.MOST_CHARACTERS:
        where = f"{path}, line {line}: the text" if path else "A text"
        raise UnreadableFileError(
            f"{where} has {len(value):,} characters, and spans are marked in at most "
            f"{spans.MOST_CHARACTERS:,}. Cut it into several."
        )
    return value if value.isascii() else _HALF_A_CHARACTER.sub("\ufffd", value)


def joined(texts: Iterable[str]) -> str:
    """Joins several columns into one text, with a line for each that is not empty."""
    return "\n".join(filter(None, texts))


def _a_cell_for_each_role(cells: Cells, path: str) -> NumberedRows:
    keys = cells.names.get("label", ())
    if len(set(keys)) < len(keys):
        keys = tuple(f"{name} {number}" for number, name in enumerate(keys, 1))
    for line, row in cells.rows:
        remaining = iter(row)
        merged: list[Any] = []
        for role, names in cells.names.items():
            own = list(itertools.islice(remaining, len(names)))
            if role != "label":
                merged.append(joined(clean_text(cell, path, line) for cell in own))
            elif len(names) > 1:
                merged.append(LabelColumns(zip(keys, own, strict=True)))
            else:
                merged.append(own[0])
        yield line, merged


def _rows(cells: Cells, path: str) -> Iterator[Row]:
    has_pair = "pair" in cells.names
    has_label = "label" in cells.names
    has_several = any(len(names) > 1 for names in cells.names.values())
    rows = _a_cell_for_each_role(cells, path) if has_several else cells.rows
    for line, row in rows:  # the text, then any second text, then any label
        text = clean_text(row[0], path, line)
        pair = clean_text(row[1], path, line) if has_pair else None
        yield Row(line, text, pair, row[-1] if has_label else None)


def _rows_of_spans(cells: Cells, path: str) -> Iterator[Row]:
    for role, names in cells.names.items():
        if len(names) > 1:
            raise columns.ColumnError(f"{path}: spans take one {role} column, not {len(names)}.")
    by_words = any(map(columns.are_words, cells.names.get("text", ())))
    for line, row in cells.rows:
        own = dict(zip(cells.names, row, strict=True))
        words = conll.words_in(own["text"] if by_words else own.get("words"))
        if by_words and words is not None:
            own["text"] = conll.joined([as_given(word, path, line) for word in words])[0]
        label = SpanCell(own["label"], words) if "label" in own else None
        yield Row(line, as_given(own["text"], path, line), None, label)


def is_plain_text(name: str) -> bool:
    """Returns whether a file's name is not that of a table."""
    return SUFFIXES.get(files.split_suffix(name)[1], _PLAIN_TEXT) is _PLAIN_TEXT


def _each_file(file: TextFile) -> Cells:
    blocks = []
    chars = 0
    for block in file.blocks:
        blocks.append(block)
        chars += len(block)
        if chars > files.MAX_ROW_CHARS:
            raise files.row_too_long(file.path, 1)
    return Cells({"text": (EACH_FILE,)}, iter([(1, ["".join(blocks).removeprefix("\ufeff")])]))


def _find_format(head: bytes, path: str) -> TextFormat | BinaryFormat:
    for format in FORMATS:
        if isinstance(format, BinaryFormat) and head.startswith(format.signature):
            return format
    return SUFFIXES.get(files.split_suffix(path)[1], _PLAIN_TEXT)


@contextlib.contextmanager
def _open_cells(path: str, wanted: Columns) -> Iterator[Cells]:
    if path.startswith(datasets.TFDS):
        yield json_rows.from_objects(datasets.tfds_rows(path), wanted, path)
        return
    with files.open_bytes(path) as stream:
        format = _find_format(stream.peek(), path)
        as_text = partial(TextFile, stream, path, wanted.encoding, keeps_size=wanted.spans)
        if wanted.text == EACH_FILE:
            yield _each_file(as_text())
        elif wanted.text == EACH_LINE:
            yield delimited.each_line(as_text())
        elif isinstance(format, TextFormat):
            yield format.read(as_text(), wanted)
        else:
            with files.seekable(path, stream, format.signature) as file:
                yield format.read(file, wanted, path)


def _with_kept_apart(cells: Cells) -> tuple[Cells, Iterator[Sequence[Any]] | None]:
    names = dict(cells.names)
    count = len(names.pop("keep", ()))
    if not count:
        return cells, None
    rows, copy = itertools.tee(cells.rows)
    rest = ((line, row[:-count]) for line, row in rows)
    return Cells(names, rest, cells.class_names), (row[-count:] for _, row in copy)


@contextlib.contextmanager
def open_table(file: File, wanted: Columns) -> Iterator[Table]:
    """Streams a file's rows. A row that has no text is kept, with an empty one."""
    with _open_cells(file.path, wanted) as cells:
        cells, kept = _with_kept_apart(cells)
        if "answer" in cells.names:
            cells = annotation_tools.without_refused_labels(cells, file.path, wanted.spans)
        chosen = {role: ",".join(dict.fromkeys(names)) for role, names in cells.names.items()}
        rows = itertools.islice(
            (_rows_of_spans if wanted.spans else _rows)(cells, file.path), file.max_rows
        )
        yield Table(chosen, rows, cells.class_names, kept)
