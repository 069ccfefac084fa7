"""The encoder, in any architecture. Each computes what its family does in transformers.

The layers' weights are stacked along a first axis. Every layer has two norms: in a pre-norm
encoder, its `end_norm` is that of the next layer's attention, or the final norm.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from tlm_jax.network import attention, priming
from tlm_jax.network.dropout import Seed, branch, dropout
from tlm_jax.network.embedding import VectorEmbedding
from tlm_jax.network.layers import INIT_DEVIATION, LayerFactory, gelu
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.records.packing import Rows

Places = jax.Array | None  # [B, P]: the only tokens of each row whose states are wanted


class PreNorm(NamedTuple):
    """What passes between blocks that add to a stream, and read its normed copy."""

    stream: jax.Array
    normed: jax.Array

    @classmethod
    def start(cls, embedded_BLD: jax.Array) -> "PreNorm":
        return cls(embedded_BLD.astype(jnp.float32), embedded_BLD)  # a long sum drifts in bfloat16

    def followed_by(self, sum_BLD: jax.Array, norm: nnx.LayerNorm) -> "PreNorm":
        return PreNorm(sum_BLD, norm(sum_BLD))


class PostNorm(NamedTuple):
    """What passes between blocks that add to the normed sum itself."""

    normed: jax.Array

    @classmethod
    def start(cls, embedded_BLD: jax.Array) -> "PostNorm":
        return cls(embedded_BLD)

    @property
    def stream(self) -> jax.Array:
        return self.normed

    def followed_by(self, sum_BLD: jax.Array, norm: nnx.LayerNorm) -> "PostNorm":
        return PostNorm(norm(sum_BLD))


Carry = PreNorm | PostNorm


def at_places(x_BLD: jax.Array, places_BP: jax.Array) -> jax.Array:
    return jax.vmap(lambda x_LD, places_P: x_LD[places_P])(x_BLD, places_BP)


class Layer(nnx.Module):
    def __init__(self, factory: LayerFactory) -> None:
        spec = factory.spec
        self.spec = spec
        self.execution = factory.execution
        # Nothing rescales a pre-norm stream, so each of its 2 × layers terms starts smaller.
        last = (2 * spec.layers) ** -0.5 if spec.architecture.norm_placement == "pre" else 1.0
        self.query = factory.linear(spec.width, spec.width)
        self.key = factory.linear(spec.width, spec.width)
        self.value = factory.linear(spec.width, spec.width)
        self.output = factory.linear(spec.width, spec.width, scale=last)
        self.mid_norm = factory.norm()
        self.up = factory.linear(spec.width, spec.mlp_width)
        if spec.architecture.gated_mlp:
            self.gate = factory.linear(spec.width, spec.mlp_width)
        self.down = factory.linear(spec.mlp_width, spec.width, scale=last)
        self.end_norm = factory.norm()

    def _project(self, x_BLD: jax.Array, rows: Rows, sliding: bool) -> tuple[jax.Array, ...]:
        spec = self.spec
        by_head = (*x_BLD.shape[:2], spec.heads, spec.head_size)
        q = self.query(x_BLD).reshape(by_head)
        k = self.key(x_BLD).reshape(by_head)
        v = self.value(x_BLD).reshape(by_head)
        if spec.architecture.positions == "rotary":
            base = spec.sliding_rope_base if sliding else spec.rope_base
            angles = attention.rotary_angles(rows.positions, spec.head_size, base)
            q = attention.rotate(q, angles)
            k = attention.rotate(k, angles)
        return q, k, v

    def attention_map(self, x_BLD: jax.Array, rows: Rows, sliding: bool) -> jax.Array:
        q, k, _ = self._project(x_BLD, rows, sliding)
        return attention.weights(q, k, rows.segments, self.spec.window if sliding else None)

    def _attend(self, x_BLD: jax.Array, rows: Rows, sliding: bool, seed: Seed) -> jax.Array:
        q, k, v = self._project(x_BLD, rows, sliding)
        window = self.spec.window if sliding else None
        rate = self.spec.attention_dropout
        mixed = attention.attend(
            q, k, v, rows.segments, self.execution, window=window, rate=rate, seed=seed
        )
        return mixed.reshape(x_BLD.shape)

    def _mlp(self, x_BLD: jax.Array) -> jax.Array:
        inner = gelu(self.up(x_BLD))
        if self.spec.architecture.gated_mlp:
            inner *= self.gate(x_BLD)
        return self.down(inner)

    def _add(self, carry: Carry, update_BLD: jax.Array, norm: nnx.LayerNorm, seed: Seed) -> Carry:
        sum_BLD = carry.stream + dropout(update_BLD, self.spec.dropout, seed)
        return carry.followed_by(self.execution.by_rows(sum_BLD), norm)

    def __call__(
        self, carry: Carry, rows: Rows, sliding: bool, seed: Seed, places_BP: Places = None
    ) -> Carry:
        mixed = self._attend(carry.normed, rows, sliding, branch(seed, 0))
        if places_BP is not None:
            carry, mixed = jax.tree.map(lambda x: at_places(x, places_BP), (carry, mixed))
        carry = self._add(carry, self.output(mixed), self.mid_norm, branch(seed, 1))
        return self._add(carry, self._mlp(carry.normed), self.end_norm, branch(seed, 2))


class Encoder(nnx.Module):
    def __init__(self, spec: Spec, execution: Execution, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.execution = execution
        factory = LayerFactory(spec, execution, rngs)
        self.tokens: Any = (
            VectorEmbedding(factory) if spec.vector_size else factory.table(spec.vocabulary_size)
        )
        if spec.architecture.positions == "learned":
            self.positions = factory.table(spec.first_position + spec.max_positions)
            if spec.token_types:
                self.types = factory.table(spec.token_types)
        self.norm = factory.norm()
        new_layer = nnx.vmap(lambda key: Layer(LayerFactory(spec, execution, nnx.Rngs(key))))
        self.layers = new_layer(jax.random.split(rngs.params(), spec.layers))
        if spec.primed and spec.architecture.positions == "rotary":
            self._prime()

    def _prime(self) -> None:
        shared_D = priming.shared_embedding(self.spec)
        if self.spec.vector_size:
            self.tokens.projection.bias[...] += shared_D
        else:
            embedding = self.tokens.embedding
            scale = priming.embedding_deviation(self.spec)
            embedding[...] = embedding[...] * (scale / INIT_DEVIATION) + shared_D
        query, key = priming.query_and_key(self.spec)
        self.layers.query.kernel[...] += query
        self.layers.key.kernel[...] += key

    def _embed(self, rows: Rows, seed: Seed, nudge_BLD: jax.Array | None = None) -> Carry:
        x_BLD = self.execution.by_rows(self.tokens(rows.tokens))
        if self.spec.architecture.positions == "learned":
            x_BLD += self.positions(self.spec.first_position + rows.positions)
            if self.spec.token_types:
                types_BL = rows.types if self.spec.reads_types else jnp.zeros_like(rows.types)
                x_BLD += self.types(types_BL)
        x_BLD = self.norm(x_BLD)
        if nudge_BLD is not None:
            x_BLD = (x_BLD + nudge_BLD).astype(x_BLD.dtype)
        x_BLD = dropout(x_BLD, self.spec.embedding_dropout or self.spec.dropout, seed)
        if self.spec.architecture.norm_placement == "pre":
            return PreNorm.start(x_BLD)
        return PostNorm.start(x_BLD)

    def _unstacked(self) -> Iterator[tuple[Any, bool]]:
        """Each layer's weights, and whether its attention slides."""
        leaves, structure = jax.tree.flatten(nnx.state(self.layers))
        for number, weights in enumerate(zip(*map(jnp.unstack, leaves), strict=True)):
            yield (
                jax.tree.unflatten(structure, weights),
                bool(self.spec.sliding) and self.spec.sliding[number],
            )

    def attention_maps(self, rows: Rows) -> jax.Array:
        """The attention weights of every layer, [layers, B, H, L, L]."""
        graph = nnx.graphdef(self.layers)
        carry = self._embed(rows, None)
        maps = []
        for weights, sliding in self._unstacked():
            layer = nnx.merge(graph, weights)
            maps.append(layer.attention_map(carry.normed, rows, sliding))
            carry = layer(carry, rows, sliding, None)
        return jnp.stack(maps)

    def __call__(
        self,
        rows: Rows,
        seed: Seed = None,
        places_BP: Places = None,
        nudge_BLD: jax.Array | None = None,
    ) -> jax.Array:
        """The hidden state of every token, [B, L, D]. Dropout is on if there is a seed.

        With `places_BP` it is [B, P, D], and the last layer skips the rest after its attention.
        `nudge_BLD` is added to the normed embeddings.
        """
        spec = self.spec
        execution = self.execution
        graph, stacked = nnx.split(self.layers)

        def layer(carry: Carry, weights: Any, number: Any, sliding: bool, places: Places) -> Carry:
            def run(carry: Carry, weights: Any, number: Any) -> Carry:
                return nnx.merge(graph, weights)(carry, rows, sliding, branch(seed, number), places)

            return (jax.checkpoint(run) if execution.remat else run)(carry, weights, number)

        def scanned(carry: Carry, inputs: tuple[Any, Any]) -> tuple[Carry, None]:
            weights, number = inputs
            return layer(carry, weights, number, False, None), None

        carry = self._embed(rows, branch(seed, spec.layers), nudge_BLD)
        if execution.scans(spec):
            carry, _ = jax.lax.scan(scanned, carry, (stacked, jnp.arange(spec.layers)))
            return carry.normed if places_BP is None else at_places(carry.normed, places_BP)
        for number, (weights, sliding) in enumerate(self._unstacked()):
            is_last = number == spec.layers - 1
            carry = layer(carry, weights, number, sliding, places_BP if is_last else None)
        return carry.normed
