"""Reads a labelled task into its three splits."""

import collections
import dataclasses
import functools
import hashlib
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.io.progress import log
from tlm_jax.readers import files, sources, tables
from tlm_jax.readers.columns import Columns, plain
from tlm_jax.readers.files import File
from tlm_jax.tasks import labels, splits
from tlm_jax.tasks.labels import Label, Scheme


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


def training_texts(tasks: Sequence[Task]) -> Iterator[str]:
    return (example.whole_text for task in tasks for example in task.splits["train"])


def columns_of(
    options: schema.TaskOptions, labels: Any, hints: Mapping[str, str] | None = None
) -> Columns:
    names = options.text_column, options.pair_column, options.label_column
    return Columns(*names, labels=labels, encoding=options.encoding, hints=hints or {})


def _report(file: File, lines: list[int], lacking: str) -> None:
    if lines:
        shown = ", ".join(map(str, lines[:10])) + (", …" if lines[10:] else "")
        log.warning(
            "%s: left out %d rows with no %s: line %s.", file.path, len(lines), lacking, shown
        )


def _check_first_row(file: File, rows: Sequence[tuple[int, Example]]) -> None:
    """With column numbers, a header under unknown names would pass for an example."""
    line, first = rows[0]
    others = {example.label for _, example in rows[1:]}
    is_number = first.label is not None and labels.as_number(first.label) is not None
    if (
        len(rows) > 10
        and len(first.text.split()) <= 2
        and first.label not in others
        and not is_number
    ):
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
        _report(file, [line for line, e in rows if not e.has_text], "text")
        _report(file, [line for line, e in rows if e.has_text and e.label is None], "label")
        rows = [(line, e) for line, e in rows if e.has_text and e.label is not None]
    if not rows:
        raise TlmError(f"{file.path} has no row with a text{' and a label' * need_labels}.")
    if wanted.numbered:
        _check_first_row(file, rows)
    return rows, table.columns


def check_labels(file: File, rows: Sequence[tuple[int, Example]], kind: str) -> None:
    grouped = kind == "regression" and labels.grouped_number(e.label or "" for _, e in rows)
    for line, (_, _, label) in rows:
        if grouped and label == grouped:
            raise TlmError(
                f"{file.path}, line {line}: the comma in '{label}' could part thousands or "
                "decimals. Save the numbers with no thousands separator, or with a decimal point."
            )
        if kind == "regression" and label is not None and labels.as_number(label) is None:
            raise TlmError(
                f"{file.path}, line {line}: '{label}' is not a number, but the task is a "
                "regression. Correct it, or set task.kind=classification."
            )
        if kind == "classification" and isinstance(label, tuple):
            raise TlmError(
                f"{file.path}, line {line}: a list of labels needs task.kind=multilabel."
            )


def _strata(examples: Sequence[Example], kind: str) -> list[object]:
    if kind == "regression":
        values = [labels.as_number(example.label or "") or 0.0 for example in examples]
        bounds = statistics.quantiles(values, n=5) if len(values) > 20 else []
        return [sum(value > bound for bound in bounds) for value in values]
    counts = collections.Counter(n for e in examples for n in labels.names_in(e.label or ()))
    names = (labels.names_in(example.label or ()) for example in examples)
    return [min(row, key=lambda name: (counts[name], name), default="") for row in names]


def _cut_missing(parts: dict[str, list[Example]], kind: str, seed: int, source: str) -> None:
    missing = ["dev", "test"] if len(parts) == 1 else ["dev"] * ("dev" not in parts)
    if not missing:
        return
    examples = parts["train"]
    place = splits.cut([e.key for e in examples], _strata(examples, kind), missing, seed)
    for name in ("train", *missing):
        parts[name] = [e for e, split in zip(examples, place, strict=True) if split == name]
        if not parts[name]:
            raise TlmError(
                f"{source}: {len({e.key for e in examples})} different texts with "
                f"{len({e.label for e in examples})} labels are too few to cut a {name} split "
                "from. Add rows, or check the text and label columns."
            )


def _scheme(train: Sequence[Example], kind: str, column: str, source: str) -> Scheme:
    paired = train[0].pair is not None
    if kind == "regression":
        values = [labels.as_number(example.label or "") or 0.0 for example in train]
        scheme = Scheme(kind, (), paired, statistics.fmean(values), statistics.pstdev(values))
        distinct = len(set(values))
    else:
        names = labels.in_order(n for e in train for n in labels.names_in(e.label or ()))
        scheme, distinct = Scheme(kind, names, paired), len(names)
    if distinct < 2:
        raise TlmError(
            f"{source}: the training rows have only one label, '{train[0].label}', in the column "
            f"'{column}'. At least two are needed."
        )
    if len(scheme.labels) > labels.MAX_LABELS:
        raise TlmError(
            f"{source}: the column '{column}' has {distinct:,} different labels, past the limit of "
            f"{labels.MAX_LABELS:,}. Check task.label_column, or set task.kind=regression."
        )
    return scheme


def _respelt(label: Label | None, spelling: dict[str, str], kind: str) -> Label | None:
    if label is None or kind == "regression":
        return label
    names = tuple(sorted({spelling[name] for name in labels.names_in(label)}))
    return names if kind == "multilabel" else names[0]


def _name_of(source: str, found: Sequence[File]) -> str:
    if source.startswith(("tfds:", "demo:")):
        name = source.split(":")[1]
    elif len(found) == 1 and found[0].path == storage.resolve(source):
        name = files.split_suffix(source)[0]
    else:
        name = os.path.basename(re.split(r"/[^/]*[*?[]", storage.resolve(source))[0])
    return re.sub(r"[^\w-]+", "_", name).strip("_") or "task"


def read_task(
    source: str,
    options: schema.TaskOptions,
    metric: str = "",
    hints: Mapping[str, str] | None = None,
) -> Task:
    """Reads one task. Asking for a correlation as its metric makes it a regression."""
    found = sources.find(source)
    tables_read = []
    for split, group in splits.group_files(found, source).items():
        for file in group:
            read = read_examples(file, options, need_labels=split != "test", hints=hints)
            tables_read.append((split, file, *read))
            hints = tables_read[0][3]  # where a later file has train's columns, those are meant
    chosen = tables_read[0][3]
    parts: dict[str, list[Example]] = collections.defaultdict(list)
    for split, file, rows, its_columns in tables_read:
        if ("pair" in its_columns) != ("pair" in chosen):
            raise TlmError(f"{file.path} and the train file do not both have a second text.")
        for role, name in its_columns.items():
            if plain(name) != plain(chosen[role]):
                log.warning(
                    "%s: the %s is from '%s', but train's is from '%s'.",
                    file.path,
                    role,
                    name,
                    chosen[role],
                )
        parts[split] += [example for _, example in rows]
    train_labels = [example.label or () for example in parts["train"]]
    if {e.label for e in parts.get("test", ())} == {"-1"} and "-1" not in train_labels:
        parts["test"] = [e._replace(label=None) for e in parts["test"]]  # the hub's "withheld"
    kind = options.kind
    if kind == "auto":
        kind = (
            "regression" if metric in ("pearson", "spearman") else labels.infer_kind(train_labels)
        )
    for _, file, rows, _ in tables_read:
        check_labels(file, rows, kind)
    spelling = labels.merged_spellings(e.label or () for part in parts.values() for e in part)
    examples = {
        name: [e._replace(label=_respelt(e.label, spelling, kind)) for e in part]
        for name, part in parts.items()
    }
    _scheme(examples["train"], kind, chosen["label"], source)  # its errors say more than a cut's
    _cut_missing(examples, kind, options.split_seed, source)
    scheme = _scheme(examples["train"], kind, chosen["label"], source)
    ordered = {name: examples[name] for name in splits.SPLITS if name in examples}
    return Task(_name_of(source, found), scheme, ordered, chosen)


def metrics_for(options: schema.TaskOptions, count: int) -> tuple[str, ...]:
    """The metric that was asked for each of `count` tasks."""
    if len(options.metric) not in (1, count):
        raise TlmError(f"task.metric has {len(options.metric)} values, for {count} tasks.")
    return options.metric * (count // len(options.metric))


def resolve_metric(metric: str, kind: str) -> str:
    """The metric for a task. The default one stands for Pearson's in a regression."""
    if kind == "regression" and metric == "macro_f1":
        return "pearson"
    if metric not in (usable := schema.METRICS_BY_KIND[kind]):
        raise TlmError(
            f"task.metric={metric} does not apply to a {kind} task: use {', '.join(usable)}."
        )
    return metric


def read_tasks(options: schema.TaskOptions) -> list[Task]:
    """Reads every task of `task.path`, under names that differ."""
    if not options.path:
        raise TlmError("No task is given. Set task.path to a labelled file, or a folder of splits.")
    tasks: dict[str, Task] = {}
    for source, metric in zip(options.path, metrics_for(options, len(options.path)), strict=True):
        task = read_task(source, options, metric)
        resolve_metric(metric, task.scheme.kind)
        name = task.name if task.name not in tasks else f"{task.name}_{len(tasks) + 1}"
        tasks[name] = dataclasses.replace(task, name=name)
    return list(tasks.values())
