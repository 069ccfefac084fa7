"""Reads a labelled task into its three splits."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from tlm_jax import kinds
from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.io.progress import log
from tlm_jax.kinds.label_names import Label, as_number
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.readers import files, sources, tables
from tlm_jax.readers.columns import Columns, plain
from tlm_jax.readers.files import File
from tlm_jax.tasks import labels, splits


class Example(NamedTuple):
    text: str
    pair: str | None
    label: Label | None

    @property
    def has_text(self) -> bool:
        return bool(self.text) and self.pair != ""

    @property
    def whole_text(self) -> str:
        return f"{self.text}\n{self.pair}" if self.pair else self.text

    @property
    def key(self) -> str:
        """Equal for examples that are duplicates."""
        return "\n".join(" ".join(t.casefold().split()) for t in (self.text, self.pair or ""))


@dataclasses.dataclass(frozen=True)
class Task:
    """`splits` has train and dev, and test if there is one. Only test may lack labels."""

    name: str
    scheme: Scheme
    splits: dict[str, list[Example]]
    columns: dict[str, str]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the examples, whatever the format and the place of their files."""
        digest = hashlib.sha256(self.scheme.kind.encode())
        for name, examples in self.splits.items():
            for example in examples:
                digest.update(orjson.dumps([name, *example]))
        return digest.hexdigest()[:16]

    def in_train(self, split: str) -> list[bool]:
        """For each example of a split, whether its text is also in train."""
        train = {example.key for example in self.splits["train"]}
        return [example.key in train for example in self.splits[split]]


def labels_of(examples: Iterable[Example]) -> list[Label]:
    """Those of the examples that have one."""
    return [example.label for example in examples if example.label is not None]


def training_texts(tasks: Sequence[Task]) -> Iterator[str]:
    return (example.whole_text for task in tasks for example in task.splits["train"])


def columns_of(
    options: schema.TaskOptions, labels: Any, hints: Mapping[str, str] | None = None
) -> Columns:
    return Columns(
        text=options.text_column,
        pair=options.pair_column,
        label=options.label_column,
        labels=labels,
        encoding=options.encoding,
        hints=hints or {},
    )


def _warn_left_out(file: File, lines: list[int], lacking: str) -> None:
    if lines:
        shown = ", ".join(map(str, lines[:10])) + (", …" if len(lines) > 10 else "")
        log.warning(
            "%s: left out %d rows with no %s: line %s.", file.path, len(lines), lacking, shown
        )


def _check_first_row(file: File, rows: Sequence[tuple[int, Example]]) -> None:
    """With column numbers, a header under unknown names would pass for an example."""
    line, first = rows[0]
    others = {example.label for _, example in rows[1:]}
    is_number = first.label is not None and as_number(first.label) is not None
    is_short = len(first.text.split()) <= 2
    if len(rows) > 10 and is_short and first.label not in others and not is_number:
        raise TlmError(
            f"{file.path}, line {line}: '{first.text}' looks like a header. Give the columns by "
            "name, with --text_column and --label_column (task.text_column and task.label_column)."
        )


def read_examples(
    file: File,
    options: schema.TaskOptions,
    *,
    need_labels: bool,
    hints: Mapping[str, str] | None = None,
) -> tuple[list[tuple[int, Example]], dict[str, str]]:
    """A file's usable rows with their lines, and the columns chosen. The rest are reported."""
    wanted = columns_of(options, "required" if need_labels else "optional", hints)
    with tables.open_table(file, wanted) as table:
        rows = []
        for line, text, pair, cell in table.rows:
            label = labels.parse(cell, options.label_separator, f"{file.path}, line {line}")
            rows.append((line, Example(text, pair, label)))
    # Rows that only get predictions are all kept, so that those line up with the file.
    if need_labels or any(example.label is not None for _, example in rows):
        _warn_left_out(file, [line for line, e in rows if not e.has_text], "text")
        _warn_left_out(file, [line for line, e in rows if e.has_text and e.label is None], "label")
        rows = [(line, e) for line, e in rows if e.has_text and e.label is not None]
    if not rows:
        needed = "a text and a label" if need_labels else "a text"
        raise TlmError(f"{file.path} has no row with {needed}.")
    if wanted.numbered:
        _check_first_row(file, rows)
    return rows, table.columns


def check_labels(file: File, rows: Sequence[tuple[int, Example]], kind: type[Scheme]) -> None:
    faults = kind.faults(labels_of(example for _, example in rows))
    for line, (_, _, label) in rows:
        if label in faults:
            raise TlmError(f"{file.path}, line {line}: {faults[label]}")


def _cut_missing(
    by_split: dict[str, list[Example]], kind: type[Scheme], seed: int, source: str
) -> None:
    if "dev" in by_split:
        return
    missing = ["dev"] if "test" in by_split else ["dev", "test"]
    examples = by_split["train"]
    place = splits.cut([e.key for e in examples], kind.strata(labels_of(examples)), missing, seed)
    for name in ("train", *missing):
        by_split[name] = [e for e, split in zip(examples, place, strict=True) if split == name]
        if not by_split[name]:
            raise TlmError(
                f"{source}: {len({e.key for e in examples})} different texts with "
                f"{len({e.label for e in examples})} labels are too few to cut a {name} split "
                "from. Add rows, or check the text and label columns."
            )


def _scheme(train: Sequence[Example], kind: type[Scheme], column: str, source: str) -> Scheme:
    scheme = kind.of(labels_of(train), paired=train[0].pair is not None)
    if scheme.is_trivial:
        raise TlmError(
            f"{source}: the training rows have only one label, '{train[0].label}', in the column "
            f"'{column}'. At least two are needed."
        )
    if len(scheme.labels) > labels.MAX_LABELS:
        raise TlmError(
            f"{source}: the column '{column}' has {len(scheme.labels):,} different labels, past "
            f"the limit of {labels.MAX_LABELS:,}. Check task.label_column, or set "
            "task.kind=regression."
        )
    return scheme


def _respelt(example: Example, spellings: dict[str, str], kind: type[Scheme]) -> Example:
    if example.label is None:
        return example
    return example._replace(label=kind.respelt(example.label, spellings))


def _name_of(source: str, found: Sequence[File]) -> str:
    if source.startswith(("tfds:", "demo:")):
        name = source.split(":")[1]
    elif len(found) == 1 and found[0].path == storage.resolve(source):
        name = files.split_suffix(source)[0]
    else:
        name = os.path.basename(re.split(r"/[^/]*[*?[]", storage.resolve(source))[0])
    return re.sub(r"[^\w-]+", "_", name).strip("_") or "task"


class _FileRead(NamedTuple):
    split: str
    file: File
    rows: list[tuple[int, Example]]
    columns: dict[str, str]


def _check_columns(read: _FileRead, of_train: Mapping[str, str]) -> None:
    path = read.file.path
    if ("pair" in read.columns) != ("pair" in of_train):
        raise TlmError(f"{path} and the train file do not both have a second text.")
    for role, name in read.columns.items():
        if plain(name) != plain(of_train[role]):
            log.warning(
                f"{path}: the {role} is from '{name}', but train's is from '{of_train[role]}'."
            )


def _read_files(
    groups: Mapping[str, Sequence[File]],
    options: schema.TaskOptions,
    hints: Mapping[str, str] | None,
) -> list[_FileRead]:
    reads: list[_FileRead] = []
    for split, group in groups.items():
        for file in group:
            rows, columns = read_examples(file, options, need_labels=split != "test", hints=hints)
            reads.append(_FileRead(split, file, rows, columns))
            hints = reads[0].columns  # where a later file has train's columns, those are meant
            _check_columns(reads[-1], hints)
    return reads


def read_task(
    source: str,
    options: schema.TaskOptions,
    metric: str = "",
    hints: Mapping[str, str] | None = None,
) -> Task:
    """Reads one task. Asking for a correlation as its metric makes it a regression."""
    found = sources.find(source)
    reads = _read_files(splits.group_files(found, source), options, hints)
    columns = reads[0].columns
    by_split: dict[str, list[Example]] = {}
    for read in reads:
        by_split.setdefault(read.split, []).extend(example for _, example in read.rows)
    train_labels = labels_of(by_split["train"])
    if {e.label for e in by_split.get("test", ())} == {"-1"} and "-1" not in train_labels:
        by_split["test"] = [
            e._replace(label=None) for e in by_split["test"]
        ]  # the hub's "withheld"
    kind = kinds.KINDS.get(options.kind) or kinds.infer(train_labels, metric)
    for read in reads:
        check_labels(read.file, read.rows, kind)
    spellings = labels.merged_spellings(e.label or () for part in by_split.values() for e in part)
    by_split = {
        name: [_respelt(e, spellings, kind) for e in part] for name, part in by_split.items()
    }
    _scheme(by_split["train"], kind, columns["label"], source)  # its errors say more than a cut's
    _cut_missing(by_split, kind, options.split_seed, source)
    scheme = _scheme(by_split["train"], kind, columns["label"], source)
    ordered = {name: by_split[name] for name in splits.SPLITS if name in by_split}
    return Task(_name_of(source, found), scheme, ordered, columns)


def metrics_for(options: schema.TaskOptions, count: int) -> tuple[str, ...]:
    """The metric that was asked for each of `count` tasks."""
    if len(options.metric) not in (1, count):
        raise TlmError(f"task.metric has {len(options.metric)} values, for {count} tasks.")
    return options.metric * (count // len(options.metric))


def resolve_metric(metric: str, scheme: Scheme) -> str:
    """The metric for a task. In a kind that lacks the config's default, its own stands in."""
    if metric in scheme.metrics:
        return metric
    if metric in schema.TaskOptions().metric:
        return scheme.metrics[0]
    raise TlmError(
        f"task.metric={metric} does not apply to a {scheme.kind} task: use "
        f"{', '.join(scheme.metrics)}."
    )


def read_tasks(options: schema.TaskOptions) -> list[Task]:
    """Reads every task of `task.path`, under names that differ."""
    if not options.path:
        raise TlmError("No task is given. Set task.path to a labelled file, or a folder of splits.")
    tasks: dict[str, Task] = {}
    for source, metric in zip(options.path, metrics_for(options, len(options.path)), strict=True):
        task = read_task(source, options, metric)
        resolve_metric(metric, task.scheme)
        name = task.name if task.name not in tasks else f"{task.name}_{len(tasks) + 1}"
        tasks[name] = dataclasses.replace(task, name=name)
    return list(tasks.values())
