"""Regression gives each text a number. A truth or a guess is [N] numbers in the task's units."""

import collections
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tlm_jax.kinds import metrics
from tlm_jax.kinds.label_names import Label, as_number
from tlm_jax.kinds.scheme import Array, LossParts, Scheme

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_LARGEST = 3e38  # records hold a target as a float32


def _values(labels: Sequence[Label]) -> list[float]:
    values = {label: as_number(label) or 0.0 for label in set(labels)}
    return [values[label] for label in labels]


def _first_with_thousands(values: Mapping[Label, float]) -> Label | None:
    """Returns the first label like `1,200`, if the rest suggest that its comma parts thousands."""
    commas = [label for label in values if "," in label]
    if not commas or not all(_GROUPED.fullmatch(str(label)) for label in commas):
        return None
    largest = max(abs(values[label]) for label in commas)
    others = (label for label in values if "," not in label)
    return commas[0] if any("." in n or abs(values[n]) > largest + 1 for n in others) else None


class Regression(Scheme):
    kind = "regression"
    metrics = ("pearson", "spearman")
    problem_type = "regression"

    @classmethod
    def recognises(cls, labels: Sequence[Label]) -> bool:
        """Returns whether the labels are numbers, of which some are fractions and many differ."""
        counts: collections.Counter[float | None] = collections.Counter()
        for label, count in collections.Counter(labels).items():
            counts[as_number(label)] += count
        fractions = any(number is not None and not number.is_integer() for number in counts)
        return fractions and len(labels) - counts[None] > 0.9 * len(labels) and len(counts) > 10

    @classmethod
    def faults(cls, labels: Sequence[Label]) -> dict[Label, str]:
        faults = {}
        values = {}
        for label in dict.fromkeys(labels):
            number = as_number(label)
            if number is None:
                faults[label] = (
                    f"'{label}' is not a number, but the task is a regression. Correct it, leave "
                    "it out with --missing_labels, or set task.kind=classification."
                )
            elif abs(number) > _LARGEST:
                faults[label] = (
                    f"the target {label} is past the limit of {_LARGEST:.0e}. Scale the targets, "
                    f"or if it stands for no label, pass --missing_labels={label}"
                )
            else:
                values[label] = number
        if grouped := _first_with_thousands(values):
            faults[grouped] = (
                f"the comma in '{grouped}' could part thousands or decimals. Save the numbers with "
                "no thousands separator, or with a decimal point."
            )
        return faults

    @classmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        return label

    @classmethod
    def strata(cls, labels: Sequence[Label]) -> Sequence[object]:
        values = _values(labels)
        bounds = statistics.quantiles(values, n=5) if len(values) > 20 else []
        return [sum(value > bound for bound in bounds) for value in values]

    @classmethod
    def of(cls, labels: Sequence[Label], paired: bool) -> Self:
        values = _values(labels)
        return cls((), paired, statistics.fmean(values), statistics.pstdev(values))

    @property
    def is_trivial(self) -> bool:
        return self.deviation == 0

    def encode(self, labels: Sequence[Label]) -> tuple[list[Sequence[float]], tuple[str, ...]]:
        return [[value] for value in _values(labels)], ()

    @property
    def outputs(self) -> int:
        return 1

    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        targets = np.zeros(slots, np.float32)
        targets[filled] = (values.astype(np.float64) - self.mean) / self.deviation
        return targets

    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        return (outputs_BMC[..., 0] - targets) ** 2

    def readings(self, outputs_NC: np.ndarray) -> np.ndarray:
        return outputs_NC * self.deviation + self.mean

    def label_of(self, reading_C: list[float]) -> float:
        return reading_C[0]

    def doubts(self, readings_NC: np.ndarray) -> np.ndarray:
        """A value says nothing of how sure it is."""
        return np.zeros(len(readings_NC))

    def support(self, readings_NC: np.ndarray, answers_NC: np.ndarray) -> np.ndarray:
        """Returns the values themselves."""
        return readings_NC[:, 0]

    def reading_of(self, prediction: Mapping[str, Any]) -> list[float]:
        return [self.mean if prediction["label"] is None else prediction["label"]]

    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        return np.array([label[0] for label in encoded])

    def guess(self, readings_NC: np.ndarray) -> np.ndarray:
        return readings_NC[:, 0]

    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        return {
            "pearson": metrics.pearson(truth, guess),
            "spearman": metrics.spearman(truth, guess),
        }

    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        return abs(truth - self.guess(readings_NC))

    def spell(self, answer: Any, names: Sequence[str]) -> str:
        return f"{answer:.4g}"

    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        return self.mean

    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float, weights_N: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        from sklearn import linear_model  # slow to import

        targets_N = (truth - self.mean) / self.deviation
        model = linear_model.Ridge(1 / cost).fit(features_NF, targets_N, weights_N)
        return model.coef_[:, None].astype(np.float32), np.array([model.intercept_], np.float32)
