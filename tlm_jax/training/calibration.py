"""The temperature that a classifier's logits are divided by, so that its confidence is earned."""

import math
from collections.abc import Sequence

import numpy as np

from tlm_jax.kinds.numpy_losses import PARTS
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.network import Weights, head_name
from tlm_jax.records.ragged import Ragged

# On a dev with no mistake the loss falls for ever as the temperature does, and on a tiny one it
# says little. So the temperature's logarithm has a normal prior, and bounds.
_SPREAD = 0.5
_BOUNDS = (0.25, 20.0)
_MAX_CELLS = 1_000_000  # rows × classes that it is fitted on


def temperature(scheme: Scheme, outputs_NC: np.ndarray, labels: Sequence[Sequence[float]]) -> float:
    """That of the least loss on these examples. `labels` are as records hold them."""
    from scipy import optimize  # slow to import

    # No temperature can help with a class that the head lacks.
    rows = [row for row, label in enumerate(labels) if max(label, default=0) < scheme.outputs]
    if not scheme.labels or not rows:
        return 1.0
    rows = rows[:: math.ceil(len(rows) * scheme.outputs / _MAX_CELLS)]
    known = Ragged.of([labels[row] for row in rows], np.float64)
    targets = scheme.targets(len(rows), np.arange(len(rows)), known.values, known.lengths)
    logits_NC = outputs_NC[rows].astype(np.float64)

    def loss(logarithm: float) -> float:
        losses = scheme.losses(PARTS, logits_NC / math.exp(logarithm), targets, ())
        return losses.sum() + (logarithm / _SPREAD) ** 2 / 2

    return math.exp(optimize.minimize_scalar(loss, bounds=np.log(_BOUNDS)).x)


def folded(weights: Weights, temperature: float) -> Weights:
    """A classifier's weights, whose logits are divided by the temperature."""
    head = weights["heads"][head_name(0)]
    out = {name: array / temperature for name, array in head["out"].items()}
    return weights | {"heads": {head_name(0): head | {"out": out}}}
