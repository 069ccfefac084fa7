"""Gives the parts of a loss in NumPy, for the few numbers that are fitted after training."""

import numpy as np

from tlm_jax.kinds.scheme import LossParts


def _softmax_cross_entropy(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(-1, keepdims=True)
    right = np.take_along_axis(logits, classes[..., None], -1)[..., 0]
    return np.log(np.exp(logits).sum(-1)) - right


def _sigmoid_cross_entropy(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - truth * logits


PARTS = LossParts(np, _softmax_cross_entropy, _sigmoid_cross_entropy)
