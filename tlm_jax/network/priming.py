"""First weights that make some heads of a rotary encoder look at the tokens on either side.

From random weights, a masked-language model spends its first million tokens finding out that a
word's neighbours matter. With no biases, a head can attend by position only through a direction
that all embeddings share. So they are given one, and the query and key kernels map it to vectors
whose rotary product peaks at a neighbour. These are ordinary weights, and training changes them.
"""

import numpy as np

from tlm_jax.network.attention import rotary_frequencies
from tlm_jax.network.spec import Spec

_SHARED = 0.7  # the size of an embedding's shared part, over that of its own
_OFFSETS = (1.1, -1.1, 2.1, -2.1)  # where heads peak: a little past a neighbour, so off the token
_PEAK_LOGIT = 16.0


def embedding_deviation(spec: Spec) -> float:
    """Tied logits then start at one size for any width."""
    return 0.68 * spec.width**-0.5


def _direction_D(spec: Spec) -> np.ndarray:
    return np.resize([1.0, -1.0], spec.width)  # it has no mean for a norm to take away


def shared_embedding(spec: Spec) -> np.ndarray:
    """[D], to add to every embedding."""
    return (_SHARED * embedding_deviation(spec) * _direction_D(spec)).astype(np.float32)


def query_and_key(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """[layers, D, D] each, to add to the kernels.

    Local layers get four such heads, and leave the others free. If there are none, every layer gets
    two, and the last one's peaks are half as high.
    """
    frequencies = rotary_frequencies(spec.head_size, spec.rope_base)
    # Weighing each by itself spreads them evenly, so the logit falls off as sin(x) / x.
    sizes = np.sqrt(_PEAK_LOGIT * spec.head_size**0.5 * frequencies / frequencies.sum())
    reader_D = _direction_D(spec) / spec.width * np.hypot(1, _SHARED) / _SHARED
    if any(spec.sliding):
        by_layer = np.array(spec.sliding, float)
        peaks = np.array(_OFFSETS)
    else:
        by_layer = np.sqrt([*[1.0] * (spec.layers - 1), 0.5])
        peaks = np.array(_OFFSETS[:2])

    def kernel(offsets: np.ndarray) -> np.ndarray:
        angles = offsets[: spec.heads, None] * frequencies
        vectors = np.hstack([sizes * np.cos(angles), sizes * np.sin(angles)]).ravel()
        out_D = np.pad(vectors, (0, spec.width - len(vectors)))
        return np.einsum("n,i,o->nio", by_layer, reader_D, out_D).astype(np.float32)

    return kernel(peaks), kernel(np.zeros_like(peaks))
