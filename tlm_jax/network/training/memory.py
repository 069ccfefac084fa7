"""Estimates, with no compiler, the memory that a stage's step takes on one device.

The counts of arrays are those that XLA was seen to keep. docs/accelerators.md has the errors.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from tlm_jax.network import flops
from tlm_jax.network.network import trainable
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training import optimizer
from tlm_jax.network.training.stages import Source, Stage

_FLOAT32 = 4
_COPIES_OF_LOGITS = 3


def _bytes_a_device(tree: Any, axes: Mapping[str, int]) -> float:
    def size(path: Any, leaf: Any) -> float:
        ways = math.prod(axes[axis] for axis in meshes.split_of(path, leaf, axes) if axis)
        return math.prod(leaf.shape) * leaf.dtype.itemsize / ways

    return sum(jax.tree.leaves(jax.tree.map_with_path(size, tree)))


def _bytes_a_token(spec: Spec, execution: Execution, length: int, tensor: int) -> float:
    """Returns what the layers keep of a token for the backward pass."""
    number = jnp.dtype(execution.dtype).itemsize
    stream = spec.width * (5 * _FLOAT32 + 3 * number)  # the norms work in float32
    heads = 7 * spec.width * number
    if execution.kernel == "plain":
        heads += spec.heads * length * (_FLOAT32 + (3 if spec.attention_dropout else 2) * number)
    mlp = (5 if spec.architecture.gated_mlp else 3) * spec.mlp_width * number
    a_layer = stream + (heads + mlp) / tensor
    if execution.remat:
        return a_layer + spec.layers * spec.width * (_FLOAT32 + number)
    return spec.layers * a_layer


def _bytes_a_row(stage: Stage, source: Source, tensor: int) -> float:
    spec = stage.network.spec
    length = source.layout.length
    total = length * _bytes_a_token(spec, stage.network.execution, length, tensor)
    if masking := getattr(source.objective, "masking", None):
        places = flops.predicted_places(masking.rate, length)
        is_split = not spec.vector_size and spec.vocabulary_size % tensor == 0
        pieces = spec.vocabulary_size // (tensor if is_split else 1)
        candidates = masking.rows_of_candidates * places or pieces
        total += _COPIES_OF_LOGITS * _FLOAT32 * places * candidates
    return total


def estimate(stage: Stage, mesh: Mesh) -> int:
    """Returns the bytes of the weights, the optimiser's state, the gradients and one pass."""
    axes = mesh.shape
    weights = stage.network.shapes
    trained = trainable(weights)
    moments = jax.eval_shape(optimizer.build(stage.options, mesh).init, trained)
    gradients = 2 if stage.options.accumulation > 1 else 1
    total = _bytes_a_device([weights, moments], axes) + gradients * _bytes_a_device(trained, axes)
    (rows,) = meshes.rows_a_pass([stage.options], mesh)
    a_row = max(_bytes_a_row(stage, source, axes["tensor"]) for source in stage.sources.values())
    return int(total + rows * a_row)
