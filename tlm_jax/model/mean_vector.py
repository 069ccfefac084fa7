"""A linear model on two means of a text's word vectors, for a task with few rows.

Most words of a new text are in none of a hundred training texts, but are near some that are.
One mean is of the whole text. The other is of its opening, which tells a question's or a request's
kind.

Shapes: N texts, S the two means, L tokens, V pieces, E numbers in a word vector, C outputs.
"""

import warnings
from typing import TYPE_CHECKING, Self

import numpy as np

from tlm_jax.model.array_member import ArrayMember, Arrays
from tlm_jax.model.member import VECTORS, Chunk, FitInputs
from tlm_jax.model.model import Model
from tlm_jax.network.embedding import FIXED

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens

_MOST_ROWS = 2000  # with more, it adds nothing to the other members
_LONGEST = 512  # tokens of a text
_HALF_WEIGHT = 0.01  # a piece with this share of all text counts half as much as a rare one
_COST = 0.3
_OPENING_L = np.pad(0.5 ** np.arange(16, dtype=np.float32), (1, _LONGEST - 17))  # after [CLS]
_LENGTHS_S1 = np.array([[1], [0.6]], np.float32)
_SMALLEST_SQUARE = 1e-9


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x**2).sum(-1, keepdims=True) + _SMALLEST_SQUARE)


def _directions(chunk: Chunk, vectors_VE: np.ndarray, weights_V: np.ndarray) -> np.ndarray:
    """Returns [N, S, E]."""

    def sums(ids: list[int]) -> np.ndarray:
        weights_SL = np.stack([weights_V[ids], _OPENING_L[: len(ids)]])
        return weights_SL @ vectors_VE[ids].astype(np.float32)

    return _unit(np.stack([sums(ids[:_LONGEST]) for ids in chunk.tokens]))


def _features(directions_NSE: np.ndarray, centre_SE: np.ndarray) -> np.ndarray:
    return (_LENGTHS_S1 * _unit(directions_NSE - centre_SE)).reshape(len(directions_NSE), -1)


class MeanVector(ArrayMember):
    """Its word vectors are the network's, and are not stored a second time."""

    name = VECTORS
    title = "model of word vectors"

    def __init__(self, arrays: Arrays, vectors_VE: np.ndarray) -> None:
        super().__init__(arrays)
        self._vectors_VE = vectors_VE

    @classmethod
    def suits(cls, inputs: FitInputs) -> bool:
        settings = inputs.settings
        has_vectors = inputs.records is not None and settings.uses_vectors
        is_small = len(inputs.task.splits["train"]) <= _MOST_ROWS
        scheme = inputs.task.scheme
        is_of_single_texts = not (scheme.paired or scheme.marks_spans)
        return settings.blend and has_vectors and is_small and is_of_single_texts

    @classmethod
    def learn(cls, inputs: FitInputs) -> Arrays:
        assert inputs.records
        train = inputs.task.splits["train"]
        vectors_VE, shares_V = inputs.records.read_vectors()
        weights_V = (_HALF_WEIGHT / (_HALF_WEIGHT + shares_V)).astype(np.float32)
        weights_V[list(inputs.tokenizer.special)] = 0
        chunk = inputs.chunk(train.texts)
        directions_NSE = _directions(chunk, vectors_VE, weights_V)
        centre_SE = directions_NSE.mean(0)  # all texts of a task point much the same way
        features = _features(directions_NSE, centre_SE)
        with warnings.catch_warnings(action="ignore"):  # of convergence
            kernel, bias_C = train.scheme.linear_weights(
                features, train.truth, _COST, train.weights
            )
        return {"weights": weights_V, "centre": centre_SE, "kernel": kernel, "bias": bias_C}

    @classmethod
    def of_fitted(cls, arrays: Arrays, inputs: FitInputs) -> Self:
        assert inputs.records
        return cls(arrays, inputs.records.read_vectors().vectors)

    @classmethod
    def load(cls, model: Model) -> Self:
        vectors_VE = model.network.on_devices["encoder"]["tokens"][FIXED]["vectors"]
        return cls(cls.stored_arrays(model.run), np.asarray(vectors_VE))

    def outputs(self, chunk: Chunk) -> np.ndarray:
        arrays = self.arrays
        directions_NSE = _directions(chunk, self._vectors_VE, arrays["weights"])
        return _features(directions_NSE, arrays["centre"]) @ arrays["kernel"] + arrays["bias"]

    def to_graph(self, tokens: "Tokens") -> "Value":
        graph = tokens.graph
        op = graph.op
        arrays = self.arrays

        ids_BL, mask_BL = (
            op("Slice", x_BL, [0], [_LONGEST], [1]) for x_BL in (tokens.ids_BL, tokens.mask_BL)
        )
        opening_L = op("Slice", _OPENING_L, [0], op("Shape", ids_BL, start=1))
        weights = (
            op("Unsqueeze", op("Mul", its, graph.as_float(mask_BL)), [1])
            for its in (op("Gather", arrays["weights"], ids_BL), opening_L)
        )
        weights_BSL = op("Concat", *weights, axis=1)
        sums_BSE = op("MatMul", weights_BSL, graph.lookup(self._vectors_VE, ids_BL))
        centred_BSE = op("Sub", graph.unit(sums_BSE), arrays["centre"])
        features_BSE = op("Mul", graph.unit(centred_BSE), _LENGTHS_S1)
        return op("Gemm", op("Flatten", features_BSE, axis=1), arrays["kernel"], arrays["bias"])
