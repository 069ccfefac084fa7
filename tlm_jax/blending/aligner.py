"""A small model for pairs, which matches each word of one text with the nearest in the other.

A transformer that starts from nothing takes far more pairs than a task has to learn that.

Shapes: B pairs, S the two sides, L tokens of a side, E numbers in a word vector, C outputs.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tlm_jax.blending.split import Split
from tlm_jax.records.vocabulary import TextOrPair, Vocabulary
from tlm_jax.records.word_vectors import WordVectors
from tlm_jax.training import losses

Weights = dict[str, Any]

BATCH_SIZE = 32
PASSES = 6
_LONGEST = 128  # tokens of a side
_RANK = 32  # of the learned change to the vectors
_WORD_WIDTH = 16
_HEAD_WIDTH = 32
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_WORD_SIGNS = 4  # the numbers that `_word_signs` gives
_SUMMARIES = 3 * (_WORD_WIDTH + 2) + 1


def length_for(lengths: np.ndarray) -> int:
    """The tokens of a side that are read, for pairs that have so many in all."""
    return int(np.clip(0.5 * np.percentile(lengths, 98), 8, _LONGEST))


def _tokens(pairs: Sequence[TextOrPair], vocabulary: Vocabulary, length: int) -> np.ndarray:
    """[N, S, L], with -1 for padding."""
    sides = vocabulary.encode([side for pair in pairs for side in pair])
    tokens = np.full((len(sides), length), -1, np.int32)
    for row, ids in zip(tokens, sides, strict=True):
        words = ids[1:-1][:length]
        row[: len(words)] = words
    return tokens.reshape(len(pairs), 2, length)


def _first_weights(size: int, outputs: int, random: np.random.Generator) -> Weights:
    def normal(deviation: float, *shape: int) -> np.ndarray:
        return random.normal(0, deviation, shape).astype(np.float32)

    return {
        "stretch": normal(0, size),
        "down": normal(0.2, size, _RANK),
        "up": normal(0, _RANK, size),
        "importance": normal(0, size),
        "meaning": normal(0.1, size, _WORD_WIDTH),
        "signs": normal(1, _WORD_SIGNS, _WORD_WIDTH),
        "word_bias": normal(0.1, _WORD_WIDTH),
        "hidden": normal(_SUMMARIES**-0.5, _SUMMARIES, _HEAD_WIDTH),
        "hidden_bias": normal(0, _HEAD_WIDTH),
        "out": normal(0, _SUMMARIES + _HEAD_WIDTH, outputs),
        "out_bias": normal(0, outputs),
    }


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-9)


def _word_signs(words_BSLE: jax.Array, tokens_BSL: jax.Array, rarity_BSL: jax.Array) -> jax.Array:
    """Each word's best match, exact match, best match with the word before it, and rarity."""
    real_BSL = tokens_BSL >= 0
    both_BLL = real_BSL[:, 0, :, None] & real_BSL[:, 1, None, :]
    cosines_BLL = jnp.einsum("bie,bje->bij", words_BSLE[:, 0], words_BSLE[:, 1])
    cosines_BLL = jnp.where(both_BLL, cosines_BLL, 0)
    same_BLL = both_BLL & (tokens_BSL[:, 0, :, None] == tokens_BSL[:, 1, None, :])
    before_BLL = jnp.pad(cosines_BLL[:, :-1, :-1], [(0, 0), (1, 0), (1, 0)])

    def best(x_BLL: jax.Array) -> jax.Array:
        return jnp.stack([x_BLL.max(2), x_BLL.max(1)], 1)

    matches = [best(cosines_BLL), best(same_BLL), best((cosines_BLL + before_BLL) / 2)]
    return jnp.stack([*(2 * match - 1 for match in matches), rarity_BSL - 1], -1)


def _forward(
    weights: Weights, vectors_VE: jax.Array, rarity_V: jax.Array, tokens_BSL: jax.Array
) -> jax.Array:
    """[B, C]."""
    fixed_BSLE = vectors_VE[tokens_BSL].astype(jnp.float32)
    rarity_BSL = rarity_V[tokens_BSL]
    real_BSL = tokens_BSL >= 0
    change_BSLE = 0.1 * fixed_BSLE @ weights["down"] @ weights["up"]
    words_BSLE = _unit(fixed_BSLE * (1 + weights["stretch"]) + change_BSLE)
    shares_BSL = real_BSL * rarity_BSL * jnp.exp(fixed_BSLE @ weights["importance"])
    shares_BSL /= shares_BSL.sum(-1, keepdims=True) + 1e-9

    signs = _word_signs(words_BSLE, tokens_BSL, rarity_BSL)
    verdicts = jnp.tanh(
        signs @ weights["signs"] + fixed_BSLE @ weights["meaning"] + weights["word_bias"]
    )
    pooled = jnp.einsum(
        "bsl,bslh->bsh", shares_BSL, jnp.concatenate([verdicts, signs[..., :1]], -1)
    )
    sides = jnp.concatenate([pooled, jnp.log1p(real_BSL.sum(-1, keepdims=True)) - 2.5], -1)
    means_BSE = _unit(jnp.einsum("bsl,bsle->bse", shares_BSL, words_BSLE))
    cosine_B1 = (means_BSE[:, 0] * means_BSE[:, 1]).sum(-1, keepdims=True)
    gap = sides[:, 0] - sides[:, 1]
    summary = jnp.concatenate([sides.mean(1), abs(gap), 0.3 * gap, 4 * cosine_B1 - 2], -1)
    hidden = jax.nn.gelu(summary @ weights["hidden"] + weights["hidden_bias"])
    return jnp.concatenate([summary, hidden], -1) @ weights["out"] + weights["out_bias"]


_compiled_forward = jax.jit(_forward)


@dataclasses.dataclass(frozen=True)
class Aligner:
    """`vocabulary` and `vectors_VE` are the network's, and are not stored a second time."""

    weights: Weights
    rarity_V: np.ndarray
    length: int
    vocabulary: Vocabulary
    vectors_VE: jax.Array

    @classmethod
    def fit(
        cls, train: Split, vocabulary: Vocabulary, given: WordVectors, length: int, steps: int
    ) -> Self:
        random = np.random.default_rng(0)
        tokens = _tokens(train.texts, vocabulary, length)
        vectors_VE = jnp.asarray(given.vectors)
        rarity_V = (-np.log(given.shares + 1e-6) / 10).astype(np.float32)
        rate = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 20, steps)
        optimizer = optax.adamw(rate, weight_decay=_WEIGHT_DECAY)

        @jax.jit
        def step(weights: Weights, state: Any, inputs: Any, targets: Any) -> tuple[Weights, Any]:
            def loss(weights: Weights) -> jax.Array:
                outputs_BC = _forward(weights, *inputs)
                return train.scheme.losses(losses.PARTS, outputs_BC, targets, ()).mean()

            updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
            return optax.apply_updates(weights, updates), state

        weights = _first_weights(vectors_VE.shape[1], train.scheme.outputs, random)
        state = jax.jit(optimizer.init)(weights)
        passes = 1 + steps * BATCH_SIZE // len(train)
        order = np.concatenate([random.permutation(len(train)) for _ in range(passes)])
        for rows in order[: steps * BATCH_SIZE].reshape(steps, BATCH_SIZE):
            inputs = (vectors_VE, rarity_V, tokens[rows])
            weights, state = step(weights, state, inputs, train.targets[rows])
        return cls(jax.device_get(weights), rarity_V, length, vocabulary, vectors_VE)

    def outputs(self, pairs: Sequence[TextOrPair]) -> np.ndarray:
        """[N, C], in the units of a network's head."""
        tokens = _tokens(pairs, self.vocabulary, self.length)
        tokens = np.pad(tokens, [(0, -len(tokens) % BATCH_SIZE), (0, 0), (0, 0)])
        with jax.default_matmul_precision("highest"):
            outputs = [
                _compiled_forward(self.weights, self.vectors_VE, self.rarity_V, batch)
                for batch in tokens.reshape(-1, BATCH_SIZE, 2, self.length)
            ]
        return np.concatenate(outputs)[: len(pairs)]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.weights | {"rarity": self.rarity_V, "length": np.array(self.length)}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], vocabulary: Vocabulary, vectors_VE: jax.Array
    ) -> Self:
        weights = dict(arrays)
        rarity_V = weights.pop("rarity")
        length = int(weights.pop("length"))
        return cls(weights, rarity_V, length, vocabulary, vectors_VE)
