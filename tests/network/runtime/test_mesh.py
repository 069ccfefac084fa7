"""The trainer's mesh, on stand-ins for the machines that can be rented."""

import dataclasses
import math

import numpy as np
import pytest

from tests.support import mesh_for, settings
from tlm_jax import TlmError
from tlm_jax.network.runtime import mesh, topologies
from tlm_jax.network.runtime.topologies import GpuNodes, TpuSlices
from tlm_jax.network.spec import Spec

SHIPPED = {
    name: settings(name) for name in ("tpu", "gpu", "paper:sciie,small", "paper:sciie,large")
}
# tests/system has the hundreds of larger slices.
SLICES = [
    TpuSlices(generation, shape)
    for generation in ("v4", "v5e", "v5p", "v6e")
    for shape in topologies.shapes_on_sale(generation)
    if math.prod(shape) <= 256
]


def of_each(grid, attribute):
    return np.vectorize(lambda device: getattr(device, attribute))(grid.devices)


def crossing(grid, attribute):
    """The axes along which that attribute of the devices changes."""
    values = of_each(grid, attribute)
    return {name for axis, name in enumerate(grid.axis_names) if np.diff(values, axis=axis).any()}


def assert_starts(options, devices):
    grid = mesh_for(options, devices)
    assert sorted(of_each(grid, "id").ravel()) == list(range(len(devices)))
    assert crossing(grid, "slice_index") <= {"data"}
    mesh.check_fits(Spec.of(options.model, 100, 128), grid)
    for stage in (options.joint, options.finetune):
        share = stage.accumulation * grid.shape["data"] * grid.shape["fsdp"]
        assert mesh.padded_size(stage, grid) == share * math.ceil(stage.batch_size / share)
    return grid


@pytest.mark.parametrize("one", SLICES, ids=lambda one: one.name)
@pytest.mark.parametrize("slices", [1, 2, 3])
def test_the_shipped_configs_start_on_tpu_slices(one, slices):
    devices = dataclasses.replace(one, slices=slices).stand_ins()
    grids = {name: assert_starts(options, devices) for name, options in SHIPPED.items()}
    chips = math.prod(one.shape)
    is_one_vm = len(one.shape) == 2 and chips <= 8
    assert grids["tpu"].shape["fsdp"] == (chips if is_one_vm else 4)
    assert grids["paper:sciie,small"].shape["data"] == slices * chips


def with_a_process_each(devices):
    return [dataclasses.replace(device, process_index=device.id) for device in devices]


@pytest.mark.parametrize("nodes", range(1, 9))
@pytest.mark.parametrize(("gpus", "fsdp"), [(1, 1), (2, 2), (3, 3), (4, 4), (7, 1), (8, 8)])
def test_the_shipped_configs_start_on_gpu_nodes_however_many_processes_each_has(nodes, gpus, fsdp):
    by_node = GpuNodes("H100", nodes, gpus).stand_ins()
    for devices in (by_node, with_a_process_each(by_node)):
        grids = {name: assert_starts(options, devices) for name, options in SHIPPED.items()}
        assert grids["gpu"].shape["fsdp"] == fsdp  # 7 does not divide the width


@pytest.mark.parametrize(
    ("axes", "shape", "across_nodes"),
    [
        ({"tensor": 2}, (4, 4, 2), {"data"}),
        ({"fsdp": 1, "tensor": -1}, (8, 1, 4), {"data"}),  # 12 heads do not split 8 ways
        ({"tensor": -1}, (4, 8, 1), {"data"}),
        ({"fsdp": 16}, (2, 16, 1), {"data", "fsdp"}),
        ({"data": 1, "tensor": 4}, (1, 8, 4), {"fsdp"}),
    ],
)
def test_weights_are_split_across_nodes_only_when_asked(axes, shape, across_nodes):
    options = settings("gpu", {f"mesh.{axis}": size for axis, size in axes.items()})
    grid = mesh_for(options, GpuNodes("H100", 4, 8).stand_ins())
    assert grid.devices.shape == shape
    assert crossing(grid, "slice_index") == across_nodes


def test_nodes_are_known_by_their_slice_and_not_by_their_order():
    devices = with_a_process_each(GpuNodes("A100", 2, 4).stand_ins())
    dealt = [dataclasses.replace(device, slice_index=device.id % 2) for device in devices]
    assert assert_starts(SHIPPED["gpu"], dealt).devices.shape == (2, 4, 1)


@pytest.mark.parametrize("name", ["v5e:8x16", "v6e:8x8", "v4:4x4x8", "v5p:4x4x12"])
def test_three_axes_fit_two_tpu_slices(name):
    options = settings("tpu", {"mesh.fsdp": 8, "mesh.tensor": 2})
    assert_starts(options, topologies.parse(name, slices=2).stand_ins())


def test_a_slice_that_jax_0_10_cannot_place_starts():
    assert_starts(SHIPPED["tpu"], topologies.parse("v5p:8x8x28").stand_ins())


def test_unequal_nodes_are_refused():
    devices = GpuNodes("H100", 2, 4).stand_ins()[:-1]
    with pytest.raises(TlmError, match=r"Every process .* one has 3 and another 4"):
        mesh_for(SHIPPED["gpu"], devices)
    with pytest.raises(TlmError, match=r"Every node or slice .* one has 3 and another 4"):
        mesh_for(SHIPPED["gpu"], with_a_process_each(devices))
