"""Classification gives each text one class. A truth or a guess is [N] class numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tlm_jax.kinds import label_names, metrics
from tlm_jax.kinds.label_names import Label
from tlm_jax.kinds.scheme import LOGITS_A_MARGIN, Array, LossParts, Scheme

_MAX_MATRIX_CLASSES = 40  # a larger confusion matrix cannot be read


def _class_counts(truth: np.ndarray, guess: np.ndarray, classes: int) -> metrics.ClassCounts:
    return metrics.ClassCounts(
        right=np.bincount(truth[truth == guess], minlength=classes),
        true=np.bincount(truth, minlength=classes),
        predicted=np.bincount(guess, minlength=classes),
    )


class Classification(Scheme):
    kind = "classification"
    metrics = ("macro_f1", "micro_f1", "accuracy", "matthews")
    problem_type = "single_label_classification"

    @classmethod
    def faults(cls, labels: Sequence[Label]) -> dict[Label, str]:
        message = "a list of labels needs task.kind=multilabel."
        return {label: message for label in labels if isinstance(label, tuple)}

    @classmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        return spellings[label_names.names_in(label)[0]]

    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        targets = np.zeros(slots, np.int32)
        targets[filled] = values
        return targets

    def class_weights(self, counts: Sequence[int], examples: int) -> tuple[float, ...]:
        """Returns weights under which each class weighs as much in all as any other."""
        return tuple(examples / (len(counts) * count) for count in counts)

    def example_weights(self, parts: LossParts, targets: Array, weights: Sequence[float]) -> Array:
        return parts.numpy.array(weights)[targets] if weights else 1.0

    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        return parts.softmax_cross_entropy(outputs_BMC, targets)

    def readings(self, outputs_NC: np.ndarray) -> np.ndarray:
        logits = outputs_NC.astype(np.float64)
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def label_of(self, reading_C: list[float]) -> str:
        return self.labels[reading_C.index(max(reading_C))]

    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        return np.array([label[0] for label in encoded])

    def guess(self, readings_NC: np.ndarray) -> np.ndarray:
        return readings_NC.argmax(-1)

    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        counts = _class_counts(truth, guess, classes)
        return {
            "macro_f1": float(counts.macro_f1),
            "micro_f1": float(counts.micro_f1),
            "accuracy": 100 * float(np.mean(truth == guess)),
            "matthews": float(counts.matthews),
        }

    def classes_in(self, answer: Any) -> set[int]:
        return {int(answer)}

    def absent(self, truth: np.ndarray) -> list[str]:
        present = set(truth.tolist())
        return [name for number, name in enumerate(self.labels) if number not in present]

    def breakdown(
        self, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
    ) -> dict[str, Any]:
        size = len(names)
        found: dict[str, Any] = {"classes": _class_counts(truth, guess, size).table(names)}
        if size <= _MAX_MATRIX_CLASSES:
            pairs = np.bincount(truth * size + guess, minlength=size**2)
            found["confusion"] = pairs.reshape(size, size).tolist()
        return found

    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        return np.where(truth == self.guess(readings_NC), 0.0, readings_NC.max(-1))

    def spell(self, answer: Any, names: Sequence[str]) -> str:
        return names[answer]

    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        return np.argmax(counts)

    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float, weights_N: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        from sklearn import svm  # slow to import

        model = svm.LinearSVC(C=cost, random_state=0).fit(features_NF, truth, weights_N)
        # Two classes share one margin.
        scale = LOGITS_A_MARGIN * (np.array([-0.5, 0.5]) if len(model.classes_) == 2 else 1)
        kernel = np.zeros((features_NF.shape[1], self.outputs), np.float32)
        bias = np.full(self.outputs, -2 * LOGITS_A_MARGIN, np.float32)  # for a class with no rows
        kernel[:, model.classes_] = scale * model.coef_.T
        bias[model.classes_] = scale * model.intercept_
        return kernel, bias
