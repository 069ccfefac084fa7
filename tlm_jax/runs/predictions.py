"""A head's outputs as the rows that users get."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tlm_jax.tasks.labels import Scheme

Prediction = dict[str, Any]


def probabilities(kind: str, logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float64)
    if kind == "multilabel":
        return np.exp(-np.logaddexp(0, -logits))
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def rows(scheme: Scheme, outputs: np.ndarray, has_text: np.ndarray) -> Iterator[Prediction]:
    """`label` is a name, a list of names or a number. It is None where there was no text."""
    values = outputs if scheme.kind == "regression" else probabilities(scheme.kind, outputs)
    for row, present in zip(values.tolist(), has_text.tolist(), strict=True):
        if not present:
            yield {"label": None, "probabilities": {}}
        elif scheme.kind == "regression":
            yield {"label": row[0], "probabilities": {}}
        else:
            named = dict(zip(scheme.labels, row, strict=True))
            if scheme.kind == "multilabel":
                yield {
                    "label": [name for name, p in named.items() if p > 0.5],
                    "probabilities": named,
                }
            else:
                yield {"label": max(named, key=named.__getitem__), "probabilities": named}
