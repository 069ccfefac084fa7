"""A linear model on TF-IDF features, which is stored as plain arrays."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.linear.features import Features
from tlm_jax.model.linear.token_features import TokenFeatures

COSTS = (0.1, 0.3, 1.0, 3.0)  # the inverse strengths of regularisation that dev chooses from
_MAX_FEATURES = 500_000
_MAX_WEIGHTS = 50_000_000
_TEXTS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True)
class LinearModel:
    """Its rows are texts or lists of token ids, whichever its `features` read."""

    features: Features | TokenFeatures
    kernel_FC: np.ndarray
    bias_C: np.ndarray

    @classmethod
    def fit(
        cls,
        scheme: Scheme,
        fit_features: Callable[[int], tuple[Features | TokenFeatures, Any]],
        truth: np.ndarray,
        dev_rows: Sequence[Any],
        judge: Callable[[np.ndarray], float],
        costs: Sequence[float] = COSTS,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Returns the model with the cost whose outputs for `dev_rows` the judge scores highest.

        `fit_features` gives features of at most so many terms a view, and the training matrix.
        """
        features, matrix = fit_features(min(_MAX_FEATURES, _MAX_WEIGHTS // scheme.outputs))
        dev_matrix = features(dev_rows)
        fitted = (scheme.linear_weights(matrix, truth, cost, weights) for cost in costs)
        models = (cls(features, *arrays) for arrays in fitted)
        with warnings.catch_warnings(action="ignore"):  # of convergence
            return max(models, key=lambda model: judge(model._of_matrix(dev_matrix)))

    def _of_matrix(self, matrix_NF: Any) -> np.ndarray:
        return matrix_NF.astype(np.float32) @ self.kernel_FC + self.bias_C

    def outputs(self, texts: Sequence[Any]) -> np.ndarray:
        """Returns [N, C], in the units of a network's head."""
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        chunks = (texts[start : start + _TEXTS_AT_ONCE] for start in starts)
        return np.concatenate([self._of_matrix(self.features(chunk)) for chunk in chunks])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.features.to_arrays() | {"kernel": self.kernel_FC, "bias": self.bias_C}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], paired: bool) -> Self:
        kind = Features if "words_terms" in arrays else TokenFeatures
        return cls(kind.from_arrays(arrays, paired), arrays["kernel"], arrays["bias"])
