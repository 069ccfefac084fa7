"""A linear model on `TokenFeatures`, in ONNX's operators, for rows of tokens and then padding.

Each view goes through three steps. A row's terms are listed by their numbers, which start at 1, as
0 stands for none. The list is sorted and counted. The rows of a table that it names are then
weighed and added up. No tensor is as wide as the features, and none has two axes of tokens.

Shapes: B rows, L tokens, M listed terms, G different terms, C outputs, and those of
`token_features`.
"""

import math
from typing import Any

import numpy as np
import onnx

from tlm_jax.model.linear.token_features import BASE, LONGEST_RUN, TokenFeatures
from tlm_jax.model.onnx.graph import Graph, Value

_BEFORE_START = BASE - 1  # a digit that no piece has, so that no run with it is found
_SMALLEST_SQUARE = 1e-12  # stands for the squared length of a text that has no term
_ZERO, _ONE, _TWO = (np.array(number, np.int32) for number in range(3))


def _prime_from(number: int) -> int:
    while any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def _after_zeros(table: np.ndarray) -> np.ndarray:
    """Returns the table in float32, after a first row of zeros for the number 0."""
    return np.concatenate([np.zeros((1, *table.shape[1:])), table]).astype(np.float32)


class _Builder:
    def __init__(self, graph: Graph, ids_BL: Value, mask_BL: Value, separator: int | None) -> None:
        self.graph = graph
        self.op = op = graph.op
        self.ids_BL = ids_BL
        self.mask_BL = self.as_int(mask_BL)
        self.sides_BL: Value | None = None  # 0 in the first text of a pair, and 1 in the second
        if separator is not None:
            separators_BL = self.as_int(op("Equal", ids_BL, separator))
            self.sides_BL = op("Min", op("CumSum", separators_BL, 1, exclusive=1), _ONE)

    def as_int(self, x: Value) -> Value:
        return self.op("Cast", x, to=onnx.TensorProto.INT32)

    def whole_numbers(self, table: np.ndarray, places: Value) -> Value:
        """Returns `table[places]` as int32. The file holds the table in as few bits as it needs."""
        small = table.astype(np.min_scalar_type(table.max(initial=0)))
        return self.as_int(self.op("Gather", small, places))

    def shifted(self, x: Value, first: np.ndarray) -> Value:
        """Moves each row of a matrix one place to the right, and puts `first` in the gap."""
        return self.op("Slice", self.op("Pad", x, [0, 1, 0, 0], first), [0], [-1], [1])

    def added_up(self, places: Value, *lists: tuple[Value, type]) -> list[Value]:
        """Returns each list's sums by `places`, row by row: `np.bincount` with weights."""
        op = self.op
        last = op("Cast", op("ReduceMax", places, keepdims=0), to=onnx.TensorProto.INT64)
        shape = op("Concat", op("Shape", places, end=1), op("Add", last, [1]), axis=0)
        sums = []
        for values, dtype in lists:
            zeros = op("Expand", np.zeros((), dtype), shape)
            sums.append(op("ScatterElements", zeros, places, values, axis=1, reduction="add"))
        return sums

    def with_sides(self, numbers: Value, sides: Value) -> Value:
        """Puts each term's side in the lowest bit, so that it goes through the sort with it."""
        return self.op("Add", self.op("Mul", numbers, _TWO), sides)

    def runs_of_pieces(self, keys_R: np.ndarray) -> tuple[Value, np.ndarray]:
        """Returns the list [B, M] of runs, and the order of `keys_R` that they are numbered in.

        The keys are sorted into buckets by their remainder. A run is compared with as many keys,
        from the start of its bucket, as the fullest bucket has.
        """
        op = self.op
        digits_BL = op("Add", self.ids_BL, 1)
        keys = [digits_BL]
        for back in range(1, LONGEST_RUN):
            digits_BL = self.shifted(digits_BL, np.array(_BEFORE_START))
            keys.append(op("Add", keys[-1], op("Mul", digits_BL, BASE**back)))
        keys_BM = op("Concat", *keys, axis=1)

        buckets = _prime_from(2 * len(keys_R) + 2)
        order_R = np.argsort(keys_R % buckets, kind="stable")
        sizes = np.bincount(keys_R % buckets, minlength=buckets)
        steps = np.arange(max(sizes.max(), 1), dtype=np.int32)
        starts_BM = self.whole_numbers(1 + sizes.cumsum() - sizes, op("Mod", keys_BM, buckets))
        tried = op("Add", steps[:, None, None], starts_BM)
        stored = np.pad(keys_R[order_R], (1, len(steps)))  # no run has the key 0
        is_found = self.as_int(op("Equal", op("Gather", stored, tried), keys_BM))
        runs_BM = op("ReduceMax", op("Mul", tried, is_found), axes=[0], keepdims=0)

        runs_BM = op("Mul", runs_BM, op("Tile", self.mask_BL, [1, LONGEST_RUN]))
        if self.sides_BL:
            runs_BM = self.with_sides(runs_BM, op("Tile", self.sides_BL, [1, LONGEST_RUN]))
        return runs_BM, order_R

    def runs_of_characters(self, table_VH: Any) -> Value:
        """Returns the list [B, M] of a pair's runs: the tokens' rows of the table, end to end."""
        op = self.op
        assert self.sides_BL
        sizes_BL = self.whole_numbers(np.diff(table_VH.indptr), self.ids_BL)
        sizes_BL = op("Mul", sizes_BL, self.mask_BL)
        stops_BL = op("CumSum", sizes_BL, 1)
        # A place in the list belongs to the first token whose runs have not stopped by then.
        (stopping_BM,) = self.added_up(
            stops_BL, (op("Expand", _ONE, op("Shape", stops_BL)), np.int32)
        )
        owners_BM = op("CumSum", stopping_BM, 1)

        def spread(x_BL: Value) -> Value:
            """Gives each place its token's value, and 0 after the last token."""
            return op("GatherElements", op("Pad", x_BL, [0, 0, 0, 1]), owners_BM, axis=1)

        width = self.as_int(op("Gather", op("Shape", owners_BM), 1))
        ends_BL = self.whole_numbers(table_VH.indptr[1:] + 1, self.ids_BL)
        places_BM = op("Add", spread(op("Sub", ends_BL, stops_BL)), op("Range", _ZERO, width, _ONE))
        places_BM = op("Mul", places_BM, spread(self.mask_BL))
        runs_BM = self.whole_numbers(np.pad(table_VH.indices + 1, (1, 0)), places_BM)
        return self.with_sides(runs_BM, spread(self.sides_BL))

    def counted(self, terms_BM: Value) -> tuple[Value, list[Value]]:
        """Returns each row's different numbers [B, G], and their tf [B, G] in each of its texts."""
        op = self.op
        width = op("Shape", terms_BM, start=1)
        numbers_BM, _ = self.graph.several(2, "TopK", terms_BM, width, largest=0)
        if self.sides_BL:
            seconds_BM = self.graph.as_float(op("Mod", numbers_BM, _TWO))
            uses = [op("Sub", 1.0, seconds_BM), seconds_BM]
            numbers_BM = op("Div", numbers_BM, _TWO)
        else:
            uses = [op("Expand", 1.0, op("Shape", numbers_BM))]
        is_new_BM = self.as_int(op("Greater", numbers_BM, self.shifted(numbers_BM, _ZERO)))
        numbers_BG, *counts = self.added_up(
            op("CumSum", is_new_BM, 1),
            (op("Mul", numbers_BM, is_new_BM), np.int32),
            *((uses_BM, np.float32) for uses_BM in uses),
        )
        tfs = [op("Add", op("Min", n_BG, 1.0), op("Log", op("Max", n_BG, 1.0))) for n_BG in counts]
        return numbers_BG, tfs

    def scaled(self, tf_BG: Value, lengths_BG: Value) -> Value:
        """Returns `tf × lengths`, with each row scaled to length 1."""
        op = self.op
        weights_BG = op("Mul", tf_BG, lengths_BG)
        # In float32, the error of this sum over a long text would reach every logit.
        wide_BG = op("Cast", weights_BG, to=onnx.TensorProto.DOUBLE)
        squares_B1 = self.graph.as_float(op("ReduceSumSquare", wide_BG, axes=[1]))
        return op("Div", weights_BG, op("Sqrt", op("Max", squares_B1, _SMALLEST_SQUARE)))

    def summed(self, weights_BG: Value, numbers_BG: Value, table: np.ndarray) -> Value:
        """Returns the weighted sum of the table's rows, as [B, 1, C]."""
        rows_BGC = self.graph.lookup(_after_zeros(table), numbers_BG)
        return self.op("MatMul", self.op("Unsqueeze", weights_BG, [1]), rows_BGC)

    def single(self, terms_BM: Value, lengths: np.ndarray, table: np.ndarray) -> list[Value]:
        """Returns one view's logits. A term's row of `table` is for a vector of length 1."""
        numbers_BG, (tf_BG,) = self.counted(terms_BM)
        lengths_BG = self.op("Gather", _after_zeros(lengths), numbers_BG)
        return [self.summed(self.scaled(tf_BG, lengths_BG), numbers_BG, table)]

    def pair(
        self, terms_BM: Value, idf: np.ndarray, kernel: np.ndarray, order: np.ndarray | slice
    ) -> list[Value]:
        """Returns one view's logits, in two parts. The terms are numbered in `order`."""
        op = self.op
        unshared, shared, cosine = np.split(kernel, [len(idf), 2 * len(idf)])
        numbers_BG, tfs = self.counted(terms_BM)
        idf_BG = op("Gather", _after_zeros(idf[order]), numbers_BG)
        a_BG, b_BG = (self.scaled(tf_BG, idf_BG) for tf_BG in tfs)
        return [
            self.summed(op("Abs", op("Sub", a_BG, b_BG)), numbers_BG, unshared[order]),
            # The cosine is the sum of the products, so its weight is added to that of each.
            self.summed(op("Mul", a_BG, b_BG), numbers_BG, shared[order] + cosine),
        ]

    def folded(self, features: TokenFeatures, kernel_HC: np.ndarray) -> list[Value]:
        """Returns the logits of a single text's runs of characters, from a row for each piece."""
        is_spelt_V = features.squares_V > 0
        lengths = np.sqrt(features.squares_V[is_spelt_V])
        table = features.vectors_VH[is_spelt_V] @ kernel_HC / lengths[:, None]
        pieces_BL = self.whole_numbers(is_spelt_V.cumsum() * is_spelt_V, self.ids_BL)
        return self.single(self.op("Mul", pieces_BL, self.mask_BL), lengths, table)


def logits(
    graph: Graph,
    features: TokenFeatures,
    kernel_FC: np.ndarray,
    bias_C: np.ndarray,
    ids_BL: Value,
    mask_BL: Value,
) -> Value:
    """Adds the nodes of `features(rows) @ kernel + bias`, and returns those float32 [B, C] logits.

    `ids_BL` is the graph's int64 `input_ids`. `mask_BL` is its `attention_mask`, of any type.
    """
    builder = _Builder(graph, ids_BL, mask_BL, features.separator)
    runs_BM, order_R = builder.runs_of_pieces(features.keys_R)
    if features.separator is None:
        kernel_RC, kernel_HC = np.split(kernel_FC, [len(order_R)])
        parts = builder.single(runs_BM, features.idf_R[order_R], kernel_RC[order_R])
        if features.table_VH is not None:
            parts += builder.folded(features, kernel_HC)
    else:
        of_pieces, of_characters = np.split(kernel_FC, [2 * len(order_R) + 1])
        parts = builder.pair(runs_BM, features.idf_R, of_pieces, order_R)
        if features.table_VH is not None:
            runs_BM = builder.runs_of_characters(features.table_VH)
            parts += builder.pair(runs_BM, features.idf_H, of_characters, slice(None))
    return graph.op("Add", graph.op("Squeeze", graph.op("Sum", *parts), [1]), bias_C)
