"""A task's splits, as a model reads them and is judged on them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read.tasks import known, row_facts
from tlm_jax.read.tasks.known import Known
from tlm_jax.read.tasks.reading import Task, labels_of
from tlm_jax.read.tasks.row_facts import GROUP, WEIGHT, RowFacts
from tlm_jax.records import originals
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store import migrations

Splits = dict[str, "Split"]  # by name


@dataclasses.dataclass(frozen=True)
class Split:
    """
    Attributes:
        labels: as records hold them. Empty if the split has none.
        unseen: the classes that the scheme lacks, which are numbered after its own.
        trained_on: for each row, whether the model was trained on its text or on a near-copy.
        groups: a number for each row, which its near-copies share, or the rows of the user's group.
        as_published: whether the rows that were trained on count too.
        facts: the rows' groups, dates and weights, as far as the user has given them.
    """

    scheme: Scheme
    texts: Sequence[TextOrPair]
    labels: Sequence[Sequence[float]]
    unseen: tuple[str, ...] = ()
    trained_on: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    groups: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    as_published: bool = False
    facts: RowFacts = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def names(self) -> tuple[str, ...]:
        return self.scheme.labels + self.unseen

    @property
    def classes(self) -> int:
        return len(self.names)

    def take(self, rows: Iterable[int]) -> "Split":
        rows = list(rows)
        return dataclasses.replace(
            self,
            texts=[self.texts[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            trained_on=self.trained_on[rows] if len(self.trained_on) else self.trained_on,
            groups=self.groups[rows] if len(self.groups) else self.groups,
            facts=row_facts.taken(self.facts, np.array(rows, np.int64)),
        )

    @property
    def weights(self) -> np.ndarray | None:
        """How much each row counts in training, with a mean of 1. Scores are not weighted."""
        return self.facts[WEIGHT] / self.facts[WEIGHT].mean() if WEIGHT in self.facts else None

    @property
    def can_judge(self) -> bool:
        """Whether it has labelled rows that a true score can be taken from."""
        is_spent = self.trained_on.sum() == len(self) and not self.as_published
        return bool(self.labels) and not is_spent

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """The rows that scores go by. If all were trained on, there are no others."""
        if self.as_published or self.trained_on.all():
            return np.arange(len(self))
        return np.flatnonzero(~self.trained_on)

    @functools.cached_property
    def judging(self) -> np.ndarray:
        """The rows that choices go by: those that count, each about as often as its weight says."""
        rows = self.counted
        if self.weights is None:
            return rows
        ends = self.weights[rows].cumsum()
        return rows[ends.searchsorted((np.arange(len(rows)) + 0.5) * ends[-1] / len(rows))]

    def even_rows(self, most: int) -> list[int]:
        count = min(most, len(self))
        return [number * len(self) // count for number in range(count)]

    @functools.cached_property
    def truth(self) -> np.ndarray:
        return self.scheme.truth(self.labels, self.classes)

    @functools.cached_property
    def learnable(self) -> np.ndarray:
        """The rows that have no class which the scheme lacks."""
        known = len(self.scheme.labels)
        return np.flatnonzero([not known or max(label, default=0) < known for label in self.labels])

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """What the scheme's loss takes, for the `learnable` rows."""
        labels = Ragged.of([self.labels[row] for row in self.learnable], np.float64)
        rows = len(self.learnable)
        return self.scheme.targets(rows, np.arange(rows), labels.values, labels.lengths)

    def scores(self, guess: np.ndarray, rows: np.ndarray | None = None) -> dict[str, float]:
        """Returns every metric on `rows`, or else on those that are `counted`."""
        rows = self.counted if rows is None else rows
        return self.scheme.scores(self.truth[rows], guess[rows], self.classes)


def marked(
    splits: Splits, sketched: Mapping[str, Known], trained: Known, as_published: bool
) -> Splits:
    """Returns the splits, of which those that are `sketched` now know what was trained on."""
    found = known.overlaps(trained, list(sketched.values()))
    return splits | {
        name: dataclasses.replace(
            splits[name],
            trained_on=trained_on,
            groups=splits[name].facts.get(GROUP, groups),
            as_published=as_published,
        )
        for name, (trained_on, groups) in zip(sketched, found, strict=True)
    }


@dataclasses.dataclass(frozen=True)
class Origin:
    """The task that a model was trained on: its hash, columns and metric, and how it was read."""

    fingerprint: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    metric: str = ""
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        origin = cls(**fields)
        reading = migrations.migrated("reading", 1, origin.reading)
        return dataclasses.replace(origin, reading=reading)


@dataclasses.dataclass(frozen=True)
class TaskData:
    """One task of a job, whether it was read from its files or from RECORDS.

    Attributes:
        originals: gives a split's rows as the user gave them, if they are known.
        sketch: gives what a split's texts can be known again by.
        folds: for each row, if the task is cross-validated. Train and dev then have the same rows.
    """

    name: str
    origin: Origin
    splits: Splits
    originals: Callable[[str], pa.Table | None]
    sketch: Callable[[str], Known]
    folds: tuple[int, ...] = ()

    @classmethod
    def of_task(cls, task: Task, metric: str) -> Self:
        distinct = list({label for part in task.splits.values() for label in labels_of(part)})
        encoded, unseen = task.scheme.encode(distinct)
        encoding = dict(zip(distinct, encoded, strict=True))
        splits = {
            name: Split(
                task.scheme,
                [example.texts for example in part],
                [encoding[label] for label in labels_of(part)],
                unseen,
                facts=task.facts.get(name, {}),
            )
            for name, part in task.splits.items()
        }
        origin = Origin(task.fingerprint, task.columns, metric, task.reading)
        as_given = functools.partial(originals.of, task)
        return cls(task.name, origin, splits, as_given, task.known, task.folds)

    @classmethod
    def of_records(cls, records: Records, task: TaskRecords, metric: str) -> Self:
        splits = {
            name: Split(
                task.scheme,
                records.texts(task, name),
                records.labels(task, name),
                task.unseen,
                facts=task.facts.get(name, {}),
            )
            for name in task.splits
        }
        return cls(
            task.name,
            Origin(task.fingerprint, task.columns, metric, task.reading),
            splits,
            functools.partial(records.originals, task),
            functools.cache(lambda name: Known.of(splits[name].texts)),
        )

    @property
    def scheme(self) -> Scheme:
        return self.splits["train"].scheme

    @property
    def metric(self) -> str:
        return self.origin.metric

    @property
    def trainings(self) -> int:
        """How often each member is fitted: for each fold, if there are any, and then whole."""
        return 1 + len(set(self.folds))

    @property
    def held_out(self) -> Splits:
        return {name: split for name, split in self.splits.items() if name != "train"}

    def marked(self, trained: Known, as_published: bool) -> "TaskData":
        """Returns the task with those rows of dev and test marked that are among `trained`."""
        sketched = {name: self.sketch(name) for name in self.held_out}
        splits = marked(self.splits, sketched, trained, as_published)
        if self.folds:  # a row of dev is judged by a model that has seen no copy of it
            dev = splits["dev"]
            splits["dev"] = dataclasses.replace(dev, trained_on=np.zeros(len(dev), bool))
        return dataclasses.replace(self, splits=splits)

    def out_of_fold(self, outputs: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns each row's outputs from a model of the other folds.

        `outputs` takes the rows to learn from, and gives the outputs for the second rows.
        """
        folds = np.array(self.folds)
        found = np.zeros((len(folds), self.scheme.outputs), np.float32)
        for fold in np.unique(folds):
            own = np.flatnonzero(folds == fold)
            found[own] = outputs(np.flatnonzero(folds != fold), own)
        return found

    def check_dev(self) -> None:
        if not self.splits["dev"].can_judge:
            raise TlmError(
                f"{self.name}: the model is trained on every dev text, or on a near-copy of it, so "
                "dev can choose nothing. Give a dev of other texts, or none so that one is cut "
                "from train, and pass --overwrite. With a config, task.score_trained_on=true goes "
                "on anyway."
            )
