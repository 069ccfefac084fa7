"""Reads CoNLL's layout: a word and its tags on each line, and an empty line after each sentence."""

import ast
import contextlib
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tlm_jax.kinds import scripts
from tlm_jax.read import advice, columns
from tlm_jax.read.columns import ITS_WORDS, Cells, ColumnError, Columns, NumberedRows
from tlm_jax.read.files import TextFile, UnreadableFileError
from tlm_jax.store.progress import excerpt, log

SUFFIXES = (".conll", ".conll03", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
TAG = re.compile(r"(?i:O|([BIMELSU])(?:[-_](\S.*))?)")  # the part of a span, and its type

_HEAD_LINES = 5000
_SHARE_OF_CHUNKS = 0.7
_NEW_DOCUMENT = "-DOCSTART-"
_OF_LABEL_STUDIO = " -X- _ "  # stands between a word and its tag, which may have spaces
_HEADINGS = {"word", "words", "token", "tokens", "tag", "tags", "label", "labels", "ner", "nertags"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


def words_in(cell: Any) -> list[Any] | None:
    """Returns the words of a cell that is a list of them, or spells one as pandas does."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return list(map(ast.literal_eval, _QUOTED.findall(cell)))
    return cell if isinstance(cell, list) else None


def joined(words: Sequence[str]) -> tuple[str, list[int]]:
    """Returns the words as a text, and where each starts. A script with no spaces gets none.

    Nor does a text that is given a character at a time, as Chinese and Korean often are.
    """
    is_spelt = all(len(word) < 2 for word in words) and not "".join(words).isascii()
    parts = []
    starts = []
    size = 0
    for before, word in itertools.pairwise(["", *words]):
        is_glued = not size or (scripts.is_unspaced(before[-1:]) and scripts.is_unspaced(word[:1]))
        parts.append(word if is_glued or (is_spelt and word) else f" {word}")
        size += len(parts[-1])
        starts.append(size - len(word))
    return "".join(parts), starts


def _cells(line: str) -> list[str]:
    line = line.rstrip("\r\n\t ")
    if not line.strip() or line.startswith(_NEW_DOCUMENT):
        return []
    between = next((its for its in ("\t", _OF_LABEL_STUDIO) if its in line), " +")
    return [cell.strip(" ") for cell in re.split(between, line)]


def _tag_columns(rows: Sequence[list[str]]) -> dict[int, float]:
    """Returns the columns of tags, counted from the end, and each one's share of words in spans."""
    found = {}
    for place in range(-1, -1 - min(map(len, rows), default=0), -1):
        cells = [row[place] for row in rows]
        # A column of Chinese or of parts of speech has no `O`, and one of initials has no types.
        sure = sum(cell.upper() == "O" or bool(TAG.fullmatch(cell) and cell[1:]) for cell in cells)
        if 2 * sure > len(rows):
            found[place] = sum(cell.upper() != "O" for cell in cells) / len(rows)
    return found


def _head(file: TextFile) -> list[list[str]]:
    """Returns the first rows that have the usual number of cells."""
    lines = itertools.islice(file.peek_lines(), _HEAD_LINES)
    rows = [cells for line in lines if (cells := _cells(line)) and not line.startswith("#")]
    widths = sorted(map(len, rows))
    return [row for row in rows if len(row) == widths[len(widths) // 2]]


def is_conll(file: TextFile, wanted: Columns) -> bool:
    """Returns whether a file of another name has this layout. A task's test may have no tags."""
    rows = _head(file)
    if not rows or sum(" " in row[0] for row in rows) > len(rows) / 10:
        return False
    if len(rows[0]) == 1:
        return wanted.labels == "optional" and wanted.hints.get("text") == ITS_WORDS
    return bool(_tag_columns(rows))


def _choose(rows: Sequence[list[str]], wanted: Columns, path: str) -> tuple[int, int | None]:
    """Returns the column of the words, and that of the tags counted from the end, if any."""
    width = len(rows[0])
    for role, given in {"text": wanted.text, "label": wanted.label}.items():
        if given and not (given.isdecimal() and int(given) < width):
            flag = wanted.flag(role)
            raise ColumnError(f"{path} is CoNLL, so {flag} takes a number from 0 to {width - 1}.")
    tags = _tag_columns(rows) if width > 1 else {}
    numbers = [i for i in range(width) if all(row[i].isdecimal() for row in rows)]
    others = (i for i in range(width) if i - width not in tags and i not in numbers)
    word = int(wanted.text or next(others, 0))
    if wanted.label:
        return word, int(wanted.label) - width
    if as_in_train := [i for i in tags if f"column {width + i}" == wanted.hints.get("label")]:
        return word, as_in_train[0]
    # Chunks, as in CoNLL-2003, cover nearly every word. Nested entities are rarer than the outer.
    choices = [place for place, share in tags.items() if share < _SHARE_OF_CHUNKS] or tags
    tag = max(choices, key=tags.__getitem__, default=None)
    if tag and len(choices) > 1 and wanted.spans and wanted.labels == "required":
        message = "%s has several columns of tags. Number %d is read, and %s changes that."
        log.warning(message, path, width + tag, wanted.flag("label"))
    return word, tag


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
            if line == 1 and tag and not is_tagged and _HEADINGS & set(map(columns.plain, cells)):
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
        return Cells({"text": (ITS_WORDS,), "label": (f"column {len(head[0]) + tag}",)}, rows)
    return Cells({"text": (ITS_WORDS,)}, ((line, [joined(its)[0]]) for line, its, _ in sentences))
