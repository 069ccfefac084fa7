"""Adversarial training, after Miyato, Dai and Goodfellow (2017).

Each text's embeddings are moved a fixed distance in the direction that raises its loss the most,
and the weights are trained on the moved text.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

_RAMP = 0.4


def ramp(step: jax.Array | int, steps: jax.Array | int) -> jax.Array:
    """The share of the distance at a step. All of it from the start can stop a model learning."""
    return jnp.minimum(1, (step + 1) / (_RAMP * steps + 1))


def nudge(
    loss: Callable[[jax.Array], jax.Array],
    segments_BL: jax.Array,
    width: int,
    distance: jax.Array | float,
) -> jax.Array:
    """[B, L, D], to add to the normed embeddings. One of those is 1 long in `distance`'s units."""
    slope_BLD = jax.grad(loss)(jnp.zeros((*segments_BL.shape, width)))
    same_text_BLL = segments_BL[:, :, None] == segments_BL[:, None, :]
    squares_BL = jnp.where(same_text_BLL, (slope_BLD**2).sum(-1)[:, None, :], 0).sum(-1)
    return slope_BLD * (distance * width**0.5 * jax.lax.rsqrt(squares_BL + 1e-20))[..., None]
