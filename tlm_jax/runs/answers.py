"""The labels of one split of RECORDS, to score guesses against."""

import numpy as np

from tlm_jax.records.store import TaskRecords


class Answers:
    """
    Attributes:
        labels: as records hold them.
        names: the scheme's classes, and then those that only dev or test have.
        in_train: for each example, whether its text is in train too.
    """

    def __init__(self, task: TaskRecords, split: str) -> None:
        examples = task.splits[split]
        records = [examples[i]._replace(tokens=[]) for i in range(len(examples.lengths))]
        labels = [record.label for record in records if record.label is not None]
        self.labels = labels
        self._scheme = task.scheme
        self.names = task.scheme.labels if split == "train" else task.scheme.labels + task.unseen
        self.truth = task.scheme.truth(labels, len(self.names))
        self.labelled = bool(labels)
        self.in_train = np.array([record.in_train for record in records])

    def scores(self, guess: np.ndarray, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        return self._scheme.scores(self.truth[rows], guess[rows], len(self.names))
