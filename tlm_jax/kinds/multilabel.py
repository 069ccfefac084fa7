"""A multi-label task gives each text any number of classes.

A truth or a guess is [N, classes] booleans.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tlm_jax.kinds import label_names, metrics
from tlm_jax.kinds.label_names import Label
from tlm_jax.kinds.scheme import LOGITS_A_MARGIN, Array, LossParts, Scheme, log_odds

_THRESHOLD = 0.5
_THRESHOLDS = (0.5, 0.6, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1)  # of equally good ones, the first is taken
_ROUNDING = 1e-7  # an export gives float32, in which a probability may be exactly 1
_ENOUGH_EXAMPLES = 30  # for a class to have a threshold of its own


def _widened(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Pads the guess with the classes that the scheme lacks, which are never predicted."""
    return np.pad(guess.astype(bool), [(0, 0), (0, truth.shape[1] - guess.shape[1])])


def _class_counts(truth: np.ndarray, guess: np.ndarray) -> metrics.ClassCounts:
    guess = _widened(guess, truth)
    return metrics.ClassCounts((truth & guess).sum(0), truth.sum(0), guess.sum(0))


class Multilabel(Scheme):
    kind = "multilabel"
    metrics = ("macro_f1", "micro_f1", "accuracy")
    problem_type = "multi_label_classification"
    takes_lists = True

    @classmethod
    def recognises(cls, labels: Sequence[Label]) -> bool:
        return any(isinstance(label, tuple) for label in labels)

    @classmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        return tuple(sorted({spellings[name] for name in label_names.names_in(label)}))

    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        targets = np.zeros((slots, self.outputs), np.float32)
        targets[filled.repeat(counts), values.astype(np.int64)] = 1
        return targets

    def class_weights(self, counts: Sequence[int], examples: int) -> tuple[float, ...]:
        """Returns weights under which each class weighs as much in all as its absence."""
        return tuple(max(1, examples - count) / count for count in counts)

    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        weights_BMC = parts.numpy.where(targets > 0, parts.numpy.array(weights or 1.0), 1.0)
        return (weights_BMC * parts.sigmoid_cross_entropy(outputs_BMC, targets)).mean(-1)

    def readings(self, outputs_NC: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs_NC.astype(np.float64)))

    def label_of(self, reading_C: list[float]) -> list[str]:
        return [name for name, p in zip(self.labels, reading_C, strict=True) if p > _THRESHOLD]

    def confidences(self, readings_NC: np.ndarray) -> np.ndarray:
        """Returns the probability of each text's least sure decision, for a label or against."""
        return np.where(self.guess(readings_NC), readings_NC, 1 - readings_NC).min(-1)

    def doubts(self, readings_NC: np.ndarray) -> np.ndarray:
        return -self.confidences(readings_NC)

    def support(self, readings_NC: np.ndarray, answers_NC: np.ndarray) -> np.ndarray:
        """Adds up the log-odds of the labels that were given. If none, opposes the likeliest."""
        signs_NC = self.guess(answers_NC).astype(float)
        has_none = ~signs_NC.any(-1)
        signs_NC[has_none, answers_NC[has_none].argmax(-1)] = -1
        return (signs_NC * log_odds(readings_NC, 1 + _ROUNDING - readings_NC)).sum(-1)

    def threshold_choices(self, truth: np.ndarray, readings_NC: np.ndarray) -> list[list[float]]:
        """Returns each threshold for all classes at once, and then each class's best by F1."""
        truth = truth[:, : self.outputs]
        f1_TC = np.array([_class_counts(truth, readings_NC > t).f1 for t in _THRESHOLDS])
        best_C = np.where(truth.sum(0) < _ENOUGH_EXAMPLES, f1_TC.mean(1).argmax(), f1_TC.argmax(0))
        return [[t] * self.outputs for t in _THRESHOLDS] + [[_THRESHOLDS[i] for i in best_C]]

    def with_thresholds(self, thresholds: Sequence[float]) -> Scheme:
        if not thresholds:
            return self
        fields: dict[str, Any] = vars(self) | {"thresholds": tuple(thresholds)}
        return _Thresholded(**fields)

    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        truth = np.zeros((len(encoded), classes), bool)
        for row, label in zip(truth, encoded, strict=True):
            row[np.array(label, int)] = True
        return truth

    def guess(self, readings_NC: np.ndarray) -> np.ndarray:
        return readings_NC > _THRESHOLD

    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        counts = _class_counts(truth, guess)
        return {
            "macro_f1": float(counts.macro_f1),
            "micro_f1": float(counts.micro_f1),
            "accuracy": 100 * float((truth == _widened(guess, truth)).all(1).mean()),
        }

    def classes_in(self, answer: Any) -> set[int]:
        return set(np.flatnonzero(answer).tolist())

    def absent(self, truth: np.ndarray) -> list[str]:
        present = set(np.flatnonzero(truth.any(0)).tolist())
        return [name for number, name in enumerate(self.labels) if number not in present]

    def breakdown(
        self, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
    ) -> dict[str, Any]:
        return {"classes": _class_counts(truth, guess).table(names)}

    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        truth = truth[:, : self.outputs]
        return np.where(truth == self.guess(readings_NC), 0.0, abs(truth - readings_NC)).max(-1)

    def spell(self, answer: Any, names: Sequence[str]) -> str:
        return ", ".join(names[number] for number in np.flatnonzero(answer).tolist())

    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        return 2 * np.array(counts) > examples

    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float, weights_N: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        from sklearn import svm  # slow to import

        kernel = np.zeros((features_NF.shape[1], self.outputs), np.float32)
        bias = np.where(truth[0, : self.outputs], 1, -1).astype(np.float32)  # if all rows agree
        for number, has_class in enumerate(truth.T[: self.outputs]):
            if has_class.any() and not has_class.all():
                model = svm.LinearSVC(C=cost, random_state=0).fit(features_NF, has_class, weights_N)
                kernel[:, number] = model.coef_[0]
                bias[number] = model.intercept_[0]
        return LOGITS_A_MARGIN * kernel, LOGITS_A_MARGIN * bias


@dataclasses.dataclass(frozen=True)
class _Thresholded(Multilabel):
    """Predicts each class above a probability of its own."""

    thresholds: tuple[float, ...] = ()

    def guess(self, readings_NC: np.ndarray) -> np.ndarray:
        return readings_NC > self.thresholds

    def label_of(self, reading_C: list[float]) -> list[str]:
        rows = zip(self.labels, reading_C, self.thresholds, strict=True)
        return [name for name, p, threshold in rows if p > threshold]
