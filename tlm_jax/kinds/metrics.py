"""Computes the scores, out of 100. A score that is undefined is 0."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


def _percent(above: Any, below: Any) -> Any:
    return 100 * (above / np.where(below > 0, below, 1))


class ClassCounts(NamedTuple):
    """Counts how often each class is rightly predicted, is true, and is predicted.

    Each is [..., classes]. Leading axes hold several sets of examples, and give a score for each.
    """

    right: np.ndarray
    true: np.ndarray
    predicted: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return _percent(2 * self.right, self.true + self.predicted)

    @property
    def macro_f1(self) -> np.ndarray:
        """Averages F1 over the classes that some example has. Nothing is known of the others."""
        return self.f1.sum(-1) / np.maximum(1, (self.true > 0).sum(-1))

    @property
    def micro_f1(self) -> np.ndarray:
        return _percent(2 * self.right.sum(-1), (self.true + self.predicted).sum(-1))

    @property
    def matthews(self) -> np.ndarray:
        """Gives Matthews' correlation, for examples that have one class each."""
        true = self.true.astype(np.float64)
        predicted = self.predicted.astype(np.float64)
        total = true.sum(-1)
        spread = np.sqrt((total**2 - (true**2).sum(-1)) * (total**2 - (predicted**2).sum(-1)))
        return _percent(self.right.sum(-1) * total - (true * predicted).sum(-1), spread)

    def table(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        columns = {
            "precision": _percent(self.right, self.predicted),
            "recall": _percent(self.right, self.true),
            "f1": self.f1,
            "examples": self.true,
        }
        return {
            name: {key: column[number].item() for key, column in columns.items()}
            for number, name in enumerate(names)
        }


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    x = x - x.mean(dtype=np.float64)
    y = y - y.mean(dtype=np.float64)
    return float(_percent(x @ y, np.sqrt((x @ x) * (y @ y))))


def ranks(x: np.ndarray) -> np.ndarray:
    """Returns each value's rank from 1. Equal values share their mean rank."""
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def spearman(x: np.ndarray, y: np.ndarray) -> float:
    return pearson(ranks(x), ranks(y))
