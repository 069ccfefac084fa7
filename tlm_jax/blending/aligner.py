"""A small model for pairs, which matches each word of one text with the nearest in the other.

A transformer that starts from nothing takes far more pairs than a task has to learn that.

Shapes: B pairs, S the two sides, L tokens of a side, V pieces, E numbers in a word vector and G in
a spelling, C outputs.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tlm_jax.records.vocabulary import TextOrPair, Vocabulary
from tlm_jax.records.word_vectors import WordVectors
from tlm_jax.scoring.split import Split
from tlm_jax.training import losses

Weights = dict[str, Any]

BATCH_SIZE = 32
PASSES = 6
_LONGEST = 128  # tokens of a side
_RANK = 8  # of the learned change to the vectors
_SPELLING_SIZE = 128
_WORD_WIDTH = 128
_HEAD_WIDTH = 32
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_DROPOUT = 0.2  # of the numbers in a word vector, the same ones for all words of a pair
_WORD_SIGNS = 5  # the numbers that `_word_signs` gives
_SUMMARIES = 3 * (_WORD_WIDTH + 2) + 1


class _Pieces(NamedTuple):
    """What is known of each piece of the vocabulary."""

    vectors_VE: jax.Array
    rarity_V: jax.Array
    spellings_VG: jax.Array

    @classmethod
    def of(cls, vocabulary: Vocabulary, vectors_VE: jax.Array, rarity_V: np.ndarray) -> Self:
        """A spelling is a piece's runs of three characters, hashed into a vector of length 1."""
        from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

        hasher = HashingVectorizer(
            analyzer="char_wb", ngram_range=(3, 3), n_features=_SPELLING_SIZE, dtype=np.float32
        )
        pieces = map(vocabulary.tokenizer.id_to_token, range(vocabulary.size))
        spellings_VG = hasher.transform(pieces).toarray()
        return cls(vectors_VE, jnp.asarray(rarity_V), jnp.asarray(spellings_VG))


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


def _word_signs(words_BSLE: jax.Array, tokens_BSL: jax.Array, pieces: _Pieces) -> jax.Array:
    """Each word's best match by meaning, exactly, with the word before, by spelling; its rarity."""
    real_BSL = tokens_BSL >= 0
    both_BLL = real_BSL[:, 0, :, None] & real_BSL[:, 1, None, :]

    def cosines(x_BSLE: jax.Array) -> jax.Array:
        return jnp.where(both_BLL, jnp.einsum("bie,bje->bij", x_BSLE[:, 0], x_BSLE[:, 1]), 0)

    cosines_BLL = cosines(words_BSLE)
    alike_BLL = cosines(pieces.spellings_VG[tokens_BSL])
    same_BLL = both_BLL & (tokens_BSL[:, 0, :, None] == tokens_BSL[:, 1, None, :])
    before_BLL = jnp.pad(cosines_BLL[:, :-1, :-1], [(0, 0), (1, 0), (1, 0)])

    def best(x_BLL: jax.Array) -> jax.Array:
        return jnp.stack([x_BLL.max(2), x_BLL.max(1)], 1)

    matches = map(best, [cosines_BLL, same_BLL, (cosines_BLL + before_BLL) / 2, alike_BLL])
    return jnp.stack([*(2 * match - 1 for match in matches), pieces.rarity_V[tokens_BSL] - 1], -1)


def _forward(
    weights: Weights, pieces: _Pieces, tokens_BSL: jax.Array, kept_B11E: jax.Array | float = 1.0
) -> jax.Array:
    """[B, C]."""
    fixed_BSLE = kept_B11E * pieces.vectors_VE[tokens_BSL].astype(jnp.float32)
    rarity_BSL = pieces.rarity_V[tokens_BSL]
    real_BSL = tokens_BSL >= 0
    change_BSLE = 0.1 * fixed_BSLE @ weights["down"] @ weights["up"]
    words_BSLE = _unit(fixed_BSLE * (1 + weights["stretch"]) + change_BSLE)
    shares_BSL = real_BSL * rarity_BSL * jnp.exp(fixed_BSLE @ weights["importance"])
    shares_BSL /= shares_BSL.sum(-1, keepdims=True) + 1e-9

    signs = _word_signs(words_BSLE, tokens_BSL, pieces)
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
    """`vocabulary` and the word vectors are the network's, and are not stored a second time."""

    weights: Weights
    length: int
    vocabulary: Vocabulary
    pieces: _Pieces

    @classmethod
    def fit(
        cls, train: Split, vocabulary: Vocabulary, given: WordVectors, length: int, steps: int
    ) -> Self:
        random = np.random.default_rng(0)
        tokens = _tokens(train.texts, vocabulary, length)
        size = given.vectors.shape[1]
        rarity_V = (-np.log(given.shares + 1e-6) / 10).astype(np.float32)
        pieces = _Pieces.of(vocabulary, jnp.asarray(given.vectors), rarity_V)
        rate = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 20, steps)
        optimizer = optax.adamw(rate, weight_decay=_WEIGHT_DECAY)

        @jax.jit
        def step(weights: Weights, state: Any, inputs: Any, targets: Any) -> tuple[Weights, Any]:
            def loss(weights: Weights) -> jax.Array:
                outputs_BC = _forward(weights, *inputs)
                return train.scheme.losses(losses.PARTS, outputs_BC, targets, ()).mean()

            updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
            return optax.apply_updates(weights, updates), state

        weights = _first_weights(size, train.scheme.outputs, random)
        state = jax.jit(optimizer.init)(weights)
        passes = 1 + steps * BATCH_SIZE // len(train)
        order = np.concatenate([random.permutation(len(train)) for _ in range(passes)])
        for rows in order[: steps * BATCH_SIZE].reshape(steps, BATCH_SIZE):
            kept = random.random((BATCH_SIZE, 1, 1, size)) >= _DROPOUT
            inputs = (pieces, tokens[rows], kept / np.float32(1 - _DROPOUT))
            weights, state = step(weights, state, inputs, train.targets[rows])
        return cls(jax.device_get(weights), length, vocabulary, pieces)

    def outputs(self, pairs: Sequence[TextOrPair]) -> np.ndarray:
        """[N, C], in the units of a network's head."""
        tokens = _tokens(pairs, self.vocabulary, self.length)
        tokens = np.pad(tokens, [(0, -len(tokens) % BATCH_SIZE), (0, 0), (0, 0)])
        with jax.default_matmul_precision("highest"):
            outputs = [
                _compiled_forward(self.weights, self.pieces, batch)
                for batch in tokens.reshape(-1, BATCH_SIZE, 2, self.length)
            ]
        return np.concatenate(outputs)[: len(pairs)]

    def to_arrays(self) -> dict[str, np.ndarray]:
        rarity_V = np.asarray(self.pieces.rarity_V)
        return self.weights | {"rarity": rarity_V, "length": np.array(self.length)}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], vocabulary: Vocabulary, vectors_VE: jax.Array
    ) -> Self:
        weights = dict(arrays)
        pieces = _Pieces.of(vocabulary, vectors_VE, weights.pop("rarity"))
        length = int(weights.pop("length"))
        return cls(weights, length, vocabulary, pieces)
