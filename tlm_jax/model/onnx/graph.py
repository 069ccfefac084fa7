"""An ONNX graph that is built one operator at a time, with float32 or with int8 weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Value = str  # the name of a tensor in the graph
Operand = Value | np.ndarray | float | Sequence[int]

_SMALL = 8  # numbers in a constant
_OPSET = 17  # the first with LayerNormalization
_ML_DOMAIN = "ai.onnx.ml"
_IR_VERSION = 8  # the onnx package would write its newest, which older runtimes refuse
# Without VNNI, an x86 CPU adds pairs of 8-bit products in 16 bits, which larger weights overflow.
_LARGEST_IN_A_PRODUCT = 64


class Graph:
    def __init__(self) -> None:
        self._graph = helper.make_graph([], "classifier", [], [])
        self._small: dict[tuple[object, ...], Value] = {}  # each is stored once, which loads faster
        self._nodes = 0

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"constant_{len(self._graph.initializer)}"
        if array.size <= _SMALL:
            known = self._small.setdefault((array.dtype, array.shape, array.tobytes()), name)
            if known != name:
                return known
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def several(self, count: int, kind: str, *operands: Operand, **attributes: Any) -> list[Value]:
        """Adds an operator with so many results. Arrays and numbers become constants."""
        name = f"{kind}_{self._nodes}"
        self._nodes += 1
        results = [f"{name}_{number}" for number in range(count)]
        inputs = [self._value(operand) for operand in operands]
        self._graph.node.append(helper.make_node(kind, inputs, results, name, **attributes))
        return results

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> Value:
        return self.several(1, kind, *operands, **attributes)[0]

    def as_float(self, x: Value) -> Value:
        return self.op("Cast", x, to=onnx.TensorProto.FLOAT)

    def as_int(self, x: Value) -> Value:
        return self.op("Cast", x, to=onnx.TensorProto.INT64)

    def place_among(self, keys: np.ndarray, x: Value) -> Value:
        """Returns the place of each int64 among `keys`, or their count if it is none of them."""
        known = [*keys.tolist(), -1]  # the operator takes no empty list
        table = {"keys_int64s": known, "values_int64s": range(len(known))}
        return self.op("LabelEncoder", x, domain=_ML_DOMAIN, default_int64=len(keys), **table)

    def scan(
        self,
        step: Callable[..., tuple[Value, Value]],
        state: Value,
        *sequences: Value,
        backwards: bool = False,
    ) -> Value:
        """Walks along the second axis of the sequences, and returns the steps' results along it.

        `step` takes the state and a slice of each sequence, and gives the next state and a result.
        """
        first = len(self._graph.node)
        name = f"step_{self._nodes}"
        inputs = [f"{name}_{number}" for number in range(1 + len(sequences))]
        outputs = [self.op("Identity", x) for x in step(*inputs)]
        ends = (list(map(helper.make_empty_tensor_value_info, its)) for its in (inputs, outputs))
        body = helper.make_graph(self._graph.node[first:], name, *ends)
        del self._graph.node[first:]
        return self.several(
            2,
            "Scan",
            state,
            *sequences,
            body=body,
            num_scan_inputs=len(sequences),
            scan_input_axes=[1] * len(sequences),
            scan_input_directions=[int(backwards)] * len(sequences),
            scan_output_axes=[1],
            scan_output_directions=[int(backwards)],
        )[1]

    def unit(self, x: Value) -> Value:
        """Scales the last axis to length 1. Zeros stay zeros."""
        squares = self.op("ReduceSumSquare", x, axes=[-1])
        return self.op("Div", x, self.op("Sqrt", self.op("Add", squares, 1e-9)))

    def input(self, name: str) -> Value:
        """Adds an input of int64 [B, L]."""
        shape = ["batch", "length"]
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, shape))
        return name

    def output(self, name: str, x: Value, *sizes: int | str, whole: bool = False) -> None:
        """Adds an output of float32 [B, *sizes], or of int64 if its numbers are `whole`."""
        self._graph.node.append(helper.make_node("Identity", [x], [name], name))
        shape = ["batch", *sizes]
        kind = onnx.TensorProto.INT64 if whole else onnx.TensorProto.FLOAT
        self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def product(self, x: Value, kernel_IO: np.ndarray) -> Value:
        return self.op("MatMul", x, kernel_IO)

    def lookup(self, table_VD: np.ndarray, ids_BL: Value) -> Value:
        rows = self.op("Gather", table_VD, ids_BL)
        return self.as_float(rows) if table_VD.dtype == np.float16 else rows

    def to_bytes(self, metadata: dict[str, str]) -> bytes:
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain for node in self._graph.node):
            opsets.append(helper.make_opsetid(_ML_DOMAIN, 2))
        model = helper.make_model(
            self._graph,
            producer_name="tlm-jax",
            ir_version=_IR_VERSION,
            opset_imports=opsets,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def _rounded(matrix: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 numbers, and the scales that bring them back, which have two axes too."""
    scales = np.maximum(abs(matrix).max(axis, keepdims=True), 1e-20) / largest
    return np.rint(matrix / scales).astype(np.int8), scales


class Int8Graph(Graph):
    """Each column of a kernel and each row of a table has a scale of its own.

    Activations are rounded as the model runs, with one scale for the whole batch.
    """

    def product(self, x: Value, kernel_IO: np.ndarray) -> Value:
        kernel_IO, scales_1O = _rounded(kernel_IO, 0, _LARGEST_IN_A_PRODUCT)
        rounded, scale, zero = self.several(3, "DynamicQuantizeLinear", x)
        sums = self.op("MatMulInteger", rounded, kernel_IO, zero)
        return self.op("Mul", self.as_float(sums), self.op("Mul", scale, scales_1O[0]))

    def lookup(self, table_VD: np.ndarray, ids_BL: Value) -> Value:
        table_VD, scales_V1 = _rounded(table_VD.astype(np.float32), 1, 127)
        rows_BLD = self.as_float(self.op("Gather", table_VD, ids_BL))
        return self.op("Mul", rows_BLD, self.op("Gather", scales_V1, ids_BL))
