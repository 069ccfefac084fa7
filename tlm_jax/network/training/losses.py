"""The two losses that the objectives are made of: the masked tokens', and the task's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tlm_jax.kinds.scheme import LossParts, Scheme
from tlm_jax.network.dropout import Seed
from tlm_jax.network.network import Transformer, head_name
from tlm_jax.network.training.masking import Masked
from tlm_jax.records.packing import Batch

_IMPOSSIBLE = -1e9  # finite, so that a place with no target times its weight of 0 is 0


@jax.custom_jvp
def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@_cross_entropy.defjvp
def _cross_entropy_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # softmax - one_hot is one pass over the logits. Autodiff would scatter into a copy of them.
    logits, labels = primals
    slope = jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[-1])
    return _cross_entropy(logits, labels), (slope * tangents[0]).sum(-1)


PARTS = LossParts(jnp, _cross_entropy, optax.sigmoid_binary_cross_entropy)


def normalised(weights: jax.Array) -> jax.Array:
    """They sum to 1, unless all are 0."""
    total = weights.sum()
    return weights / jnp.where(total > 0, total, 1)


def mlm(model: Transformer, hidden_BPD: jax.Array, masked: Masked) -> jax.Array:
    """A softmax over the whole vocabulary."""
    losses_N = _cross_entropy(model.mlm_logits(hidden_BPD), masked.originals.ravel())
    return (losses_N * masked.weights.ravel()).sum()


def mlm_in_batch(
    model: Transformer, hidden_BPD: jax.Array, masked: Masked, whole: Masked
) -> jax.Array:
    """A softmax over the targets of the `whole` batch, in which every copy of a piece is right.

    A piece is a candidate about as often as it is common, which does the work of the head's bias.
    """
    candidates_C = whole.originals.ravel()
    scores_NC = model.mlm.scores(hidden_BPD, model.encoder.tokens(candidates_C))
    scores_NC = jnp.where(whole.weights.ravel() > 0, scores_NC, _IMPOSSIBLE)
    right_NC = jnp.where(masked.originals.reshape(-1, 1) == candidates_C, scores_NC, _IMPOSSIBLE)
    losses_N = jax.nn.logsumexp(scores_NC, axis=1) - jax.nn.logsumexp(right_NC, axis=1)
    return (losses_N * masked.weights.ravel()).sum()


@dataclasses.dataclass(frozen=True)
class TaskLoss:
    """That of the task head with the number `head`. `class_weights` is empty for none."""

    head: int
    scheme: Scheme
    class_weights: tuple[float, ...] = ()

    def example_weights(self, batch: Batch) -> jax.Array:
        """[B, M], normalised, and 0 in an empty slot. With tags it is [B, L], for the tokens."""
        if self.scheme.marks_spans:
            segments_BL = batch.rows.segments
            weights_BL = (segments_BL > 0).astype(jnp.float32)
            if batch.weights is not None:
                weights_BL *= jnp.take_along_axis(batch.weights, jnp.maximum(0, segments_BL - 1), 1)
            return normalised(weights_BL)
        weights = self.scheme.example_weights(PARTS, batch.targets, self.class_weights)
        if batch.weights is not None:
            weights *= batch.weights
        return normalised(jnp.where(batch.examples >= 0, weights, 0.0).astype(jnp.float32))

    def __call__(
        self,
        model: Transformer,
        hidden_BLD: jax.Array,
        batch: Batch,
        weights_BM: jax.Array,
        seed: Seed,
    ) -> jax.Array:
        slots = batch.examples.shape[1]
        outputs_BMC = model.heads[head_name(self.head)](hidden_BLD, batch.rows, slots, seed)
        losses_BM = self.scheme.losses(PARTS, outputs_BMC, batch.targets, self.class_weights)
        return (losses_BM * weights_BM).sum()
