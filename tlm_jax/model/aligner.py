"""A small model for pairs, which matches each word of one text with the nearest in the other.

A transformer that starts from nothing takes far more pairs than a task has to learn that.

Shapes: B pairs, S the two sides, L tokens of a side, V pieces, E numbers in a word vector and G in
a spelling, C outputs.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tlm_jax.model.array_member import ArrayMember, Arrays
from tlm_jax.model.member import Chunk, FitInputs
from tlm_jax.model.model import Model
from tlm_jax.model.scoring.split import Split
from tlm_jax.network.embedding import FIXED
from tlm_jax.network.training import losses
from tlm_jax.records import windows
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.word_vectors import WordVectors

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens

Weights = dict[str, Any]

_BATCH_SIZE = 32
_PASSES = (6, 16)  # with no minutes, and at most
_SHARE_OF_TIME = 0.4  # of what a budget has left, at most
_LONGEST = 128  # tokens of a side
_RANK = 8  # of the learned change to the vectors
_SPELLING_SIZE = 128
_WORD_WIDTH = 128
_HEAD_WIDTH = 32
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
# Of the numbers in a word vector, the same ones for all words of a pair. It grows with the passes.
_DROPOUT = (0.2, 0.4)
_WORD_SIGNS = 5  # the numbers that `_word_signs` gives
_SUMMARIES = 3 * (_WORD_WIDTH + 2) + 1


class _Pieces(NamedTuple):
    """What is known of each piece of the vocabulary."""

    vectors_VE: jax.Array
    rarity_V: jax.Array
    spellings_VG: jax.Array

    @classmethod
    def of(cls, vocabulary: Vocabulary, vectors_VE: jax.Array, rarity_V: np.ndarray) -> Self:
        counts_VG = _spellings(vocabulary)
        lengths_V1 = np.linalg.norm(counts_VG, axis=1, keepdims=True)
        return cls(vectors_VE, jnp.asarray(rarity_V), jnp.asarray(counts_VG / lengths_V1.clip(1)))


def _spellings(vocabulary: Vocabulary) -> np.ndarray:
    """Returns [V, G]: each piece's runs of three characters, hashed into signed counts."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    hasher = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 3),
        n_features=_SPELLING_SIZE,
        norm=None,
        dtype=np.float32,
    )
    return hasher.transform(map(vocabulary.tokenizer.id_to_token, range(vocabulary.size))).toarray()


def _tokens(pairs: Chunk, length: int) -> np.ndarray:
    """Returns [N, S, L], with -1 for padding."""
    assert pairs.tokenizer
    sep = pairs.tokenizer.sep
    tokens = np.full((len(pairs.texts), 2, length), -1, np.int32)
    for row, ids in zip(tokens, pairs.tokens, strict=True):
        middle = ids.index(sep)
        second = ids[middle + 1 : -1]
        is_double = second[:1] == [sep]  # RoBERTa's pairs have two separators between their texts
        for side, words in zip(row, (ids[1:middle], second[is_double:]), strict=True):
            side[: len(words)] = words[:length]
    return tokens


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
    """Returns five numbers for each word.

    They are its best match by meaning, exactly, with the word before it and by spelling, and then
    its rarity.
    """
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
    """Returns the outputs [B, C]."""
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


def _steps(inputs: FitInputs, length: int, size: int) -> int:
    """Returns the steps of a few passes, or as many as its share of the budget pays for."""
    budget = inputs.budget
    wanted = max(200, _PASSES[budget is not None] * len(inputs.task.splits["train"]) // _BATCH_SIZE)
    if budget is None:
        return wanted

    def choose() -> dict[str, int]:
        a_step = _BATCH_SIZE * length * size * (1500 + 10 * length) / budget.machine.flops
        seconds = _SHARE_OF_TIME * budget.left() / inputs.task.trainings
        return {"steps": max(40, min(wanted, int(seconds / a_step)))}

    return budget.once(budget.name_for(Aligner.name, inputs.run), choose)["steps"]


def train(
    split: Split, vocabulary: Vocabulary, given: WordVectors, length: int, steps: int
) -> Arrays:
    """Returns the arrays of an aligner that reads `length` tokens of a side."""
    random = np.random.default_rng(0)
    tokens = _tokens(Chunk(split.texts, vocabulary, windows.limit_for(0)), length)
    size = given.vectors.shape[1]
    rarity_V = (-np.log(given.shares + 1e-6) / 10).astype(np.float32)
    pieces = _Pieces.of(vocabulary, jnp.asarray(given.vectors), rarity_V)
    rate = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 20, steps)
    optimizer = optax.adamw(rate, weight_decay=_WEIGHT_DECAY)

    @jax.jit
    def step(
        weights: Weights, state: Any, inputs: Any, targets: Any, shares_B: Any
    ) -> tuple[Weights, Any]:
        def loss(weights: Weights) -> jax.Array:
            outputs_BC = _forward(weights, *inputs)
            return (shares_B * split.scheme.losses(losses.PARTS, outputs_BC, targets, ())).mean()

        updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    weights = _first_weights(size, split.scheme.outputs, random)
    state = jax.jit(optimizer.init)(weights)
    shares_N = np.ones(len(split)) if split.weights is None else split.weights
    passes = 1 + steps * _BATCH_SIZE // len(split)
    dropout = np.interp(passes - 1, _PASSES, _DROPOUT)
    order = np.concatenate([random.permutation(len(split)) for _ in range(passes)])
    for rows in order[: steps * _BATCH_SIZE].reshape(steps, _BATCH_SIZE):
        kept = random.random((_BATCH_SIZE, 1, 1, size)) >= dropout
        inputs = (pieces, tokens[rows], kept / np.float32(1 - dropout))
        weights, state = step(weights, state, inputs, split.targets[rows], shares_N[rows])
    return jax.device_get(weights) | {"rarity": rarity_V, "length": np.array(length)}


class Aligner(ArrayMember):
    """Its vocabulary and its word vectors are the network's, and are not stored a second time."""

    name = "aligner"

    def __init__(self, arrays: Arrays, vocabulary: Vocabulary, vectors_VE: jax.Array) -> None:
        super().__init__(arrays)
        self._weights = dict(arrays)
        self._pieces = _Pieces.of(vocabulary, vectors_VE, self._weights.pop("rarity"))
        self._length = int(self._weights.pop("length"))
        self._vocabulary = vocabulary

    @classmethod
    def suits(cls, inputs: FitInputs) -> bool:
        has_vectors = inputs.records is not None and inputs.settings.uses_vectors
        return inputs.settings.blend and inputs.task.scheme.paired and has_vectors

    @classmethod
    def learn(cls, inputs: FitInputs) -> Arrays:
        records = inputs.records
        assert records
        (task,) = (task for task in records.tasks if task.name == inputs.task.name)
        length = int(np.clip(0.5 * np.percentile(task.splits["train"].lengths, 98), 8, _LONGEST))
        steps = _steps(inputs, length, records.vector_size)
        pairs = inputs.task.splits["train"]
        return train(pairs, records.vocabulary, records.read_vectors(), length, steps)

    @classmethod
    def of_fitted(cls, arrays: Arrays, inputs: FitInputs) -> Self:
        records = inputs.records
        assert records
        return cls(arrays, records.vocabulary, jax.device_put(records.read_vectors().vectors))

    @classmethod
    def load(cls, model: Model) -> Self:
        assert model.tokenizer
        vectors_VE = model.network.on_devices["encoder"]["tokens"][FIXED]["vectors"]
        return cls(cls.stored_arrays(model.run), model.tokenizer, vectors_VE)

    def outputs(self, chunk: Chunk) -> np.ndarray:
        tokens = _tokens(chunk, self._length)
        tokens = np.pad(tokens, [(0, -len(tokens) % _BATCH_SIZE), (0, 0), (0, 0)])
        with jax.default_matmul_precision("highest"):
            outputs = [
                _compiled_forward(self._weights, self._pieces, batch)
                for batch in tokens.reshape(-1, _BATCH_SIZE, 2, self._length)
            ]
        return np.concatenate(outputs)[: len(chunk.texts)]

    def to_graph(self, tokens: "Tokens") -> "Value":
        from tlm_jax.model.onnx import aligner  # it needs the extra

        vectors_VE = np.asarray(self._pieces.vectors_VE)
        return aligner.logits(tokens, self.arrays, vectors_VE, _spellings(self._vocabulary))
