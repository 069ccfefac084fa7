"""Reads a labelled task into its three splits."""

import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import Label, in_order, names_in
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read import files, sources
from tlm_jax.read.files import File
from tlm_jax.read.tasks import (
    class_folders,
    cutting,
    known,
    labelling,
    labels,
    old_cut,
    row_facts,
    splits,
)
from tlm_jax.read.tasks.cutting import Earlier
from tlm_jax.read.tasks.known import Known, TextOrPair
from tlm_jax.read.tasks.row_facts import DATE, GROUP, WEIGHT, RowFacts
from tlm_jax.read.tasks.rows import FileRows, Place
from tlm_jax.store import storage
from tlm_jax.store.progress import log

FIRST_FILE = "without_more"  # in `Task.reading`, the fingerprint that it has without `task.more`

# The kind is in the scheme, and the other keys change nothing that is read.
_NOT_OF_READING = (
    "path",
    "more",
    "kind",
    "metric",
    "class_weights",
    "class_weight_power",
    "balance_labels",
    "score_trained_on",
)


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
    def texts(self) -> TextOrPair:
        return self.text if self.pair is None else (self.text, self.pair)

    @property
    def key(self) -> str:
        """Gives a text that is equal for examples that are duplicates."""
        return known.key_of(self.texts)


@dataclasses.dataclass(frozen=True)
class Task:
    """Holds a task's `splits`: train, dev, and test if there is one. Only test may lack labels.

    `places` is parallel to `splits`, or empty if the examples came from no file. `reading` has the
    keys of a config's `task` that decided its rows, labels and splits. `sketched` keeps what
    `known` has worked out. `facts` has the groups, dates and weights of the splits that have any.

    If the task is cross-validated, train and dev have the same rows, `folds` has a number for each
    of them, and `pooled_from` is the fingerprint of the task as it was read.
    """

    name: str
    scheme: Scheme
    splits: dict[str, list[Example]]
    columns: dict[str, str]
    places: dict[str, list[Place]] = dataclasses.field(default_factory=dict, compare=False)
    reading: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    sketched: dict[str, Known] = dataclasses.field(default_factory=dict, compare=False)
    folds: tuple[int, ...] = ()
    pooled_from: str = ""
    facts: dict[str, RowFacts] = dataclasses.field(default_factory=dict, compare=False)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Hashes the examples, whatever the format and the place of their files."""
        if self.pooled_from:
            return self.pooled_from
        digest = hashlib.sha256(self.scheme.kind.encode())
        if self.scheme.class_names and self.scheme.labels != in_order(self.scheme.labels):
            digest.update(orjson.dumps(self.scheme.labels))  # a head fits only one order of them
        for name, examples in self.splits.items():
            for example in examples:
                digest.update(orjson.dumps([name, *example]))
            for role, values in sorted(self.facts.get(name, {}).items()):
                digest.update(role.encode() + values.tobytes())
        return digest.hexdigest()[:16]

    def known(self, split: str) -> Known:
        if split not in self.sketched:
            self.sketched[split] = Known.of([example.texts for example in self.splits[split]])
        return self.sketched[split]

    def in_train(self, split: str) -> list[bool]:
        """Returns for each example of a split whether its text is also in train."""
        train = {example.key for example in self.splits["train"]}
        return [example.key in train for example in self.splits[split]]


def labels_of(examples: Iterable[Example]) -> list[Label]:
    """Returns the labels of the examples that have one."""
    return [example.label for example in examples if example.label is not None]


def reader_settings(tasks: Sequence[Task]) -> dict[str, int]:
    """Returns the manifest's entry for `task.rules`, which is empty under the rules 1."""
    version = tasks[0].reading.get("rules", 1)
    return {"reader_version": version} if version > 1 else {}


def training_texts(tasks: Sequence[Task]) -> Iterator[str]:
    return (example.whole_text for task in tasks for example in task.splits["train"])


def examples_of(parts: Sequence[FileRows]) -> list[Example]:
    return [each for part in parts for each in map(Example, part.texts, part.pairs, part.labels)]


def group_files(
    found: Sequence[File], source: str, options: schema.TaskOptions, *, need_train: bool = True
) -> dict[str, list[File]]:
    """Returns the files of each split, going by class folders or else by the files' names."""
    groups = class_folders.group(found, source, options)
    if groups and need_train and "train" not in groups:
        raise TlmError(f"{source} has no train folder, only {' and '.join(groups)}.")
    return groups or splits.group_files(found, source, need_train=need_train)


def _splits_of_rows(
    task: Task, missing: Sequence[str], options: schema.TaskOptions, earlier: Earlier
) -> list[str]:
    examples = task.splits["train"]
    train_labels = labels_of(examples)
    classes = [names_in(label) if task.scheme.labels else () for label in train_labels]
    facts = task.facts.get("train", {})
    if DATE in facts:
        return cutting.cut_by_time(facts[DATE], missing, facts.get(GROUP))
    if options.rules < 3 and not (earlier or GROUP in facts):
        keys = [example.key for example in examples]
        strata = task.scheme.strata(train_labels)
        classes = classes if options.rules == 2 else []
        return old_cut.cut(keys, strata, missing, options.split_seed, classes)
    lengths = [len(example.whole_text) for example in examples]
    seed = options.split_seed
    return cutting.cut(
        task.known("train"), lengths, classes, missing, seed, earlier, facts.get(GROUP)
    )


def _with_rows(task: Task, name: str, of: Task, rows: np.ndarray) -> Task:
    """Returns the task with a split that has the training rows of another where `rows` is true."""

    def chosen(items: Iterable[Any]) -> list[Any]:
        return list(itertools.compress(items, rows))

    facts = row_facts.taken(of.facts.get("train", {}), rows)
    sketched = {name: of.known("train").take(rows)} if of.sketched else {}
    return dataclasses.replace(
        task,
        splits=task.splits | {name: chosen(of.splits["train"])},
        places=task.places | ({name: chosen(of.places["train"])} if of.places else {}),
        sketched=task.sketched | sketched,
        facts=task.facts | ({name: facts} if facts else {}),
    )


def _refusal(task: Task, name: str, source: str, earlier: Earlier) -> TlmError:
    """Says why no row is left for a split."""
    for role in (DATE, GROUP):
        if (values := task.facts.get("train", {}).get(role)) is not None:
            return TlmError(
                f"{source}: {len(np.unique(values))} different {role}s are too few to cut a {name} "
                f"split from, with every class in train. Check --{role}_column."
            )
    seen, groups = known.overlaps(earlier.get("train", Known.of([])), [task.known("train")])[0]
    if seen.any():
        return TlmError(
            f"{source}: the model was trained on so many of these texts that none is left for "
            f"a {name} split. Add rows that it has not seen, such as its own dev and test."
        )
    return TlmError(
        f"{source}: {len(set(groups))} different texts with "
        f"{len({e.label for e in task.splits['train']})} labels are too few to cut a {name} split "
        "from. Near-copies count as one. Add rows, or check the text and label columns."
    )


def with_splits(
    task: Task, missing: Sequence[str], options: schema.TaskOptions, source: str, earlier: Earlier
) -> Task:
    """Returns the task with the `missing` splits cut from its train."""
    split_of_row = np.array(_splits_of_rows(task, missing, options, earlier))
    cut = task
    for name in (*missing, "train"):
        cut = _with_rows(cut, name, task, split_of_row == name)
        if not cut.splits[name]:
            raise _refusal(task, name, source, earlier)
    order = [name for name in splits.SPLITS if name in cut.splits]
    return dataclasses.replace(
        cut,
        splits={name: cut.splits[name] for name in order},
        places={name: cut.places[name] for name in order if cut.places},
    )


def with_weighty_rows(task: Task) -> Task:
    """Returns the task without the training rows whose weight is 0."""
    weights = task.facts.get("train", {}).get(WEIGHT)
    if weights is None or weights.all():
        return task
    if not weights.any():
        raise TlmError("Every row has a weight of zero.")
    log.info(f"Left out {(weights == 0).sum():,} rows with a weight of 0.")
    return _with_rows(task, "train", task, weights > 0)


def _cut(
    whole: Task, first: int, options: schema.TaskOptions, source: str, earlier: Earlier
) -> Task:
    """Cuts the splits that are missing from the `first` rows of train. The rest stay in it.

    Rows that were picked for being hard would bias a score. But groups and dates decide for all.
    """
    missing = ["dev"] if "test" in whole.splits else ["dev", "test"]
    facts = whole.facts.get("train", {})
    is_first = np.arange(len(whole.splits["train"])) < first
    if is_first.all() or facts.keys() & {GROUP, DATE}:
        return with_splits(whole, missing, options, source, earlier)
    task = with_splits(
        _with_rows(whole, "train", whole, is_first), missing, options, source, earlier
    )
    held_out = {id(example) for name in missing for example in task.splits[name]}
    stays = np.array([id(example) not in held_out for example in whole.splits["train"]])
    task = dataclasses.replace(task, reading=task.reading | {FIRST_FILE: task.fingerprint})
    return _with_rows(dataclasses.replace(task, sketched={}), "train", whole, stays)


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
    scheme = scheme.for_texts([example.text for example in train], labels_of(train))
    return scheme.numbered_as(read.class_names)


def name_of(source: str) -> str:
    if source.startswith(("tfds:", "demo:")):
        name = source.split(":")[1]
    elif storage.exists(path := storage.resolve(source)) and not storage.is_folder(path):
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
    earlier: Earlier | None = None,
) -> Task:
    """Reads one task. Asking for a correlation as its metric makes it a regression.

    `hints` and `model` are the columns and the scheme of a model that is to be scored on it.
    Where splits must be cut, the rows that a run has `earlier` keep theirs.
    """
    found = sources.find(source)
    more = [file for path in options.more for file in sources.find(path)]
    if len({file.path for file in [*found, *more]}) < len(found) + len(more):
        raise TlmError("A file of the task is given twice, so its rows would count twice.")
    read = labelling.read(group_files(found, source, options), options, metric, hints, model, more)
    by_split = {split: examples_of(parts) for split, parts in read.by_split.items()}
    places = {
        split: [place for part in parts for place in part.places]
        for split, parts in read.by_split.items()
    }
    scheme = _scheme(by_split["train"], read, source)  # its errors say more than a cut's
    how = {key: value for key, value in vars(options).items() if key not in _NOT_OF_READING}
    for role in {GROUP, DATE, WEIGHT} - row_facts.columns_in(options).keys():
        del how[f"{role}_column"]
    facts = row_facts.of(read.by_split["train"], options)
    whole = Task(name_of(source), scheme, by_split, read.columns, places, how)
    whole = with_weighty_rows(dataclasses.replace(whole, facts={"train": facts} if facts else {}))
    if facts.keys() & {GROUP, DATE} and (given := [name for name in by_split if name != "train"]):
        own = " and ".join(given)
        log.warning(f"{source} has its own {own}, which may share groups and dates with train.")
    if "dev" not in by_split:
        further = {file.path for file in more}
        first = sum(place.file not in further for place in whole.places["train"])
        whole = _cut(whole, first, options, source, earlier or {})
        held_out = (
            place for name in whole.places if name != "train" for place in whole.places[name]
        )
        if count := sum(place.file in further for place in held_out):
            log.warning(
                f"By their groups or dates, {count:,} of the further rows are in dev or test. If "
                "they were picked for being hard, the score is too low."
            )
    return dataclasses.replace(whole, scheme=_scheme(whole.splits["train"], read, source))


def metrics_for(options: schema.TaskOptions, count: int) -> tuple[str, ...]:
    """Returns the metric that was asked for each of `count` tasks."""
    if len(options.metric) not in (1, count):
        raise TlmError(f"task.metric has {len(options.metric)} values, for {count} tasks.")
    return options.metric * (count // len(options.metric))


def resolve_metric(metric: str, scheme: Scheme) -> str:
    """Returns the metric for a task. A kind that lacks the config's default uses its own."""
    if metric in scheme.metrics:
        return metric
    if metric in schema.TaskOptions().metric:
        return scheme.metrics[0]
    raise TlmError(
        f"task.metric={metric} does not apply to a {scheme.kind} task: use "
        f"{', '.join(scheme.metrics)}."
    )


def read_tasks(
    options: schema.TaskOptions,
    earlier: Earlier | None = None,
    hints: Mapping[str, str] | None = None,
) -> list[Task]:
    """Reads every task of `task.path`, under names that differ."""
    if options.more and len(options.path) > 1:
        raise TlmError("task.more adds rows to one task, but task.path has several.")
    if not options.path:
        raise TlmError("No task is given. Set task.path to a labelled file, or a folder of splits.")
    tasks: dict[str, Task] = {}
    for source, metric in zip(options.path, metrics_for(options, len(options.path)), strict=True):
        task = read_task(source, options, metric, hints, earlier=earlier)
        resolve_metric(metric, task.scheme)
        numbered = (f"{task.name}_{number}" for number in itertools.count(len(tasks) + 1))
        name = next(name for name in itertools.chain([task.name], numbered) if name not in tasks)
        tasks[name] = dataclasses.replace(task, name=name)
    return list(tasks.values())
