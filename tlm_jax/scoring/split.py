"""One split of a task, as a model reads it and is judged on it."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.runs import memory, run_folder
from tlm_jax.tasks import known
from tlm_jax.tasks.known import Known
from tlm_jax.tasks.reading import Task, labels_of

Splits = dict[str, "Split"]  # by name


@dataclasses.dataclass(frozen=True)
class Split:
    """
    Attributes:
        labels: as records hold them. Empty if the split has none.
        unseen: the classes that the scheme lacks, which are numbered after its own.
        trained_on: for each row, whether the model was trained on its text or on a near-copy.
        groups: a number for each row, which its near-copies share.
        as_published: whether the rows that were trained on count too.
    """

    scheme: Scheme
    texts: Sequence[TextOrPair]
    labels: Sequence[Sequence[float]]
    unseen: tuple[str, ...] = ()
    trained_on: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    groups: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    as_published: bool = False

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
        )

    @property
    def can_judge(self) -> bool:
        """Whether it has labelled rows that a true score can be taken from."""
        is_spent = self.trained_on.sum() == len(self) and not self.as_published
        return bool(self.labels) and not is_spent

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """The rows that scores and choices go by. If all were trained on, there are no others."""
        if self.as_published or self.trained_on.all():
            return np.arange(len(self))
        return np.flatnonzero(~self.trained_on)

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
            splits[name], trained_on=trained_on, groups=groups, as_published=as_published
        )
        for name, (trained_on, groups) in zip(sketched, found, strict=True)
    }


def check_dev(splits: Splits, task: str) -> None:
    if not splits["dev"].can_judge:
        raise TlmError(
            f"{task}: the model is trained on every dev text, or on a near-copy of it, so dev can "
            "choose nothing. Give a dev of other texts, or none so that one is cut from train, and "
            "pass --overwrite. With a config, task.score_trained_on=true goes on anyway."
        )


def of_task(task: Task, as_published: bool = False) -> Splits:
    """Returns all of the splits, for a model that is trained on this task alone."""
    distinct = list({label for part in task.splits.values() for label in labels_of(part)})
    encoded, unseen = task.scheme.encode(distinct)
    encoding = dict(zip(distinct, encoded, strict=True))
    splits = {
        name: Split(
            task.scheme,
            [example.texts for example in part],
            [encoding[label] for label in labels_of(part)],
            unseen,
        )
        for name, part in task.splits.items()
    }
    held_out = {name: task.known(name) for name in splits if name != "train"}
    return marked(splits, held_out, task.known("train"), as_published)


def of_records(records: Records, task: TaskRecords, name: str) -> Split:
    return Split(task.scheme, records.texts(task, name), task.labels(name), task.unseen)


def of_run(run: str, records: Records, task: TaskRecords) -> Splits:
    """Returns the held-out splits of a task, for the model of a RUN that has been started."""
    splits = {name: of_records(records, task, name) for name in task.splits if name != "train"}
    trained = memory.trained_on(run) or Known.of(records.texts(task, "train"))
    as_published = run_folder.stored_config(run).get("task.score_trained_on", False)
    sketched = {name: Known.of(split.texts) for name, split in splits.items()}
    return marked(splits, sketched, trained, as_published)
