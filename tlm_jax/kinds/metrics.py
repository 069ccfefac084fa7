"""Scores, from 0 to 100 (correlations from -100), of a head's outputs against the targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tlm_jax.config.schema import METRICS_BY_KIND

_MAX_MATRIX_CLASSES = 40


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below > 0, below, 1)


def decisions(kind: str, outputs: np.ndarray) -> np.ndarray:
    """[N] classes or values, or [N, C] booleans."""
    if kind == "regression":
        return outputs[:, 0]
    return outputs > 0 if kind == "multilabel" else outputs.argmax(-1)


def targets_of(kind: str, labels: Sequence[Sequence[float]], classes: int) -> np.ndarray:
    """Records' labels in the form of `decisions`."""
    if kind != "multilabel":
        return np.array([label[0] for label in labels])
    targets = np.zeros((len(labels), classes), bool)
    for row, label in zip(targets, labels, strict=True):
        row[np.array(label, int)] = True
    return targets


def class_counts(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    """[3, classes]: how often each class is rightly predicted, is true, and is predicted."""
    if truth.ndim == 2:
        guess = np.pad(guess, [(0, 0), (0, classes - guess.shape[1])])
        return np.stack([(truth & guess).sum(0), truth.sum(0), guess.sum(0)])
    return np.stack(
        [np.bincount(x, minlength=classes) for x in (truth[truth == guess], truth, guess)]
    )


def class_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    right, true, predicted = counts
    return {
        "precision": 100 * _ratio(right, predicted),
        "recall": 100 * _ratio(right, true),
        "f1": 100 * _ratio(2 * right, true + predicted),
    }


def breakdown(
    kind: str, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
) -> dict[str, Any]:
    """`classes`, with each one's scores, and `confusion` if there are few enough to read it."""
    if kind == "regression":
        return {}
    counts = class_counts(truth, guess, len(names))
    columns = {**class_scores(counts), "examples": counts[1]}
    classes = {n: {k: v[i].item() for k, v in columns.items()} for i, n in enumerate(names)}
    if kind == "multilabel" or len(names) > _MAX_MATRIX_CLASSES:
        return {"classes": classes}
    pairs = np.bincount(truth * len(names) + guess, minlength=len(names) ** 2)
    return {"classes": classes, "confusion": pairs.reshape(len(names), -1).tolist()}


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    x, y = x - x.mean(dtype=np.float64), y - y.mean(dtype=np.float64)
    return _ratio(x @ y, np.sqrt((x @ x) * (y @ y)))


def _ranks(x: np.ndarray) -> np.ndarray:
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def scores(kind: str, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
    """Every metric of that kind of task. An undefined one is 0."""
    if kind == "regression":
        values = [_pearson(truth, guess), _pearson(_ranks(truth), _ranks(guess))]
    else:
        right, true, predicted = counts = class_counts(truth, guess, classes).astype(np.float64)
        # As in scikit-learn, a class that is neither true nor predicted is not averaged.
        counted = (true + predicted > 0) | (kind == "multilabel")
        values = [
            class_scores(counts)["f1"][counted].mean() / 100,
            _ratio(2 * right.sum(), true.sum() + predicted.sum()),
        ]
        if kind == "multilabel":
            padded = np.pad(guess, [(0, 0), (0, classes - guess.shape[1])])
            values.append((truth == padded).all(1).mean())
        else:
            n = float(len(truth))
            spread = np.sqrt((n * n - true @ true) * (n * n - predicted @ predicted))
            values += [right.sum() / n, _ratio(right.sum() * n - true @ predicted, spread)]
    return {
        name: 100 * float(value) for name, value in zip(METRICS_BY_KIND[kind], values, strict=True)
    }
