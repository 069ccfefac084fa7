"""How near a text is to the training texts, which lowers the confidence in one that is far.

A softmax must give its mass to some class, even for a text of none. The network's vectors of the
training texts are clustered, and a text's nearness is its cosine with the nearest centre. A centre
is the mean of several texts, so that no single one can be known again by it.

Shapes: N texts, K centres, D the network's width.
"""

import base64
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from tlm_jax.kinds.scheme import log_odds

# These were chosen on Banking77's dev. docs/improving.md has the rules that lost.
_TEXTS_A_CENTRE = 8
_FEWEST_TEXTS = 3
_USUAL_SHARE = 0.75  # of dev, the nearest, whose confidence is their label's probability
_LOGITS_A_DEVIATION = 2.0


def _unit(vectors_ND: np.ndarray) -> np.ndarray:
    return vectors_ND / (1e-12 + np.linalg.norm(vectors_ND, axis=1, keepdims=True))


def _nearness(vectors_ND: np.ndarray, centres_KD: np.ndarray) -> np.ndarray:
    return (_unit(vectors_ND) @ centres_KD.astype(np.float32).T).max(1)


@dataclasses.dataclass(frozen=True, eq=False)
class Familiarity:
    """For each unit of nearness that a text lacks of `usual`, its log-odds fall by `slope`."""

    centres_KD: np.ndarray
    usual: float
    slope: float

    @classmethod
    def fit(cls, train_ND: np.ndarray, dev_ND: np.ndarray) -> Self:
        from sklearn import cluster  # slow to import

        count = max(1, len(train_ND) // _TEXTS_A_CENTRE)
        clusters = cluster.KMeans(count, init="random", n_init=1, max_iter=10, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of texts that repeat
            sizes_K = np.bincount(clusters.fit_predict(_unit(train_ND)), minlength=count)
        centres_KD = _unit(clusters.cluster_centers_[sizes_K >= _FEWEST_TEXTS]).astype("<f2")
        nearness_N = _nearness(dev_ND, centres_KD)
        usual = np.quantile(nearness_N, 1 - _USUAL_SHARE)
        return cls(
            centres_KD, float(usual), _LOGITS_A_DEVIATION / max(1e-3, float(nearness_N.std()))
        )

    def lowered(self, probabilities_N: np.ndarray, vectors_ND: np.ndarray) -> np.ndarray:
        """Returns the confidences of texts whose labels have those probabilities."""
        falls_N = self.slope * (self.usual - _nearness(vectors_ND, self.centres_KD))
        odds_N = log_odds(probabilities_N, np.maximum(1e-7, 1 - probabilities_N)) - falls_N
        return np.where(falls_N > 0, np.exp(-np.logaddexp(0, -odds_N)), probabilities_N)

    def to_json(self) -> dict[str, Any]:
        centres = base64.b64encode(self.centres_KD.tobytes()).decode()
        width = self.centres_KD.shape[1]
        return {"centres": centres, "width": width, "usual": self.usual, "slope": self.slope}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any] | None) -> Self | None:
        if not fields:
            return None
        centres_KD = np.frombuffer(base64.b64decode(fields["centres"]), "<f2")
        return cls(centres_KD.reshape(-1, fields["width"]), fields["usual"], fields["slope"])
