"""The layout of fastText: a text a line, in which each word `__label__NAME` is a label."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from tlm_jax.readers import columns
from tlm_jax.readers.columns import EACH_LINE, Cells, Columns, NumberedRows
from tlm_jax.readers.decoding import TextFile

_PREFIX = "__label__"
_MOST_LINES = 10_000  # of one quoted text
# Files that were made from a CSV keep its comma after the label.
_LABEL = re.compile(rf"(?<![^\s,]){_PREFIX}([^\s,]+)(?:\s*,)?\s*")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"\s*')
_OPENS_A_QUOTE = re.compile(rf'"{_PREFIX}(?:[^"]|"")*+')


def _unquoted(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbers the rows. doccano quotes one that has a comma, a quote or a line end, as in a CSV."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        held = [(number, line)]
        if _OPENS_A_QUOTE.fullmatch(line):
            for later in itertools.islice(numbered, _MOST_LINES):
                held.append(later)
                if later[1].count('"') % 2:
                    break
        quoted = _QUOTED.fullmatch("".join(text for _, text in held))
        if quoted and _PREFIX in quoted[1]:
            yield number, quoted[1].replace('""', '"')
        else:
            yield from held


def marks_in(cell: str) -> tuple[str, ...]:
    """The words of a table's cell, if each has the prefix."""
    words = tuple(cell.replace(",", " ").split())
    return words if all(word.startswith(_PREFIX) for word in words) else ()


def is_layout(head: Sequence[str], wanted: Columns) -> bool:
    """Of a file's first lines. A table whose labels have the prefix has a header above them."""
    lines = [line.strip() for _, line in _unquoted(head) if line.strip()]
    if not lines or _LABEL.match(lines[0]):
        return bool(lines)
    named = set(map(columns.plain, wanted.named)) - {""}
    for line in itertools.takewhile(lambda line: _PREFIX not in line, lines):
        if not named.isdisjoint(map(columns.plain, re.split("[\t;,|]", line))):
            return False
    labelled = sum(_PREFIX in line and bool(_LABEL.search(line)) for line in lines)
    if labelled <= len(lines) / 2:
        return False
    return _PREFIX in lines[0] or not any(map(columns.is_usual_name, re.split("[\t;,|]", lines[0])))


def read(file: TextFile, wanted: Columns) -> Cells:
    def labelled_rows() -> NumberedRows:
        for number, line in _unquoted(file.lines()):
            if not line.isspace():
                pieces = _LABEL.split(line)
                names = pieces[1::2]
                yield number, ["".join(pieces[::2]), names[0] if len(names) == 1 else names or None]

    if wanted.reads_labels:
        return Cells({"text": (EACH_LINE,), "label": (_PREFIX,)}, labelled_rows())
    texts = ((number, [_LABEL.sub("", line)]) for number, line in _unquoted(file.lines()))
    return Cells({"text": (EACH_LINE,)}, texts)
