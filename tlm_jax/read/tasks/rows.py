"""Holds the rows of one file of a task, each with its place, while their labels are worked out."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import Label, names_in
from tlm_jax.read import tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File
from tlm_jax.read.tasks import labels
from tlm_jax.store.progress import log

_PLACES_SHOWN = 10


class Place(NamedTuple):
    """Says where an example came from. `line` is the row's number in formats that have no lines."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


def _listed(places: Sequence[Place]) -> str:
    """Lists the first few places, for a message that has named their file if they share one."""
    shown = places[:_PLACES_SHOWN]
    more = ", …" if len(places) > len(shown) else ""
    if len({place.file for place in shown}) > 1:
        return ", ".join(place.file for place in shown) + more
    return "line " + ", ".join(str(place.line) for place in shown) + more


@dataclasses.dataclass
class FileRows:
    """Holds a file's rows in four parallel lists. Labels repeat, so each is worked on only once.

    Attributes:
        annotators: who labelled each row, if the file says so, until rows are left out.
        cells: for each role of `row_facts` that the file has a column for, each row's cell as text.
        written: the file's spelling of each whole number that it gives a point, as in `2.0`.
        marks_absence: whether the file says of each class that a row lacks it, as a vector does.
    """

    path: str
    columns: dict[str, str]
    class_names: tuple[str, ...] = ()
    texts: list[str] = dataclasses.field(default_factory=list)
    pairs: list[str | None] = dataclasses.field(default_factory=list)
    labels: list[Label | None] = dataclasses.field(default_factory=list)
    places: list[Place] = dataclasses.field(default_factory=list)
    annotators: list[str] = dataclasses.field(default_factory=list)
    cells: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    written: dict[Label, Label] = dataclasses.field(default_factory=dict)
    marks_absence: bool = False

    def distinct_labels(self) -> list[Label]:
        return [label for label in dict.fromkeys(self.labels) if label is not None]

    def relabel(self, change: Callable[[Label], Label | None]) -> None:
        changed: dict[Label | None, Label | None] = {None: None}
        changed.update((label, change(label)) for label in self.distinct_labels())
        self.labels = [changed[label] for label in self.labels]

    def replace(self, new: Mapping[Label, Label]) -> None:
        if new:
            self.relabel(lambda label: new.get(label, label))

    def error(self, label: Label, message: str) -> TlmError:
        """Returns an error that names the first row with that label."""
        return TlmError(f"{self.places[self.labels.index(label)]}: {message}")

    def check_not_empty(self, needed: str) -> None:
        if not self.texts:
            raise TlmError(f"{self.path} has no row with {needed}.")

    def keep(self, kept: Sequence[bool], lacking: str, advice: str = "") -> None:
        """Leaves out the rows that are not `kept`, and warns that they are `lacking` something."""
        if all(kept):
            return
        gone = [place for place, stays in zip(self.places, kept, strict=True) if not stays]
        where = str(gone[0].file if len(gone) == 1 else self.path)
        message = "%s: left out %d rows with no %s: %s.%s"
        log.warning(message, where, len(gone), lacking, _listed(gone), advice and f" {advice}")
        self.select(kept)

    def select(self, kept: Sequence[bool]) -> None:
        self.annotators = []
        self.cells = {role: list(itertools.compress(its, kept)) for role, its in self.cells.items()}
        self.texts = list(itertools.compress(self.texts, kept))
        self.pairs = list(itertools.compress(self.pairs, kept))
        self.labels = list(itertools.compress(self.labels, kept))
        self.places = list(itertools.compress(self.places, kept))


BySplit = dict[str, list[FileRows]]


def labels_in(parts: Iterable[FileRows]) -> list[Label]:
    """Returns the label of every row that has one."""
    return [label for part in parts for label in part.labels if label is not None]


def distinct_in(parts: Iterable[FileRows]) -> set[Label]:
    return {label for part in parts for label in part.distinct_labels()}


def all_parts(by_split: BySplit) -> list[FileRows]:
    return [part for parts in by_split.values() for part in parts]


def error_at(parts: Sequence[FileRows], name: str, message: str) -> TlmError:
    """Returns an error that names the first row that has `name` among its labels."""
    found = ((p, label) for p in parts for label in p.distinct_labels() if name in names_in(label))
    part, label = next(found)
    return part.error(label, message)


def named_missing(options: TaskOptions) -> set[str]:
    """Returns the names in `task.missing_labels`, in lower case."""
    if options.missing_labels == "auto":
        return set()
    return {labels.name_of(name).casefold() for name in options.missing_labels.split(",")} - {""}


def columns_of(
    options: TaskOptions, labels: Any, hints: Mapping[str, str] | None = None
) -> Columns:
    return Columns(
        text=options.text_column,
        pair=options.pair_column,
        label=options.label_column,
        labels=labels,
        encoding=options.encoding,
        sheet=options.sheet,
        hints=hints or {},
        keeps_annotator=True,
        heed_answers=options.finds_missing_labels or options.missing_labels not in ("auto", ""),
    )


def with_cells(file: File, wanted: Columns, roles: Mapping[str, str]) -> tuple[FileRows, list[Any]]:
    """Returns the rows without their labels, and each row's cell for one.

    `roles` names the columns whose `cells` are kept.
    """
    flags = tuple(f"--{role}_column" for role in roles)
    wanted = dataclasses.replace(wanted, keep=tuple(roles.values()), keep_flags=flags)
    cells = []
    with tables.open_table(file, wanted) as table:
        rows = FileRows(file.path, table.columns, tuple(map(labels.name_of, table.class_names)))
        for line, text, pair, cell in table.rows:
            cells.append(cell)
            rows.texts.append(text)
            rows.pairs.append(pair)
            rows.places.append(Place(file.path, line))
            if table.kept:
                kept = list(next(table.kept))
                for role in reversed(list(roles)):
                    cell = tables.clean_cell(kept.pop(), file.path, line)
                    rows.cells.setdefault(role, []).append(cell)
                rows.annotators += map(str, kept)
    if rows.texts and wanted.labels == "required" and "label" not in rows.columns:
        raise TlmError(f"{file.path} has no labels if it is read as '{wanted.text}'.")
    return rows, cells


def of_table(
    file: File, wanted: Columns, options: TaskOptions, roles: Mapping[str, str] = {}
) -> FileRows:
    rows, of_rows = with_cells(file, wanted, roles)
    cells: list[Any] = []  # each that differs, once
    number_of: dict[Any, int] = {}
    numbers = []
    for cell in of_rows:
        key = cell if type(cell) is str else (repr(cell),)  # as keys, 1 and True are equal
        if key not in number_of:
            number_of[key] = len(cells)
            cells.append(cell)
        numbers.append(number_of[key])
    if options.rules > 1:
        cells = labels.with_switches_as_bits(cells, named_missing(options), file.path)
    parsed = []
    for number, cell in enumerate(cells):
        try:
            parsed.append(labels.parse(cell, options.label_separator))
        except labels.LabelError as error:
            raise TlmError(f"{rows.places[numbers.index(number)]}: {error}") from None
    rows.labels = [parsed[number] for number in numbers]
    for cell, label in zip(cells, parsed, strict=True):
        if isinstance(cell, str) and isinstance(label, str) and cell.startswith(f"{label}."):
            rows.written.setdefault(label, cell.strip())
        # Keys that are all off, as an object or printed, are no empty list.
        rows.marks_absence |= label == () and ":" in str(cell)
    return rows
