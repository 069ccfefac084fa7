"""Reads CoNLL's layout: a word and its tags on each line, and an empty line after each sentence."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from tlm_jax.kinds import scripts
from tlm_jax.read import advice, columns
from tlm_jax.read.columns import ITS_TAGS, ITS_WORDS, Cells, ColumnError, Columns, NumberedRows
from tlm_jax.read.files import TextFile, UnreadableFileError
from tlm_jax.store.progress import excerpt, log

SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
TAG = re.compile(r"(?i:O|([BIMELSU])(?:[-_](\S.*))?)")  # the part of a span, and its type

_HEAD_LINES = 5000
_NEW_DOCUMENT = "-DOCSTART-"
_CHUNKS = {"I-NP", "I-VP"}, {"B-NP", "B-VP"}  # CoNLL-2003 has a column of these before its entities
_HEADINGS = {"tag", "tags", "label", "labels", "ner", "nertag", "nertags", "entity"}


def joined(words: Sequence[str]) -> tuple[str, list[int]]:
    """Returns the words as a text, and where each starts. A script with no spaces gets none."""
    parts = []
    starts = []
    size = 0
    for before, word in itertools.pairwise(["", *words]):
        is_glued = not size or (scripts.is_unspaced(before[-1:]) and scripts.is_unspaced(word[:1]))
        parts.append(word if is_glued else f" {word}")
        size += len(parts[-1])
        starts.append(size - len(word))
    return "".join(parts), starts


def _cells(line: str) -> list[str]:
    line = line.rstrip("\r\n\t ")
    if not line.strip() or line.startswith(_NEW_DOCUMENT):
        return []
    return [cell.strip(" ") for cell in re.split("\t" if "\t" in line else " +", line)]


def _tag_columns(rows: Sequence[list[str]]) -> dict[int, int]:
    """Returns the columns of tags, counted from the end, and how many words each has in spans."""
    found = {}
    for place in range(-1, -1 - min(map(len, rows), default=0), -1):
        cells = [row[place] for row in rows]
        # A column of Chinese or of parts of speech has no `O`, and one of initials has no types.
        sure = sum(cell.upper() == "O" or bool(TAG.fullmatch(cell) and cell[1:]) for cell in cells)
        if 2 * sure > len(rows) and not any(chunks <= set(cells) for chunks in _CHUNKS):
            found[place] = sum(cell.upper() != "O" for cell in cells)
    return found


def _head(file: TextFile) -> list[list[str]]:
    """Returns the first rows that have the usual number of cells."""
    lines = itertools.islice(file.peek_lines(), _HEAD_LINES)
    rows = [cells for line in lines if (cells := _cells(line)) and not line.startswith("#")]
    widths = sorted(map(len, rows))
    return [row for row in rows if len(row) == widths[len(widths) // 2]]


def is_conll(file: TextFile) -> bool:
    """Returns whether a file of another name has this layout."""
    rows = _head(file)
    is_of_words = sum(" " in cell for row in rows for cell in row) <= len(rows) / 10
    return bool(rows) and len(rows[0]) > 1 and is_of_words and bool(_tag_columns(rows))


def _choose(rows: Sequence[list[str]], wanted: Columns, path: str) -> tuple[int, int | None]:
    """Returns the column of the words, and that of the tags counted from the end, if any."""
    width = len(rows[0])
    tags = _tag_columns(rows) if width > 1 else {}
    numbers = [i for i in range(width) if all(row[i].isdecimal() for row in rows)]
    word = next((i for i in range(width) if i - width not in tags and i not in numbers), 0)
    tag = max(tags, key=tags.__getitem__, default=None)
    for role, given in {"text": wanted.text, "label": wanted.label}.items():
        if given and not (given.isdecimal() and int(given) < width):
            flag = wanted.flag(role)
            raise ColumnError(f"{path} is CoNLL, so {flag} takes a number from 0 to {width - 1}.")
    if wanted.label:
        tag = int(wanted.label) - width
    elif tag and len(tags) > 1 and wanted.reads_labels:
        message = "%s has several columns of tags. Number %d is read, and %s changes that."
        log.warning(message, path, width + tag, wanted.flag("label"))
    return int(wanted.text or word), tag


def _sentences(
    lines: Iterable[str], word: int, tag: int | None, width: int, path: str
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yields each sentence's first line, its words, and their tags if there is a column of them."""
    numbered = enumerate(map(_cells, lines), 1)
    for is_sentence, group in itertools.groupby(numbered, lambda row: bool(row[1])):
        rows: list[tuple[int, str, str]] = []
        for line, cells in group if is_sentence else ():
            is_tagged = tag and len(cells) > max(1, -tag - 1) and TAG.fullmatch(cells[tag])
            is_plain = len(cells) == width and " " not in cells[0]
            if cells[0].startswith("#") and not (is_tagged if tag else is_plain) and not rows:
                continue  # a comment
            if line == 1 and tag and not is_tagged and columns.plain(cells[-1]) in _HEADINGS:
                continue
            if tag and len(cells) < width:
                raise UnreadableFileError(
                    f"{path}, line {line}: '{excerpt(' '.join(cells))}' has {len(cells)} of the "
                    f"{width} columns. Give each word its tag, or delete the line."
                )
            rows.append((line, cells[min(word, len(cells) - 1)], cells[tag] if tag else ""))
        if rows:
            yield rows[0][0], [row[1] for row in rows], [row[2] for row in rows]


def read(file: TextFile, wanted: Columns) -> Cells:
    """A task of spans gets lists of words and of tags. Anything else gets each sentence's text."""
    if not (head := _head(file)):
        return Cells({}, iter(()))
    word, tag = _choose(head, wanted, file.path)
    if wanted.labels == "required" and not (wanted.spans and tag):
        lacking = "No column has tags such as O, B-PER and I-PER."
        raise ColumnError(f"{file.path}: {advice.TOKEN_LABELS if tag else lacking}")
    sentences = _sentences(file.lines(), word, tag, len(head[0]), file.path)
    if wanted.spans and wanted.reads_labels and tag:
        rows: NumberedRows = ((line, cells) for line, *cells in sentences)
        return Cells({"text": (ITS_WORDS,), "label": (ITS_TAGS,)}, rows)
    return Cells({"text": (ITS_WORDS,)}, ((line, [joined(its)[0]]) for line, its, _ in sentences))
