"""Dropout from an integer hash of each element's place.

It costs a few operations an element and fuses with its neighbours, where JAX's Threefry costs
about a hundred. Like Threefry, it gives the same mask however the array is sharded.
"""

import math

import jax
import jax.numpy as jnp

Seed = jax.Array | None  # a uint32, or None to turn dropout off


def _mix(x: jax.Array) -> jax.Array:
    x = (x ^ x >> 16) * jnp.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * jnp.uint32(0xC2B2AE35)
    return x ^ x >> 16


def branch(seed: Seed, number: int | jax.Array) -> Seed:
    """An independent seed for each number."""
    return None if seed is None else _mix(_mix(seed) + jnp.asarray(number, jnp.uint32) + 1)


def dropout(x: jax.Array, rate: float, seed: Seed) -> jax.Array:
    if seed is None or not rate:
        return x
    place = _mix(seed)
    for axis in range(x.ndim):
        stride = math.prod(x.shape[axis + 1 :]) * 0x9E3779B1 % 2**32
        place += jax.lax.broadcasted_iota(jnp.uint32, x.shape, axis) * jnp.uint32(stride)
    kept = _mix(place ^ seed) >= jnp.uint32(int(rate * 2**32))
    return jnp.where(kept, x / (1 - rate), 0)
