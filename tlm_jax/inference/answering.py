"""How much of a prediction a user wants: the likeliest classes, and a label only if it is sure."""

import dataclasses
import heapq
from collections.abc import Iterator

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.runs import predictions
from tlm_jax.runs.predictions import Prediction


@dataclasses.dataclass(frozen=True)
class Answering:
    top_k: int | None = None
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise TlmError(f"top_k must be at least 1, not {self.top_k}.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise TlmError(f"min_confidence must be from 0 to 1, not {self.min_confidence:g}.")

    def check_suits(self, scheme: Scheme) -> None:
        given = [name for name, value in vars(self).items() if value is not None]
        if given and not scheme.labels:
            raise TlmError(f"{given[0]} needs classes, and this model is a {scheme.kind}.")

    def rows(
        self, scheme: Scheme, readings_NC: np.ndarray, has_text: np.ndarray
    ) -> Iterator[Prediction]:
        """A row that abstains has no label, and unlike one with no text has probabilities."""
        unsure = np.zeros(len(readings_NC), bool)
        if self.min_confidence:
            unsure = scheme.confidences(readings_NC) < self.min_confidence
        rows = predictions.rows(scheme, readings_NC, has_text)
        for row, abstains in zip(rows, unsure.tolist(), strict=True):
            if abstains:
                row["label"] = None
            if self.top_k:
                by_class = row["probabilities"]
                best = heapq.nlargest(self.top_k, by_class, key=by_class.get)
                row["probabilities"] = {name: by_class[name] for name in best}
            yield row


IN_FULL = Answering()
