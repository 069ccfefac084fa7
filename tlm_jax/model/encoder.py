"""The two encoders. They compute what transformers' BERT and ModernBERT do.

The layers' weights are stacked along a first axis. Both encoders have two norms in a layer: in
`modern`, a layer's `end_norm` is the pre-norm of the next one's attention, or the final norm.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from tlm_jax.model import attention, priming
from tlm_jax.model.dropout import Seed, branch, dropout
from tlm_jax.model.layers import INIT_DEVIATION, Parts, gelu
from tlm_jax.model.spec import Execution, Spec
from tlm_jax.records.packing import Rows

# The residual stream and its normed copy. In the post-norm `bert` the copy is the stream.
Carry = tuple[jax.Array | None, jax.Array]
Places = jax.Array | None  # [B, P]: the only tokens of each row whose states are wanted


def at_places(x_BLD: jax.Array, places_BP: jax.Array) -> jax.Array:
    return jax.vmap(lambda x_LD, places_P: x_LD[places_P])(x_BLD, places_BP)


class Layer(nnx.Module):
    def __init__(self, parts: Parts) -> None:
        self.spec, self.execution = spec, _ = parts.spec, parts.execution
        last = 1.0 if spec.is_bert else (2 * spec.layers) ** -0.5
        self.query = parts.linear(spec.width, spec.width)
        self.key = parts.linear(spec.width, spec.width)
        self.value = parts.linear(spec.width, spec.width)
        self.output = parts.linear(spec.width, spec.width, scale=last)
        self.mid_norm = parts.norm()
        self.up = parts.linear(spec.width, spec.mlp_width)
        if not spec.is_bert:
            self.gate = parts.linear(spec.width, spec.mlp_width)
        self.down = parts.linear(spec.mlp_width, spec.width, scale=last)
        self.end_norm = parts.norm()

    def _project(self, x_BLD: jax.Array, rows: Rows, sliding: bool) -> tuple[jax.Array, ...]:
        spec, by_head = self.spec, (*x_BLD.shape[:2], self.spec.heads, -1)
        q, k, v = (
            project(x_BLD).reshape(by_head) for project in (self.query, self.key, self.value)
        )
        if not spec.is_bert:
            base = spec.sliding_rope_base if sliding else spec.rope_base
            angles = attention.rotary_angles(rows.positions, spec.head_size, base)
            q, k = attention.rotate(q, angles), attention.rotate(k, angles)
        return q, k, v

    def attention_map(self, x_BLD: jax.Array, rows: Rows, sliding: bool) -> jax.Array:
        q, k, _ = self._project(x_BLD, rows, sliding)
        return attention.weights(q, k, rows.segments, self.spec.window if sliding else None)

    def _attend(self, x_BLD: jax.Array, rows: Rows, sliding: bool, seed: Seed) -> jax.Array:
        q, k, v = self._project(x_BLD, rows, sliding)
        window, rate = self.spec.window if sliding else None, self.spec.attention_dropout
        mixed = attention.attend(
            q, k, v, rows.segments, self.execution, window=window, rate=rate, seed=seed
        )
        return mixed.reshape(x_BLD.shape)

    def _mlp(self, x_BLD: jax.Array) -> jax.Array:
        inner = gelu(self.up(x_BLD))
        return self.down(inner if self.spec.is_bert else inner * self.gate(x_BLD))

    def _add(self, carry: Carry, update_BLD: jax.Array, norm: nnx.LayerNorm, seed: Seed) -> Carry:
        stream = carry[1] if carry[0] is None else carry[0]
        stream = self.execution.by_rows(stream + dropout(update_BLD, self.spec.dropout, seed))
        return None if self.spec.is_bert else stream, norm(stream)

    def __call__(
        self, carry: Carry, rows: Rows, sliding: bool, seed: Seed, places_BP: Places = None
    ) -> Carry:
        mixed = self._attend(carry[1], rows, sliding, branch(seed, 0))
        if places_BP is not None:
            carry, mixed = jax.tree.map(lambda x: at_places(x, places_BP), (carry, mixed))
        carry = self._add(carry, self.output(mixed), self.mid_norm, branch(seed, 1))
        return self._add(carry, self._mlp(carry[1]), self.end_norm, branch(seed, 2))


class Encoder(nnx.Module):
    def __init__(self, spec: Spec, execution: Execution, rngs: nnx.Rngs) -> None:
        self.spec, self.execution = spec, execution
        parts = Parts(spec, execution, rngs)
        self.tokens = parts.table(spec.vocabulary_size)
        if spec.is_bert:
            self.positions = parts.table(spec.max_positions)
            self.types = parts.table(spec.token_types)
        self.norm = parts.norm()
        new_layer = nnx.vmap(lambda key: Layer(Parts(spec, execution, nnx.Rngs(key))))
        self.layers = new_layer(jax.random.split(rngs.params(), spec.layers))
        if spec.primed and not spec.is_bert:
            self._prime()

    def _prime(self) -> None:
        embedding, scale = self.tokens.embedding, priming.embedding_deviation(self.spec)
        embedding[...] = embedding[...] * (scale / INIT_DEVIATION)
        embedding[...] += priming.shared_embedding(self.spec)
        query, key = priming.query_and_key(self.spec)
        self.layers.query.kernel[...] += query
        self.layers.key.kernel[...] += key

    def _embed(self, rows: Rows, seed: Seed, nudge_BLD: jax.Array | None = None) -> Carry:
        x_BLD = self.execution.by_rows(self.tokens(rows.tokens))
        if self.spec.is_bert:
            x_BLD += self.positions(rows.positions)
            x_BLD += self.types(jnp.minimum(rows.types, self.spec.token_types - 1))
        x_BLD = self.norm(x_BLD)
        if nudge_BLD is not None:
            x_BLD = (x_BLD + nudge_BLD).astype(x_BLD.dtype)
        x_BLD = dropout(x_BLD, self.spec.dropout, seed)
        # A long sum drifts in bfloat16, so the pre-norm stream stays in float32.
        return None if self.spec.is_bert else x_BLD.astype(jnp.float32), x_BLD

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
        graph, carry, maps = nnx.graphdef(self.layers), self._embed(rows, None), []
        for weights, sliding in self._unstacked():
            layer = nnx.merge(graph, weights)
            maps.append(layer.attention_map(carry[1], rows, sliding))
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
        spec, execution = self.spec, self.execution
        graph, stacked = nnx.split(self.layers)

        def layer(
            carry: Carry, inputs: tuple[Any, Any], sliding: bool = False, places: Places = None
        ) -> tuple[Carry, None]:
            def run(carry: Carry, weights: Any, number: Any) -> Carry:
                return nnx.merge(graph, weights)(carry, rows, sliding, branch(seed, number), places)

            return (jax.checkpoint(run) if execution.remat else run)(carry, *inputs), None

        carry = self._embed(rows, branch(seed, spec.layers), nudge_BLD)
        if execution.scans(spec):
            hidden_BLD = jax.lax.scan(layer, carry, (stacked, jnp.arange(spec.layers)))[0][1]
            return hidden_BLD if places_BP is None else at_places(hidden_BLD, places_BP)
        for number, (weights, sliding) in enumerate(self._unstacked()):
            is_last = number == spec.layers - 1
            carry, _ = layer(carry, (weights, number), sliding, places_BP if is_last else None)
        return carry[1]
