"""What `model/aligner.py` computes, in ONNX's operators. Its docstring names the shapes."""

import numpy as np

from tlm_jax.model.array_member import Arrays
from tlm_jax.model.onnx.graph import Graph, Value
from tlm_jax.model.onnx.tokens import Tokens


def _sides(tokens: Tokens, length: int) -> tuple[Value, Value]:
    """Returns the ids [B, S, L] of each side's first tokens, and 1 where there is one."""
    op = tokens.graph.op
    pair = tokens.pair
    places_L = np.arange(length)
    starts_BS = op("Pad", pair.second_start, [0, 1, 0, 0], 1)
    sizes_BS = op("Concat", pair.first_size, pair.second_size, axis=1)
    is_real_BSL = op("Less", places_L, op("Unsqueeze", sizes_BS, [2]))
    places_BSL = op("Where", is_real_BSL, op("Add", op("Unsqueeze", starts_BS, [2]), places_L), 0)
    ids = tokens.at(tokens.ids_BL, op("Flatten", places_BSL, axis=1))
    return op("Reshape", ids, [0, 2, length]), tokens.graph.as_float(is_real_BSL)


def _each_side(graph: Graph, x_BS: Value) -> list[Value]:
    return [graph.op("Gather", x_BS, side, axis=1) for side in (0, 1)]


def _matches(
    graph: Graph, ids_BSL: Value, real_BSL1: Value, words_BSLE: Value, spellings_BSLG: Value
) -> list[Value]:
    """Returns each word's four best matches, as [B, S, L, 1] each, from -1 to 1."""
    op = graph.op

    def products(x_BSLE: Value) -> Value:
        first, second = _each_side(graph, op("Mul", x_BSLE, real_BSL1))
        return op("MatMul", first, op("Transpose", second, perm=[0, 2, 1]))

    def best(x_BLL: Value) -> Value:
        sides = [op("ReduceMax", x_BLL, axes=[axis], keepdims=0) for axis in (2, 1)]
        stacked = op("Concat", *(op("Unsqueeze", side, [1, 3]) for side in sides), axis=1)
        return op("Sub", op("Mul", stacked, 2.0), 1.0)

    first_BL, second_BL = _each_side(graph, ids_BSL)
    is_same_BLL = op("Equal", op("Unsqueeze", first_BL, [2]), op("Unsqueeze", second_BL, [1]))
    same_BLL = op("Mul", graph.as_float(is_same_BLL), products(real_BSL1))
    cosines_BLL = products(words_BSLE)
    before_BLL = op("Pad", op("Slice", cosines_BLL, [0, 0], [-1, -1], [1, 2]), [0, 1, 1, 0, 0, 0])
    in_turn_BLL = op("Mul", op("Add", cosines_BLL, before_BLL), 0.5)
    return [best(x_BLL) for x_BLL in (cosines_BLL, same_BLL, in_turn_BLL, products(spellings_BSLG))]


def logits(tokens: Tokens, arrays: Arrays, vectors_VE: np.ndarray, counts_VG: np.ndarray) -> Value:
    """Returns [B, C]. `counts_VG` are the pieces' spellings, before they are scaled to length 1."""
    graph = tokens.graph
    op = graph.op
    ids_BSL, real_BSL = _sides(tokens, int(arrays["length"]))
    real_BSL1 = op("Unsqueeze", real_BSL, [3])
    fixed_BSLE = graph.lookup(vectors_VE, ids_BSL)
    rarity_BSL1 = op("Gather", arrays["rarity"][:, None], ids_BSL)
    spellings_BSLG = graph.unit(graph.as_float(op("Gather", counts_VG.astype(np.int8), ids_BSL)))

    change_BSLE = op("MatMul", op("MatMul", fixed_BSLE, 0.1 * arrays["down"]), arrays["up"])
    words_BSLE = graph.unit(op("Add", op("Mul", fixed_BSLE, 1 + arrays["stretch"]), change_BSLE))
    importance_BSL1 = op("Exp", op("MatMul", fixed_BSLE, arrays["importance"][:, None]))
    shares_BSL1 = op("Mul", op("Mul", real_BSL1, rarity_BSL1), importance_BSL1)
    shares_BSL1 = op("Div", shares_BSL1, op("Add", op("ReduceSum", shares_BSL1, [2]), 1e-9))

    def pooled(x_BSLH: Value) -> Value:
        return op("ReduceSum", op("Mul", x_BSLH, shares_BSL1), [2], keepdims=0)

    matches = _matches(graph, ids_BSL, real_BSL1, words_BSLE, spellings_BSLG)
    signs = op("Concat", *matches, op("Sub", rarity_BSL1, 1.0), axis=3)
    parts = op("MatMul", signs, arrays["signs"]), op("MatMul", fixed_BSLE, arrays["meaning"])
    verdicts = op("Tanh", op("Sum", *parts, arrays["word_bias"]))
    sizes_BS1 = op("Sub", op("Log", op("Add", op("ReduceSum", real_BSL, [2]), 1.0)), 2.5)
    sides = op("Concat", pooled(verdicts), pooled(matches[0]), sizes_BS1, axis=2)
    means = _each_side(graph, graph.unit(pooled(words_BSLE)))
    cosine_B1 = op("ReduceSum", op("Mul", *means), [1])
    gap = op("Sub", *_each_side(graph, sides))
    summary = op(
        "Concat",
        op("ReduceMean", sides, axes=[1], keepdims=0),
        op("Abs", gap),
        op("Mul", gap, 0.3),
        op("Sub", op("Mul", cosine_B1, 4.0), 2.0),
        axis=1,
    )
    x = op("Gemm", summary, arrays["hidden"], arrays["hidden_bias"])
    # JAX's GELU is the one with tanh.
    inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
    hidden = op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1.0))
    return op("Gemm", op("Concat", summary, hidden, axis=1), arrays["out"], arrays["out_bias"])
