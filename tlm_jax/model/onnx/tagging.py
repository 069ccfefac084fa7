"""What a graph of entities has beside its members: words, overlapping windows, and the decoding.

Each mirrors the NumPy of `records/words.py`, `records/windows.py` and `kinds/chains.py`.
Shapes: B texts, L tokens, W places for words, K tags, R windows of T tokens, M of them for a text.
"""

import numpy as np

from tlm_jax.kinds import chains
from tlm_jax.kinds.spans import ROUNDING
from tlm_jax.model.onnx.graph import Value
from tlm_jax.model.onnx.tokens import Tokens
from tlm_jax.records import windows
from tlm_jax.records.words import Roles


class GraphWords:
    """The words of each text, and then padding.

    Attributes:
        firsts_BW, lasts_BW: the places of each word's first and last token.
    """

    def __init__(self, tokens: Tokens, roles: Roles) -> None:
        self.graph = graph = tokens.graph
        op = graph.op
        self.ids_BL = tokens.ids_BL
        self._tokens = tokens
        is_text_BL, joins_BL, is_open_BL = (
            op("Mul", graph.as_int(op("Gather", table_V, self.ids_BL)), tokens.mask_BL)
            for table_V in roles
        )
        goes_on_BL = op(
            "Mul", joins_BL, op("Pad", op("Pad", is_open_BL, [0, 1, 0, 0]), [0, 0, 0, -1])
        )
        has_more_BL = op("Pad", op("Pad", goes_on_BL, [0, 0, 0, 1]), [0, -1, 0, 0])
        self._is_text_BL = is_text_BL
        self._goes_on_BL = goes_on_BL
        is_first_BL = op("Mul", is_text_BL, op("Sub", 1, goes_on_BL))
        self._numbers_BL = op("CumSum", is_first_BL, 1)  # of each token's word, from 1
        places_L = op("Range", 0, op("Gather", op("Shape", self.ids_BL), 1), 1)
        counts_B1 = op("ReduceSum", is_first_BL, [1])
        places_W = tokens.count_to_most(op("Max", counts_B1, 1))
        self.is_word_BW1 = op("Unsqueeze", op("Less", places_W, counts_B1), [2])

        def places_of(is_wanted_BL: Value) -> Value:
            """The other tokens all go to the place 0, which is then dropped."""
            zeros_BL = op("Mul", self.ids_BL, 0)
            slots_BL = op("Mul", self._numbers_BL, is_wanted_BL)
            found_BL = op(
                "ScatterElements", zeros_BL, slots_BL, op("Add", zeros_BL, places_L), axis=1
            )
            return op("Gather", found_BL, op("Add", places_W, 1), axis=1)

        self.firsts_BW = places_of(is_first_BL)
        self.lasts_BW = places_of(op("Mul", is_text_BL, op("Sub", 1, has_more_BL)))

    def at(self, x_BLC: Value, places_BW: Value) -> Value:
        op = self.graph.op
        return op("GatherND", x_BLC, op("Unsqueeze", places_BW, [2]), batch_dims=1)

    def for_tokens(self, tags_BW: Value, confidences_BW: Value) -> tuple[Value, Value]:
        """Gives a word's later tokens the tag that goes on with its span, and padding the tag 0."""
        op = self.graph.op
        words_BL = op("Max", op("Sub", self._numbers_BL, 1), 0)
        tags_BL = op("Mul", self._tokens.at(tags_BW, words_BL), self._is_text_BL)
        tags_BL = op("Add", tags_BL, op("Mul", op("Mod", tags_BL, 2), self._goes_on_BL))
        return tags_BL, self._tokens.at(confidences_BW, words_BL)


class Overlapping:
    """Each text as overlapping windows of at most `length` tokens, with its own [CLS] and [SEP].

    Attributes:
        ids_RT, mask_RT: the windows of all texts, in order.
    """

    def __init__(self, tokens: Tokens, length: int) -> None:
        self._graph = graph = tokens.graph
        op = graph.op
        room, self._margin, self._stride = windows.overlap_of(length)
        sizes_B1 = op("Sub", tokens.lengths_B1, 2)
        self._excess_B1 = op("Max", op("Sub", sizes_B1, room), 0)
        self._later_B1 = op("Div", op("Add", self._excess_B1, self._stride - 1), self._stride)
        counts_B1 = op("Add", self._later_B1, 1)
        self._firsts_B1 = op("CumSum", counts_B1, 0, exclusive=1)
        used_R2 = op(
            "Transpose", op("NonZero", op("Less", tokens.count_to_most(counts_B1), counts_B1))
        )
        owners_R1, numbers_R1 = (op("Gather", used_R2, [column], axis=1) for column in (0, 1))
        skipped_R1 = op(
            "Min", op("Mul", numbers_R1, self._stride), op("GatherND", self._excess_B1, owners_R1)
        )
        ends_R1 = op("Add", op("GatherND", op("Min", sizes_B1, room), owners_R1), 1)
        self.ids_RT, self.mask_RT = tokens.windows(owners_R1, skipped_R1, ends_R1)

    def at(self, x_RTK: Value, places_BW: Value) -> Value:
        """Returns the outputs for those tokens of each text, from the window around each."""
        op = self._graph.op
        inner_BW = op("Max", op("Sub", places_BW, 1 + self._margin), 0)
        numbers_BW = op("Min", op("Div", inner_BW, self._stride), self._later_B1)
        skipped_BW = op("Min", op("Mul", numbers_BW, self._stride), self._excess_B1)
        pair = op("Add", numbers_BW, self._firsts_B1), op("Sub", places_BW, skipped_BW)
        return op("GatherND", x_RTK, op("Concat", *(op("Unsqueeze", x, [2]) for x in pair), axis=2))


def _best_tags(words: GraphWords, scores_BWK: Value, transitions_KK: np.ndarray) -> Value:
    """Returns [B, W], by Viterbi's algorithm."""
    graph = words.graph
    op = graph.op
    tags = len(transitions_KK)
    zeros_BK = op("Mul", op("Gather", scores_BWK, 0, axis=1), 0.0)

    def forward(best_BK: Value, own_BK: Value) -> tuple[Value, Value]:
        moves_BKK = op("Add", op("Unsqueeze", best_BK, [2]), transitions_KK)
        totals_BK = op("Add", own_BK, op("ReduceMax", moves_BKK, axes=[1], keepdims=0))
        best_BK = op("Sub", totals_BK, op("ReduceMax", totals_BK, axes=[1]))
        return best_BK, best_BK

    def backward(into_BK: Value, best_BK: Value, is_word_B1: Value) -> tuple[Value, Value]:
        tags_B = op("ArgMax", op("Add", best_BK, into_BK), axis=1, keepdims=0)
        into_BK = op("Gather", np.ascontiguousarray(transitions_KK.T), tags_B)
        return op("Where", is_word_B1, into_BK, 0.0), tags_B

    start_BK = op("Add", zeros_BK, chains.FORBIDDEN * (np.arange(tags) > 0))
    best_BWK = graph.scan(forward, start_BK, scores_BWK)
    return graph.scan(backward, zeros_BK, best_BWK, words.is_word_BW1, backwards=True)


def _chances(words: GraphWords, scores_BWK: Value, transitions_KK: np.ndarray) -> Value:
    """Returns the probability of each tag, as [B, W, K]."""
    graph = words.graph
    op = graph.op
    odds_KK = np.exp(transitions_KK)
    lowered_BWK = op("Sub", scores_BWK, op("ReduceMax", scores_BWK, axes=[2]))
    odds_BWK = op("Exp", op("Max", lowered_BWK, chains.LOWEST_SCORE))
    zeros_BK = op("Mul", op("Gather", scores_BWK, 0, axis=1), 0.0)

    def shares(x: Value) -> Value:
        return op("Div", x, op("ReduceSum", x, [-1]))

    def forward(state_BK: Value, odds_BK: Value) -> tuple[Value, Value]:
        state_BK = shares(op("Mul", op("MatMul", state_BK, odds_KK), odds_BK))
        return state_BK, state_BK

    def backward(state_BK: Value, odds_BK: Value, is_word_B1: Value) -> tuple[Value, Value]:
        earlier_BK = shares(op("MatMul", op("Mul", state_BK, odds_BK), odds_KK.T.copy()))
        return op("Where", is_word_B1, earlier_BK, 1.0), state_BK

    forward_BWK = graph.scan(forward, op("Add", zeros_BK, np.eye(len(odds_KK))[0]), odds_BWK)
    ones_BK = op("Add", zeros_BK, 1.0)
    backward_BWK = graph.scan(backward, ones_BK, odds_BWK, words.is_word_BW1, backwards=True)
    return shares(op("Mul", forward_BWK, backward_BWK))


def decoded(
    words: GraphWords, scores_BWK: Value, transitions_KK: np.ndarray, calibration: tuple[float, ...]
) -> tuple[Value, Value]:
    """Returns each token's tag in the best valid sequence, and its confidence, as [B, L]."""
    op = words.graph.op
    transitions_KK = chains.with_rules(transitions_KK)
    tags_BW = _best_tags(words, scores_BWK, transitions_KK)
    chances_BWK = _chances(words, scores_BWK, transitions_KK)
    chances_BW1 = op("GatherElements", chances_BWK, op("Unsqueeze", tags_BW, [2]), axis=2)
    chances_BW = op("Clip", op("Squeeze", chances_BW1, [2]), ROUNDING, 1 - ROUNDING)
    logits_BW = op("Log", op("Div", chances_BW, op("Sub", 1.0, chances_BW)))
    slope, offset = map(float, calibration)
    return words.for_tokens(tags_BW, op("Sigmoid", op("Add", op("Mul", logits_BW, slope), offset)))
