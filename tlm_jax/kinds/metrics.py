"""The arithmetic of the scores, out of 100. One that is undefined is 0."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


def _percent(above: Any, below: Any) -> Any:
    return 100 * (above / np.where(below > 0, below, 1))


class ClassCounts(NamedTuple):
    """How often each class is rightly predicted, is true, and is predicted."""

    right: np.ndarray
    true: np.ndarray
    predicted: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return _percent(2 * self.right, self.true + self.predicted)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that some example has. Nothing is known of the others."""
        present = self.true > 0
        return float(self.f1[present].sum() / max(1, present.sum()))

    @property
    def micro_f1(self) -> float:
        return float(_percent(2 * self.right.sum(), self.true.sum() + self.predicted.sum()))

    @property
    def matthews(self) -> float:
        """For examples of one class each."""
        true = self.true.astype(np.float64)
        predicted = self.predicted.astype(np.float64)
        total = true.sum()
        spread = np.sqrt((total**2 - true @ true) * (total**2 - predicted @ predicted))
        return float(_percent(self.right.sum() * total - true @ predicted, spread))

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


def _ranks(x: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def spearman(x: np.ndarray, y: np.ndarray) -> float:
    return pearson(_ranks(x), _ranks(y))
