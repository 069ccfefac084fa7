"""Where a classifier goes wrong: its worst classes, what it confuses, and when to trust it."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tlm_jax.kinds.scheme import Scheme

Quote = Callable[[int], dict[str, Any]]  # a row's `text`, and its `place` if that is known

_SHOWN = 8  # classes, and pairs
_EXAMPLES = 2  # of a pair
_MIN_CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_PRECISIONS = (80, 90, 95, 98, 99)
_FEWEST_ANSWERED = 20


def _confusions(
    scheme: Scheme, truth: np.ndarray, readings_NC: np.ndarray, names: Sequence[str]
) -> dict[tuple[str | None, str | None], list[int]]:
    """The rows in which one class was missed and another given. The surest mistakes come first.

    With several labels, a row may only miss one or only add one. None then stands for the other.
    """
    guess = scheme.guess(readings_NC)
    rows = collections.defaultdict(list)
    for row in np.argsort(-scheme.mistake_sizes(truth, readings_NC), kind="stable").tolist():
        true = scheme.classes_in(truth[row])
        given = scheme.classes_in(guess[row])
        if true != given:
            missed: list[str | None] = [names[number] for number in sorted(true - given)]
            added: list[str | None] = [names[number] for number in sorted(given - true)]
            for pair in itertools.product(missed or [None], added or [None]):
                rows[pair].append(row)
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))


def _coverage(
    scheme: Scheme, truth: np.ndarray, guess: np.ndarray, confidences: np.ndarray, classes: int
) -> list[dict[str, float]]:
    return [
        {
            "min_confidence": least,
            "examples": int(answered.sum()),
            "coverage": 100 * float(answered.mean()),
            "accuracy": scheme.scores(truth[answered], guess[answered], classes)["accuracy"],
        }
        for least in _MIN_CONFIDENCES
        if (answered := confidences >= least).any()
    ]


def _for_precisions(
    scheme: Scheme, truth: np.ndarray, guess: np.ndarray, confidences: np.ndarray
) -> list[dict[str, float]]:
    """For each wanted precision, the lowest `min_confidence` whose answers are right so often."""
    confidences = np.floor(1e4 * confidences) / 1e4  # as they will be typed
    is_right = [
        scheme.classes_in(a) == scheme.classes_in(b) for a, b in zip(truth, guess, strict=True)
    ]
    leasts, ranks = np.unique(-confidences, return_inverse=True)
    answered = np.bincount(ranks).cumsum()
    precisions = 100 * np.bincount(ranks, is_right).cumsum() / answered
    found = []
    for wanted in _PRECISIONS:
        for place in np.flatnonzero((precisions >= wanted) & (answered >= _FEWEST_ANSWERED))[-1:]:
            found.append(
                {
                    "precision": wanted,
                    "min_confidence": 0.0
                    if answered[place] == len(truth)
                    else -float(leasts[place]),
                    "coverage": 100 * float(answered[place]) / len(truth),
                }
            )
    return found


def of(
    scheme: Scheme,
    truth: np.ndarray,
    readings_NC: np.ndarray,
    names: Sequence[str],
    quote: Quote,
    confidences: np.ndarray | None = None,
) -> dict[str, Any]:
    """`worst_classes`, `confused_pairs`, `coverage` and `for_precision`. A regression has none.

    `confidences` are the model's own, if they are not simply the scheme's.
    """
    if not scheme.labels:
        return {}
    confusions = _confusions(scheme, truth, readings_NC, names)
    guess = scheme.guess(readings_NC)
    confidences = scheme.confidences(readings_NC) if confidences is None else confidences
    classes = scheme.breakdown(truth, guess, names)["classes"]
    flawed = [name for name, row in classes.items() if row["examples"] and row["f1"] < 100]
    flawed.sort(key=lambda name: (classes[name]["f1"], -classes[name]["examples"]))

    def commonest_mistake(name: str) -> dict[str, Any]:
        (label, predicted), rows = next(item for item in confusions.items() if name in item[0])
        return {"label": label, "predicted": predicted, **quote(rows[0])}

    return {
        "worst_classes": [
            {"name": name, **classes[name], "example": commonest_mistake(name)}
            for name in flawed[:_SHOWN]
        ],
        "confused_pairs": [
            {
                "label": label,
                "predicted": predicted,
                "count": len(rows),
                "examples": [quote(row) for row in rows[:_EXAMPLES]],
            }
            for (label, predicted), rows in itertools.islice(confusions.items(), _SHOWN)
        ],
        "coverage": _coverage(scheme, truth, guess, confidences, len(names)),
        "for_precision": _for_precisions(scheme, truth, guess, confidences),
    }
