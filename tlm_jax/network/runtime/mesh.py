"""The `data × fsdp × tensor` mesh, and where weights and rows lie on it."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tlm_jax.config.schema import MeshOptions, ModelOptions, StageOptions
from tlm_jax.errors import TlmError
from tlm_jax.network.spec import ROW_AXES, Spec

# The last axes of a weight, by its layer. The first matrices of a block split their outputs over
# `tensor` and the last its inputs, so that a block needs one reduction. The fixed word vectors are
# on every device: they are small, have no optimiser's state, and a look-up then needs no exchange.
_SPLITS = {
    **dict.fromkeys(("query", "key", "value", "up", "gate"), ("fsdp", "tensor")),
    **dict.fromkeys(("output", "down"), ("tensor", "fsdp")),
    **dict.fromkeys(("tokens", "free"), ("tensor", "fsdp")),
    "dense": ("fsdp", None),
}


def _slice_of(device: Any) -> int:
    """Devices of one slice have fast links. To XLA, the GPUs of a node are a slice."""
    return getattr(device, "slice_index", 0)


def _within_a_slice(shape: Sequence[int], devices: Sequence[Any]) -> np.ndarray:
    try:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    except TypeError:  # jax 0.10 finds no placement for some shapes, such as 8x8x28
        by_host = sorted(devices, key=lambda device: (device.process_index, device.id))
        return np.array(by_host).reshape(shape)


def _arrange(shape: tuple[int, ...], devices: Sequence[Any]) -> np.ndarray:
    """The devices as an array of that shape, whose earliest axes are those that cross slices."""
    slices = collections.defaultdict(list)
    for device in devices:
        slices[_slice_of(device)].append(device)
    across: list[int] = []
    within: list[int] = []
    for size in shape:
        crossing = math.gcd(size, len(slices) // math.prod(across))
        across.append(crossing)
        within.append(size // crossing)
    blocks = np.stack([_within_a_slice(within, slices[index]) for index in sorted(slices)])
    # Each axis of the mesh is its part across the slices, and then its part within one.
    return blocks.reshape(across + within).transpose(0, 3, 1, 4, 2, 5).reshape(shape)


def _make(shape: tuple[int, ...], devices: Sequence[Any]) -> Mesh:
    auto = (AxisType.Auto,) * len(shape)  # on explicit axes, an embedding look-up fails
    return Mesh(_arrange(shape, devices), (*ROW_AXES, "tensor"), axis_types=auto)


def data_parallel(devices: Sequence[Any]) -> Mesh:
    return _make((len(devices), 1, 1), devices)


def _check_even(devices: Sequence[Any]) -> None:
    groups = {
        "process": collections.Counter(device.process_index for device in devices),
        "node or slice": collections.Counter(_slice_of(device) for device in devices),
    }
    for name, counts in groups.items():
        fewest = min(counts.values())
        most = max(counts.values())
        if fewest != most:
            raise TlmError(
                f"Every {name} must have the same number of devices, but one has {fewest} and "
                f"another {most}. Under Slurm, ask for them with --gpus-per-node."
            )


def _on_a_host(devices: Sequence[Any]) -> int:
    first = devices[0]
    if first.platform == "gpu":  # a node may run a process for each of its GPUs
        return sum(_slice_of(device) == _slice_of(first) for device in devices)
    return sum(device.process_index == first.process_index for device in devices)


def _sizes(axes: MeshOptions, model: ModelOptions, devices: Sequence[Any]) -> dict[str, int]:
    """The last open axis takes the devices that are left, and the others share a host's."""
    sizes = dataclasses.asdict(axes)
    left = len(devices) // math.prod(size for size in sizes.values() if size > 0)
    open_axes = [axis for axis in ("fsdp", "tensor", "data") if sizes[axis] == -1]
    host = _on_a_host(devices)
    must_divide = {"fsdp": model.width, "tensor": math.gcd(model.heads, model.mlp_width)}
    for axis in open_axes[:-1]:
        taken = max(1, sizes["fsdp"]) * max(1, sizes["tensor"])
        room = host // math.gcd(host, taken)
        sizes[axis] = math.gcd(left, room, must_divide[axis])
        left //= sizes[axis]
    if open_axes:
        sizes[open_axes[-1]] = left
    return sizes


def build(axes: MeshOptions, model: ModelOptions, devices: Sequence[Any]) -> Mesh:
    """The mesh that the config asks for. Of two axes that are -1, `fsdp` gets a host's devices."""
    _check_even(devices)
    sizes = _sizes(axes, model, devices)
    if math.prod(sizes.values()) != len(devices):
        asked = ", ".join(f"mesh.{axis}={size}" for axis, size in dataclasses.asdict(axes).items())
        raise TlmError(
            f"A mesh of {asked} does not fit the {len(devices)} devices that were found."
        )
    return _make(tuple(sizes.values()), devices)


def describe(sizes: Mapping[str, int]) -> str:
    return " × ".join(f"{axis} {size}" for axis, size in sizes.items())


def check_fits(spec: Spec, mesh: Mesh) -> None:
    for key, axis in (("heads", "tensor"), ("mlp_width", "tensor"), ("width", "fsdp")):
        if getattr(spec, key) % mesh.shape[axis]:
            raise TlmError(
                f"model.{key} ({getattr(spec, key)}) must be a multiple of mesh.{axis} "
                f"({mesh.shape[axis]})."
            )


def is_accelerator(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform != "cpu"


def row_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in ROW_AXES)


def padded_size(stage: StageOptions, mesh: Mesh) -> int:
    """The rows of a batch, with the empty ones that give each device as many in every pass."""
    multiple = stage.accumulation * row_shards(mesh)
    return stage.batch_size + -stage.batch_size % multiple


def rows_a_pass(stages: Iterable[StageOptions], mesh: Mesh) -> list[int]:
    """The numbers of rows that one device computes at once, in the stages that have steps."""
    return [
        padded_size(stage, mesh) // (stage.accumulation * row_shards(mesh))
        for stage in stages
        if stage.steps
    ]


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(ROW_AXES))


def split_of(path: Any, leaf: Any, axes: Mapping[str, int]) -> list[str | None]:
    """The mesh axis that each axis of a weight is split over. It is empty if none is split."""
    layer, name = ([None, None] + [getattr(entry, "key", None) for entry in path])[-2:]
    if name not in ("kernel", "embedding") or layer not in _SPLITS:
        return []
    unsplit: list[str | None] = [None] * (leaf.ndim - 2)
    return (
        unsplit
        + [
            axis if axis and size % axes[axis] == 0 else None  # a vocabulary may be odd
            for axis, size in zip(_SPLITS[layer], leaf.shape[-2:], strict=True)
        ]
    )


def shardings(tree: Any, mesh: Mesh) -> Any:
    """For weights, and for optimiser state, whose paths end as those of its weights do."""

    def place(path: Any, leaf: Any) -> NamedSharding:
        return NamedSharding(mesh, PartitionSpec(*split_of(path, leaf, mesh.shape)))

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
