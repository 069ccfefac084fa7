"""What `network/` computes, in ONNX's operators, for rows of one text and then padding.

Shapes: B texts, L tokens, width D, H heads of size K, C outputs.
"""

import functools

import jax
import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.model.onnx.graph import Graph, Value
from tlm_jax.model.onnx.tagging import Overlapping
from tlm_jax.model.onnx.tokens import Tokens, Windows
from tlm_jax.network import attention, embedding, heads
from tlm_jax.network.network import Weights, head_name
from tlm_jax.network.spec import Spec
from tlm_jax.records.windows import MOST

_HIDDEN = -1e9  # added to the logit of a token that may not be seen
_MOST_PARAMETERS = 500_000_000  # in float32, they nearly fill a protobuf message of 2 GiB


class _Builder:
    def __init__(self, graph: Graph, spec: Spec, ids_BL: Value, mask_BL: Value) -> None:
        self.graph = graph
        self.op = op = graph.op
        self.spec = spec
        self.ids_BL = ids_BL
        self.mask_BL = graph.as_float(mask_BL)
        length = op("Gather", op("Shape", self.ids_BL), 1)
        self.places_L = op("Range", 0, length, 1)
        # Layers of one kind share these.
        self.hiding = functools.cache(self._hiding)
        self.turns = functools.cache(self._turns)

    def linear(self, x: Value, weights: Weights) -> Value:
        y = self.graph.product(x, weights["kernel"])
        return self.op("Add", y, weights["bias"]) if "bias" in weights else y

    def norm(self, x: Value, weights: Weights) -> Value:
        arrays = [weights[name] for name in ("scale", "bias") if name in weights]
        return self.op("LayerNormalization", x, *arrays, epsilon=self.spec.norm_epsilon)

    def activation(self, x: Value, name: str) -> Value:
        op = self.op
        if name != "gelu":
            return op(name.capitalize(), x)
        # onnxruntime knows GELU in this spelling, and makes one operator of it.
        return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)), 0.5)

    def embed(self, encoder: Weights, types_BL: Value | None) -> Value:
        op = self.op
        spec = self.spec
        tokens = embedding.folded(encoder["tokens"]) if spec.vector_size else encoder["tokens"]
        x_BLD = self.graph.lookup(tokens["embedding"], self.ids_BL)
        if spec.architecture.positions == "learned":
            positions = encoder["positions"]["embedding"][spec.first_position :]
            if types_BL:
                x_BLD = op("Add", x_BLD, op("Gather", encoder["types"]["embedding"], types_BL))
            elif spec.token_types:
                positions = positions + encoder["types"]["embedding"][0]
            x_BLD = op("Add", x_BLD, op("Gather", positions, self.places_L))
        return self.norm(x_BLD, encoder["norm"])

    def _hiding(self, sliding: bool) -> Value:
        """What to add to attention's logits: it hides padding, and what is outside a window."""
        op = self.op
        padding_BL = op("Mul", op("Sub", 1.0, self.mask_BL), _HIDDEN)
        padding_B11L = op("Unsqueeze", padding_BL, [1, 2])
        if not sliding:
            return padding_B11L
        distances_LL = op("Abs", op("Sub", op("Unsqueeze", self.places_L, [1]), self.places_L))
        is_far_LL = op("Greater", distances_LL, self.spec.window)
        return op("Add", padding_B11L, op("Where", is_far_LL, _HIDDEN, 0.0))

    def _turns(self, sliding: bool) -> tuple[Value, Value]:
        """The cosines and sines of the rotary angles, [L, K] each."""
        op = self.op
        spec = self.spec
        base = spec.sliding_rope_base if sliding else spec.rope_base
        frequencies = attention.rotary_frequencies(spec.head_size, base)
        places_L1 = op("Unsqueeze", self.graph.as_float(self.places_L), [1])
        # The first half turns the other way, which gives its sine the minus that it needs.
        angles_LK = op("Mul", places_L1, np.concatenate([-frequencies, frequencies]))
        return op("Cos", angles_LK), op("Sin", angles_LK)

    def rotate(self, x_BHLK: Value, sliding: bool) -> Value:
        op = self.op
        cos_LK, sin_LK = self.turns(sliding)
        first, second = self.graph.several(2, "Split", x_BHLK, axis=-1)
        swapped_BHLK = op("Concat", second, first, axis=-1)
        return op("Add", op("Mul", x_BHLK, cos_LK), op("Mul", swapped_BHLK, sin_LK))

    def attend(self, x_BLD: Value, layer: Weights, sliding: bool) -> Value:
        op = self.op
        spec = self.spec

        def by_head(weights: Weights) -> Value:
            x_BLHK = op("Reshape", self.linear(x_BLD, weights), [0, 0, spec.heads, spec.head_size])
            return op("Transpose", x_BLHK, perm=[0, 2, 1, 3])

        q = by_head(jax.tree.map(lambda array: array * spec.head_size**-0.5, layer["query"]))
        k = by_head(layer["key"])
        v = by_head(layer["value"])
        if spec.architecture.positions == "rotary":
            q = self.rotate(q, sliding)
            k = self.rotate(k, sliding)
        logits_BHLL = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2]))
        weights_BHLL = op("Softmax", op("Add", logits_BHLL, self.hiding(sliding)))
        mixed_BLHK = op("Transpose", op("MatMul", weights_BHLL, v), perm=[0, 2, 1, 3])
        return op("Reshape", mixed_BLHK, [0, 0, spec.width])

    def mlp(self, x_BLD: Value, layer: Weights) -> Value:
        inner = self.activation(self.linear(x_BLD, layer["up"]), "gelu")
        if self.spec.architecture.gated_mlp:
            inner = self.op("Mul", inner, self.linear(x_BLD, layer["gate"]))
        return self.linear(inner, layer["down"])

    def add(self, stream: Value, update: Value, norm: Weights) -> tuple[Value, Value]:
        """The stream that the next block adds to, and what that block reads."""
        total = self.op("Add", stream, update)
        normed = self.norm(total, norm)
        return total if self.spec.architecture.norm_placement == "pre" else normed, normed

    def hidden(self, encoder: Weights, types_BL: Value | None, *, only_cls: bool = False) -> Value:
        """Returns each token's state [B, L, D], or only the first token's [B, D]."""
        op = self.op
        spec = self.spec
        stream = normed = self.embed(encoder, types_BL)
        for number in range(spec.layers):
            layer = jax.tree.map(lambda stacked, at=number: stacked[at], encoder["layers"])
            mixed = self.attend(normed, layer, bool(spec.sliding) and spec.sliding[number])
            if number == spec.layers - 1 and only_cls:
                stream = op("Gather", stream, 0, axis=1)
                mixed = op("Gather", mixed, 0, axis=1)
            update = self.linear(mixed, layer["output"])
            stream, normed = self.add(stream, update, layer["mid_norm"])
            stream, normed = self.add(stream, self.mlp(normed, layer), layer["end_norm"])
        return normed

    def pooled(self, encoder: Weights, types_BL: Value | None) -> Value:
        """Returns [B, D]: what the task head reads."""
        op = self.op
        if self.spec.used_pooling == "cls":
            return self.hidden(encoder, types_BL, only_cls=True)
        normed = self.hidden(encoder, types_BL)
        shares_BL = op("Div", self.mask_BL, op("ReduceSum", self.mask_BL, [1]))
        return op("Squeeze", op("MatMul", op("Unsqueeze", shares_BL, [1]), normed), [1])

    def logits(self, x_BD: Value, head: Weights) -> Value:
        """Always in float32: the head is small, and rounding there moves the answers most."""
        op = self.op
        spec = self.spec
        if spec.used_pooling == "normed_mean":
            x_BD = op(
                "LayerNormalization", x_BD, np.ones(spec.width), epsilon=heads.POOLING_EPSILON
            )
        dense = head["dense"]
        x_BD = op("Gemm", x_BD, dense["kernel"], dense.get("bias", np.zeros(spec.width)))
        x_BD = self.activation(x_BD, spec.used_head_activation)
        if spec.architecture.head_norm:
            x_BD = self.norm(x_BD, head["norm"])
        return op("Gemm", x_BD, head["out"]["kernel"], head["out"]["bias"])


def _check_size(weights: Weights) -> None:
    parameters = sum(array.size for array in jax.tree.leaves(weights))
    if parameters > _MOST_PARAMETERS:
        raise TlmError(
            f"The model has {parameters:,} parameters, and one ONNX file holds only "
            f"{_MOST_PARAMETERS:,}. Use export-hf."
        )


def tag_logits(tokens: Tokens, spec: Spec, weights: Weights, length: int) -> Value:
    """Returns a tagger's outputs for the first token of each word, as [B, W, C]."""
    _check_size(weights)
    assert tokens.words
    op = tokens.graph.op
    windows = Overlapping(tokens, length)
    builder = _Builder(tokens.graph, spec, windows.ids_RT, windows.mask_RT)
    x_BWD = windows.at(builder.hidden(weights["encoder"], None), tokens.words.firsts_BW)
    head = weights["heads"][head_name(0)]
    if spec.architecture.head_norm:
        x_BWD = op("MatMul", x_BWD, head["dense"]["kernel"])
        x_BWD = builder.norm(builder.activation(x_BWD, spec.used_head_activation), head["norm"])
    return op("Add", op("MatMul", x_BWD, head["out"]["kernel"]), head["out"]["bias"])


def logits(tokens: Tokens, spec: Spec, weights: Weights, length: int, in_windows: bool) -> Value:
    """Returns the outputs [B, C] of a network with rows of `length`, and notes its embedding."""
    _check_size(weights)
    ids = tokens.ids_BL
    mask = tokens.mask_BL
    types = tokens.types_BL if tokens.may_be_pairs and spec.reads_types else None
    windows = None
    if tokens.limit > length and tokens.may_be_pairs:
        places, mask = tokens.cut_pairs(length)
        ids = tokens.at(ids, places)
        types = types and tokens.at(types, places)
    elif tokens.limit > length:
        windows = Windows(tokens, length, most=MOST if in_windows else 1)
        ids = windows.ids_WT
        mask = windows.mask_WT
    builder = _Builder(tokens.graph, spec, ids, mask)
    pooled = builder.pooled(weights["encoder"], types)
    outputs = builder.logits(pooled, weights["heads"][head_name(0)])
    tokens.embedding = windows.means(pooled) if windows else pooled, spec.width
    return windows.means(outputs) if windows else outputs
