"""A graph's inputs, and what the members' parts derive from them: windows, and a pair's sides.

Each mirrors the NumPy of `records/`. Shapes: B texts, L tokens, W windows of T tokens, K the most
windows of one text.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import onnx

from tlm_jax.model.onnx.graph import Graph, Value

if TYPE_CHECKING:
    from tlm_jax.model.onnx.tagging import GraphWords


class Pair(NamedTuple):
    """Where each pair's texts are, as int64 [B, 1]. The first starts after [CLS]."""

    first_size: Value
    second_start: Value
    second_size: Value


class Tokens:
    """Rows of one text or pair each, with padding on the right, of at most `limit` tokens.

    Attributes:
        embedding: the network's pooled vectors and their width, once it has written its part.
        words: those that a model of entities tags.
    """

    def __init__(self, graph: Graph, separator: int, limit: int, may_be_pairs: bool) -> None:
        self.graph = graph
        self.limit = limit
        self.may_be_pairs = may_be_pairs
        self.ids_BL = graph.input("input_ids")
        self.mask_BL = graph.input("attention_mask")
        self.embedding: tuple[Value, int] | None = None
        self.words: GraphWords | None = None
        self._separator = separator

    @functools.cached_property
    def types_BL(self) -> Value:
        """The input `token_type_ids`, which the graph has only if a member reads it."""
        return self.graph.input("token_type_ids")

    @functools.cached_property
    def lengths_B1(self) -> Value:
        return self.graph.op("ReduceSum", self.mask_BL, [1])

    def count_to_most(self, sizes: Value) -> Value:
        op = self.graph.op
        return op("Range", 0, op("ReduceMax", sizes, keepdims=0), 1)

    def at(self, x_BL: Value, places_BT: Value) -> Value:
        return self.graph.op("GatherElements", x_BL, places_BT, axis=1)

    @functools.cached_property
    def last_B1(self) -> Value:
        return self.graph.op("Sub", self.lengths_B1, 1)

    @functools.cached_property
    def pair(self) -> Pair:
        op = self.graph.op
        is_separator_BL = op("Equal", self.ids_BL, self._separator)
        middle_B1 = op("ArgMax", op("Cast", is_separator_BL, to=onnx.TensorProto.INT32), axis=1)
        after_B1 = op("Min", op("Add", middle_B1, 1), self.last_B1)
        # RoBERTa's pairs have two separators between their texts.
        is_double_B1 = op(
            "And", self.at(is_separator_BL, after_B1), op("Less", after_B1, self.last_B1)
        )
        start_B1 = op("Add", after_B1, self.graph.as_int(is_double_B1))
        return Pair(op("Sub", middle_B1, 1), start_B1, op("Sub", self.last_B1, start_B1))

    def windows(self, owners_W1: Value, skipped_W1: Value, ends_W1: Value) -> tuple[Value, Value]:
        """Returns the ids and mask of windows that skip so many tokens, with [SEP] at `ends`."""
        op = self.graph.op
        places_T = self.count_to_most(op("Add", ends_W1, 1))
        inner_WT = op("Add", places_T, op("Mul", skipped_W1, op("Min", places_T, 1)))
        last_W1 = op("GatherND", self.last_B1, owners_W1)
        places_WT = op("Where", op("Less", places_T, ends_W1), inner_WT, last_W1)
        row_starts_W1 = op("Mul", owners_W1, op("Shape", self.ids_BL, start=1))
        flat_ids = op("Reshape", self.ids_BL, [-1])
        ids_WT = op("Gather", flat_ids, op("Add", row_starts_W1, places_WT))
        return ids_WT, op("LessOrEqual", places_T, ends_W1)

    def cut_pairs(self, length: int) -> tuple[Value, Value]:
        """Returns the places [B, T] that are kept of each pair, and their mask.

        The longer text is cut first, until the pair fits `length`.
        """
        op = self.graph.op
        first_B1, _, second_B1 = self.pair
        kept_B1 = op("Min", self.lengths_B1, length)
        excess_B1 = op("Sub", self.lengths_B1, kept_B1)
        room_B1 = op("Sub", op("Add", first_B1, second_B1), excess_B1)
        shorter_B1 = op("Min", first_B1, second_B1, op("Div", room_B1, 2))
        is_shorter_B1 = op("LessOrEqual", first_B1, second_B1)
        of_first_B1 = op("Where", is_shorter_B1, shorter_B1, op("Sub", room_B1, shorter_B1))
        places_T = self.count_to_most(kept_B1)
        later_BT = op("Add", places_T, op("Sub", first_B1, of_first_B1))
        places_BT = op("Where", op("LessOrEqual", places_T, of_first_B1), places_T, later_BT)
        is_inside_BT = op("Less", places_T, op("Sub", kept_B1, 1))
        return op("Where", is_inside_BT, places_BT, self.last_B1), op("Less", places_T, kept_B1)


class Windows:
    """Each text as equal windows of at most `length` tokens, with its own [CLS] and [SEP].

    Attributes:
        ids_WT, mask_WT: the windows of all texts, in order.
    """

    def __init__(self, tokens: Tokens, length: int, most: int) -> None:
        """A text of more than `most` windows gets so many, spread evenly from its start."""
        self._graph = graph = tokens.graph
        op = graph.op
        room = length - 2
        words_B1 = op("Sub", tokens.lengths_B1, 2)
        counts_B1 = op("Clip", op("Div", op("Add", words_B1, room - 1), room), 1, most)
        gaps_B1 = op("Sub", counts_B1, 1)
        sizes_B1 = op("Min", op("Div", op("Add", words_B1, gaps_B1), counts_B1), room)
        numbers_K = tokens.count_to_most(counts_B1)
        is_used_BK = op("Less", numbers_K, counts_B1)
        slack_BK = op("Mul", op("Sub", words_B1, sizes_B1), numbers_K)
        skipped_BK = op("Div", slack_BK, op("Max", gaps_B1, 1))

        used_W2 = op("Transpose", op("NonZero", is_used_BK))
        owners_W1 = op("Gather", used_W2, [0], axis=1)
        ends_W1 = op("Add", op("GatherND", sizes_B1, owners_W1), 1)  # where each [SEP] goes
        skipped_W1 = op("Unsqueeze", op("GatherND", skipped_BK, used_W2), [1])
        self.ids_WT, self.mask_WT = tokens.windows(owners_W1, skipped_W1, ends_W1)

        firsts_B1 = op("CumSum", counts_B1, 0, exclusive=1)
        self._windows_BK = op("Add", firsts_B1, op("Min", numbers_K, gaps_B1))
        shares_BK = op("Div", graph.as_float(is_used_BK), graph.as_float(counts_B1))
        self._shares_BK1 = op("Unsqueeze", shares_BK, [2])

    def means(self, x_WC: Value) -> Value:
        """Returns the mean of each text's windows, as [B, C]."""
        op = self._graph.op
        weighted_BKC = op("Mul", op("Gather", x_WC, self._windows_BK), self._shares_BK1)
        return op("ReduceSum", weighted_BKC, [1], keepdims=0)
