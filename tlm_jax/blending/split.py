"""One split of a task, as the models of a blend read it and are judged on it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.tasks.reading import Task, labels_of


@dataclasses.dataclass(frozen=True)
class Split:
    """
    Attributes:
        labels: as records hold them. Empty if the split has none.
        classes: the scheme's, and those that only dev or test have.
    """

    scheme: Scheme
    texts: Sequence[TextOrPair]
    labels: Sequence[Sequence[float]]
    classes: int

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int]) -> "Split":
        texts = [self.texts[row] for row in rows]
        return Split(self.scheme, texts, [self.labels[row] for row in rows], self.classes)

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

    def scores(self, guess: np.ndarray, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        return self.scheme.scores(self.truth[rows], guess[rows], self.classes)


def splits_of(task: Task) -> dict[str, Split]:
    distinct = list({label for part in task.splits.values() for label in labels_of(part)})
    encoded, unseen = task.scheme.encode(distinct)
    encoding = dict(zip(distinct, encoded, strict=True))
    return {
        name: Split(
            task.scheme,
            [text if pair is None else (text, pair) for text, pair, _ in part],
            [encoding[label] for label in labels_of(part)],
            len(task.scheme.labels) + len(unseen),
        )
        for name, part in task.splits.items()
    }
