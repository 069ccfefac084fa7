"""Token embeddings that start from word vectors, and their folding into one ordinary table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from tlm_jax.network import priming
from tlm_jax.network.layers import INIT_DEVIATION, LayerFactory
from tlm_jax.records.word_vectors import WordVectors

FIXED = "fixed"  # weights under this name, at any depth, are never trained


class _Fixed(nnx.Module):
    """`slots` has each piece's row of the free table. For most pieces it is past the end."""

    def __init__(self, pieces: int, size: int) -> None:
        self.vectors = nnx.Variable(jnp.zeros((pieces, size), jnp.float16))
        self.slots = nnx.Variable(jnp.zeros(pieces, jnp.int32))


class VectorEmbedding(nnx.Module):
    """A piece's fixed vector through a learned matrix, plus a free vector if the piece is common.

    What the matrix learns from common words holds for rare ones too.
    """

    def __init__(self, factory: LayerFactory) -> None:
        spec = factory.spec
        scale = priming.embedding_deviation(spec) / INIT_DEVIATION
        self.fixed = _Fixed(spec.vocabulary_size, spec.vector_size)
        self.projection = factory.linear(
            spec.vector_size,
            spec.width,
            scale=scale,
            bias=spec.primed,  # what all pieces share
        )
        self.free = nnx.Embed(
            spec.free_pieces, spec.width, embedding_init=nnx.initializers.zeros, rngs=factory.rngs
        )

    def __call__(self, tokens: jax.Array) -> jax.Array:
        slots = self.fixed.slots[...][tokens]
        free = self.free.embedding[...].at[slots].get(mode="fill", fill_value=0)
        return self.projection(self.fixed.vectors[...][tokens].astype(jnp.float32)) + free


def first_weights(
    given: WordVectors, free_pieces: int, special: tuple[int, ...], owners: np.ndarray | None = None
) -> dict[str, Any]:
    """The special and the commonest pieces get free vectors, and the MLM head each one's share.

    `owners` has for each piece the one whose free vector it shares, if not its own.
    """
    owners = np.arange(len(given.shares)) if owners is None else owners
    priority = np.bincount(owners, given.shares, len(owners))
    priority[list(special)] = 1
    slots = np.full(len(priority), free_pieces, np.int32)
    slots[np.argsort(-priority, kind="stable")[:free_pieces]] = np.arange(free_pieces)
    return {
        "encoder": {"tokens": {FIXED: {"vectors": given.vectors, "slots": slots[owners]}}},
        "mlm": {"bias": np.log(given.shares + 1e-9)},
    }


def folded(tokens: dict[str, Any]) -> dict[str, np.ndarray]:
    """From the NumPy weights of a `VectorEmbedding`, those of a plain table that equals it."""
    fixed = tokens[FIXED]
    projection = tokens["projection"]
    free = np.pad(tokens["free"]["embedding"], [(0, 1), (0, 0)])
    table = fixed["vectors"].astype(np.float32) @ projection["kernel"] + projection.get("bias", 0)
    return {"embedding": table + free[fixed["slots"]]}
