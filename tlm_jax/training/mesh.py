"""The `data × fsdp × tensor` mesh, and where weights and rows lie on it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.model.spec import ROW_AXES, Spec

# The last axes of a weight, by its layer. The first matrices of a block split their outputs over
# `tensor` and the last its inputs, so that a block needs one reduction.
_SPLITS = {
    **dict.fromkeys(("query", "key", "value", "up", "gate"), ("fsdp", "tensor")),
    **dict.fromkeys(("output", "down"), ("tensor", "fsdp")),
    "tokens": ("tensor", "fsdp"),
    "dense": ("fsdp", None),
}


def _make(shape: tuple[int, ...], devices: Sequence[Any]) -> Mesh:
    auto = (AxisType.Auto,) * len(shape)  # on explicit axes, an embedding look-up fails
    return jax.make_mesh(shape, (*ROW_AXES, "tensor"), axis_types=auto, devices=devices)


def data_parallel(devices: Sequence[Any]) -> Mesh:
    return _make((len(devices), 1, 1), devices)


def build(settings: Settings, devices: Sequence[Any]) -> Mesh:
    """The mesh that the config asks for. Of two axes that are -1, `fsdp` gets a host's devices."""
    sizes = dataclasses.asdict(settings.mesh)
    asked = ", ".join(f"mesh.{axis}={size}" for axis, size in sizes.items())
    left = len(devices) // math.prod(size for size in sizes.values() if size > 0)
    open_axes = [axis for axis in ("fsdp", "tensor", "data") if sizes[axis] == -1]
    on_a_host = sum(device.process_index == devices[0].process_index for device in devices)
    for axis in open_axes:
        sizes[axis] = left if axis == open_axes[-1] else math.gcd(left, on_a_host)
        left //= max(1, sizes[axis])
    if math.prod(sizes.values()) != len(devices):
        raise TlmError(
            f"A mesh of {asked} does not fit the {len(devices)} devices that were found."
        )
    mesh = _make(tuple(sizes.values()), devices)
    for name, stage in (("joint", settings.joint), ("finetune", settings.finetune)):
        if stage.steps and stage.batch_size % (stage.accumulation * row_shards(mesh)):
            raise TlmError(
                f"{name}.batch_size ({stage.batch_size}) must be a multiple of {name}.accumulation "
                f"× mesh.data × mesh.fsdp ({stage.accumulation} × {row_shards(mesh)})."
            )
    return mesh


def check_fits(spec: Spec, mesh: Mesh) -> None:
    for key, axis in (("heads", "tensor"), ("mlp_width", "tensor"), ("width", "fsdp")):
        if getattr(spec, key) % mesh.shape[axis]:
            raise TlmError(
                f"model.{key} ({getattr(spec, key)}) must be a multiple of mesh.{axis} "
                f"({mesh.shape[axis]})."
            )


def row_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in ROW_AXES)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(ROW_AXES))


def shardings(tree: Any, mesh: Mesh) -> Any:
    """For weights, and for optimiser state, whose paths end as those of its weights do."""

    def place(path: Any, leaf: Any) -> NamedSharding:
        layer, name = ([None, None] + [getattr(entry, "key", None) for entry in path])[-2:]
        if name not in ("kernel", "embedding") or layer not in _SPLITS:
            return replicated(mesh)
        axes = [
            axis if axis and size % mesh.shape[axis] == 0 else None  # a vocabulary may be odd
            for axis, size in zip(_SPLITS[layer], leaf.shape[-2:], strict=True)
        ]
        return NamedSharding(mesh, PartitionSpec(*[None] * (leaf.ndim - 2), *axes))

    return jax.tree.map_with_path(place, tree)


def placed_shapes(tree: Any, mesh: Mesh) -> Any:
    """The shapes of `tree`, each with its sharding."""
    return jax.tree.map(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        tree,
        shardings(tree, mesh),
    )


def put_weights(weights: Any, mesh: Mesh) -> Any:
    """Sends each device its share of weights that every host has."""
    return jax.tree.map(
        lambda x, sharding: jax.make_array_from_callback(x.shape, sharding, lambda at: x[at]),
        weights,
        shardings(weights, mesh),
    )


@functools.cache
def own_rows(mesh: Mesh, size: int) -> np.ndarray:
    """The rows of a global batch that this host's devices hold."""
    spans = by_rows(mesh).addressable_devices_indices_map((size,)).values()
    return np.unique(np.concatenate([np.arange(size)[span] for span in spans]))


def put_rows(own: Any, mesh: Mesh, size: int) -> Any:
    """A global batch of `size` rows, from this host's."""

    def put(x: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(by_rows(mesh), x, (size, *x.shape[1:]))

    return jax.tree.map(put, own)
