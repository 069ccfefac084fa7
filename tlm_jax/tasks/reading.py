"""Reads a labelled task into its three splits."""

import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.kinds.label_names import Label, in_order, names_in
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.readers import files, sources
from tlm_jax.readers.files import File
from tlm_jax.tasks import class_folders, labelling, labels, splits
from tlm_jax.tasks.rows import FileRows, Place

# The kind is in the scheme, and the other keys change nothing that is read.
_NOT_OF_READING = ("path", "kind", "metric", "class_weights", "class_weight_power")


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
        text = " ".join(self.text.casefold().split())
        return f"{text}\n{' '.join(self.pair.casefold().split())}" if self.pair else f"{text}\n"


@dataclasses.dataclass(frozen=True)
class Task:
    """`splits` has train and dev, and test if there is one. Only test may lack labels.

    `places` is parallel to `splits`, or empty if the examples came from no file. `reading` has the
    keys of a config's `task` that decided its rows, labels and splits.
    """

    name: str
    scheme: Scheme
    splits: dict[str, list[Example]]
    columns: dict[str, str]
    places: dict[str, list[Place]] = dataclasses.field(default_factory=dict, compare=False)
    reading: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the examples, whatever the format and the place of their files."""
        digest = hashlib.sha256(self.scheme.kind.encode())
        if self.scheme.class_names and self.scheme.labels != in_order(self.scheme.labels):
            digest.update(orjson.dumps(self.scheme.labels))  # a head fits only one order of them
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


def reader_settings(tasks: Sequence[Task]) -> dict[str, int]:
    """For a manifest. It is empty for the first reader, as the first release's manifests are."""
    version = tasks[0].reading.get("reader_version", 1)
    return {"reader_version": version} if version > 1 else {}


def training_texts(tasks: Sequence[Task]) -> Iterator[str]:
    return (example.whole_text for task in tasks for example in task.splits["train"])


def examples_of(parts: Sequence[FileRows]) -> list[Example]:
    return [each for part in parts for each in map(Example, part.texts, part.pairs, part.labels)]


def group_files(
    found: Sequence[File], source: str, options: schema.TaskOptions, *, need_train: bool = True
) -> dict[str, list[File]]:
    """The files of each split. Those whose names say of no split are together the training one."""
    groups = class_folders.group(found, source, options)
    if groups and need_train and "train" not in groups:
        raise TlmError(f"{source} has no train folder, only {' and '.join(groups)}.")
    return groups or splits.group_files(found, source, need_train=need_train)


def _cut_missing(task: Task, options: schema.TaskOptions, source: str) -> Task:
    if "dev" in task.splits:
        return task
    missing = ["dev"] if "test" in task.splits else ["dev", "test"]
    examples = task.splits["train"]
    train_labels = labels_of(examples)
    has_classes = bool(task.scheme.labels) and options.reader_version > 1
    split_of_row = splits.cut(
        [example.key for example in examples],
        task.scheme.strata(train_labels),
        missing,
        options.split_seed,
        classes=list(map(names_in, train_labels)) if has_classes else (),
    )
    by_split = dict(task.splits)
    places = dict(task.places)
    for name in ("train", *missing):
        belongs = [split == name for split in split_of_row]
        by_split[name] = list(itertools.compress(examples, belongs))
        places[name] = list(itertools.compress(task.places["train"], belongs))
        if not by_split[name]:
            raise TlmError(
                f"{source}: {len({e.key for e in examples})} different texts with "
                f"{len({e.label for e in examples})} labels are too few to cut a {name} split "
                "from. Add rows, or check the text and label columns."
            )
    order = [name for name in splits.SPLITS if name in by_split]
    return dataclasses.replace(
        task,
        splits={name: by_split[name] for name in order},
        places={name: places[name] for name in order},
    )


def _scheme(train: Sequence[Example], read: labelling.Labelled, source: str) -> Scheme:
    scheme = read.kind.of(labels_of(train), paired=train[0].pair is not None)
    column = read.columns["label"]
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
    return scheme.numbered_as(read.class_names)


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
    model: Scheme | None = None,
) -> Task:
    """Reads one task. Asking for a correlation as its metric makes it a regression.

    `hints` and `model` are the columns and the scheme of a model that is to be scored on it.
    """
    found = sources.find(source)
    read = labelling.read(group_files(found, source, options), options, metric, hints, model)
    by_split = {split: examples_of(parts) for split, parts in read.by_split.items()}
    places = {
        split: [place for part in parts for place in part.places]
        for split, parts in read.by_split.items()
    }
    scheme = _scheme(by_split["train"], read, source)  # its errors say more than a cut's
    how = {key: value for key, value in vars(options).items() if key not in _NOT_OF_READING}
    whole = Task(_name_of(source, found), scheme, by_split, read.columns, places, how)
    task = _cut_missing(whole, options, source)
    if task is whole:
        return task
    return dataclasses.replace(task, scheme=_scheme(task.splits["train"], read, source))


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
        numbered = (f"{task.name}_{number}" for number in itertools.count(len(tasks) + 1))
        name = next(name for name in itertools.chain([task.name], numbered) if name not in tasks)
        tasks[name] = dataclasses.replace(task, name=name)
    return list(tasks.values())
