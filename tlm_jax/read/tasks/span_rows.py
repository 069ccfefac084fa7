"""Reads the files of a task of entities. Texts stay as they are, since offsets count in them."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds import spans
from tlm_jax.kinds.label_names import count_names
from tlm_jax.read import advice, annotation_tools, columns, conll, tables
from tlm_jax.read.columns import ColumnError, Columns
from tlm_jax.read.files import File
from tlm_jax.read.tasks import labels, row_facts, rows, span_cells
from tlm_jax.read.tasks.rows import BySplit, FileRows, Place
from tlm_jax.read.tasks.span_cells import Mark, TagError
from tlm_jax.store.escaping import from_csv_cell
from tlm_jax.store.progress import excerpt, log

_PART_LAST = re.compile(r"^(.+)[-_]([BI])$")
_DOCCANOS_COLUMNS = ("label", "labels")


def _wanted(options: TaskOptions, need: str, hints: Mapping[str, str] | None) -> Columns:
    wanted = rows.columns_of(options, need, hints)
    return dataclasses.replace(wanted, pair="none", spans=True, keeps_annotator=False)


def _is_of_spans(cell: tables.SpanCell, of_words: bool) -> bool:
    value = span_cells.as_list(cell.value)
    if tags := span_cells.as_tags(value):
        is_tagged = all(conll.TAG.fullmatch(str(tag)) for tag in tags)
        return cell.words is not None or (is_tagged and (of_words or len(tags) > 1))
    return isinstance(value, list) and bool(value)


def are_in(file: File, options: TaskOptions, failure: TlmError) -> bool:
    """Returns whether a file has spans or tags, after the `failure` to read labels of its texts."""
    try:
        with tables.open_table(file, _wanted(options, "optional", None)) as table:
            of_words = columns.are_words(table.columns.get("text", ""))
            return any(row.label and _is_of_spans(row.label, of_words) for row in table.rows)
    except TlmError as error:  # the one that has found its columns says more
        return isinstance(failure, ColumnError) and not isinstance(error, ColumnError)


@contextlib.contextmanager
def _at(part: FileRows, row: int) -> Iterator[None]:
    """Adds the row's place to an error. In CoNLL, that of a tag is its own line."""
    try:
        yield
    except labels.LabelError as error:
        file, line = part.places[row]
        if isinstance(error, TagError) and part.columns["text"] == columns.ITS_WORDS:
            line += error.word
        raise TlmError(f"{Place(file, line)}: {error}") from None


def _named(tags: Sequence[Any], class_names: Sequence[str]) -> list[str]:
    names = [labels.name_of(tag) for tag in tags]
    if not all(name.lstrip("-").isdecimal() for name in names):
        return [n if conll.TAG.fullmatch(n) else _PART_LAST.sub(r"\2-\1", n) for n in names]
    if not class_names:
        raise labels.LabelError(
            "the tags are numbers, and the file does not name them. Save the dataset with "
            "to_parquet, which keeps its ClassLabel, or write tags such as B-PER."
        )
    if wrong := [name for name in names if not 0 <= int(name) < len(class_names)]:
        raise labels.LabelError(f"the tag {wrong[0]} is none of the {len(class_names)} classes.")
    return [class_names[int(name)] for name in names]


def _marks(part: FileRows, cells: Sequence[tables.SpanCell]) -> tuple[list[list[Mark]], list[int]]:
    """Returns each row's marks, and the rows that gave them as offsets."""
    marks: list[list[Mark]] = [[] for _ in cells]
    tagged = {}
    by_offsets = []
    for row, cell in enumerate(cells):
        with _at(part, row):
            value = span_cells.as_list(cell.value)
            if tags := span_cells.as_tags(value):
                tagged[row] = _named(tags, part.class_names)
            elif value:
                marks[row] = span_cells.of_offsets(value)
                by_offsets.append(row)
    if len(tagged) > 1 and all(len(tags) == 1 for tags in tagged.values()):
        raise TlmError(f"{part.path}: {advice.A_WORD_A_ROW}")
    has_parts = span_cells.has_parts([tag for tags in tagged.values() for tag in tags])
    for row, tags in tagged.items():
        with _at(part, row):
            if words := cells[row].words:
                words = [tables.as_given(word) for word in words]
                part.texts[row], starts = conll.joined(words)
            else:
                found = list(re.finditer(r"\S+", part.texts[row]))
                words, starts = [word[0] for word in found], [word.start() for word in found]
            marks[row] = span_cells.of_tags(words, starts, tags, has_parts)
    return marks, by_offsets


def _in_characters(
    part: FileRows, marks: list[list[Mark]], rows: list[int], by_doccano: bool
) -> None:
    """Moves offsets that count UTF-16 units, as doccano's and older Label Studio's do.

    A row is read in the way that fits its words and quotes. If both fit, the other rows decide.
    """
    moved = {row: span_cells.from_utf16(part.texts[row], marks[row]) for row in rows}
    gains = {
        row: span_cells.misfit(part.texts[row], marks[row])
        - span_cells.misfit(part.texts[row], its)
        for row, its in moved.items()
        if its != marks[row]
    }
    lead = sum((gain > 0) - (gain < 0) for gain in gains.values()) or by_doccano
    chosen = [row for row, gain in gains.items() if (gain or lead) > 0]
    for row in chosen:
        marks[row] = moved[row]
    if chosen:
        log.info(f"{part.path}: the offsets of {len(chosen):,} rows count UTF-16 units.")


def _report_inside_words(part: FileRows) -> None:
    rows = zip(part.places, part.texts, part.labels, strict=True)
    every = [(place, text, span) for place, text, label in rows for span in spans.spans_in(label)]
    if inside := [found for found in every if spans.ends_inside_word(*found[1:])]:
        place, text, span = inside[0]
        log.warning(
            f"{part.path}: {len(inside):,} of {len(every):,} spans start or end inside a word, "
            f"first '{excerpt(text[span.start : span.end], 40)}' on line {place.line}. They are "
            "scored as they stand, so correct the offsets if they are slips."
        )


def _of_file(file: File, wanted: Columns, roles: Mapping[str, str], is_further: bool) -> FileRows:
    """An empty cell means no entities. In a further file, as of `suggest`, it is no label."""
    part, cells = rows.with_cells(file, wanted, roles)
    blanks = None, "", annotation_tools.UNANSWERED
    if wanted.labels == "optional" and all(not cell or cell.value in blanks for cell in cells):
        part.labels = [None] * len(cells)
        return part

    marks, by_offsets = _marks(part, cells)
    for row, text in enumerate(part.texts):  # a CSV of ours has an apostrophe before `@Ada`
        if (plain := from_csv_cell(text)) != text and (marks[row] or is_further):
            gain = span_cells.misfit(text, marks[row]) - span_cells.misfit(plain, marks[row])
            part.texts[row] = plain if (gain or is_further) > 0 else text
    first = span_cells.as_list(cells[by_offsets[0]].value) if by_offsets else None
    is_triple = isinstance(first, list) and isinstance(first[0], list)
    by_doccano = "start_offset" in str(first) or (
        is_triple and part.columns["label"] in _DOCCANOS_COLUMNS
    )
    _in_characters(part, marks, by_offsets, by_doccano)
    for row, (text, cell) in enumerate(zip(part.texts, cells, strict=True)):
        is_blank = is_further and cell.value in blanks
        with _at(part, row):
            found = span_cells.checked(text, marks[row])
        part.labels.append(None if is_blank or cell.value is annotation_tools.UNANSWERED else found)
    part.keep([bool(text.strip()) for text in part.texts], "text")
    remedy = "For a text with no entities, write []" if is_further else ""
    part.keep([label is not None for label in part.labels], "label", remedy)
    _report_inside_words(part)
    return part


def _of_further(file: File, options: TaskOptions, hints: Mapping[str, str]) -> FileRows:
    """Its columns are found by name, and its rows may do without weights."""
    by_name = dataclasses.replace(options, text_column="", label_column="", encoding="", sheet="")
    wanted = _wanted(by_name, "required", hints)
    roles = row_facts.columns_in(options)
    try:
        return _of_file(file, wanted, roles, is_further=True)
    except ColumnError:
        roles.pop(row_facts.WEIGHT, None)
        return _of_file(file, wanted, roles, is_further=True)


def read(
    groups: Mapping[str, Sequence[File]],
    more: Sequence[File],
    options: TaskOptions,
    hints: Mapping[str, str] | None,
    is_for_training: bool,
) -> BySplit:
    by_split: BySplit = {split: [] for split in groups}
    for split, group in groups.items():
        need = "optional" if split == "test" else "required"
        roles = row_facts.columns_in(options) if split == "train" else {}
        for file in group:
            part = _of_file(file, _wanted(options, need, hints), roles, is_further=False)
            part.check_not_empty("a text")
            by_split[split].append(part)
            hints = hints or part.columns
    for file in more:
        by_split["train"].append(_of_further(file, options, hints or {}))
        by_split["train"][-1].check_not_empty("a text and a label")
    if is_for_training:
        types = len(count_names(rows.labels_in(by_split["train"])))
        if not 0 < types <= spans.MOST_TYPES:
            raise TlmError(
                f"{by_split['train'][0].path} has {types:,} types of entity, and a task needs from "
                f"1 to {spans.MOST_TYPES}. Check --label_column."
            )
    return by_split
