"""Our stand-ins against libtpu's own descriptions of the same slices."""

import collections

import pytest

from tests.support import mesh_for, settings
from tlm_jax.network.runtime import topologies
from tlm_jax.study import compiling


def place(device):
    return getattr(device, "slice_index", 0), tuple(device.coords), device.core_on_chip


def by_host(devices):
    hosts = collections.defaultdict(list)
    for device in devices:
        hosts[device.process_index].append(place(device))
    return sorted(map(sorted, hosts.values()))


@pytest.mark.parametrize(
    ("name", "slices"),
    [
        ("v4:2x2x1", 1),
        ("v4:4x4x8", 1),
        ("v5e:1x1", 1),
        ("v5e:2x2", 1),
        ("v5e:4x8", 2),
        ("v5p:2x2x2", 1),
        ("v5p:4x4x4", 2),
        ("v6e:4x4", 1),
        ("v6e:8x8", 1),
        ("v6e:16x16", 1),
    ],
)
def test_stand_ins_have_libtpus_places_and_hosts_and_give_its_mesh(name, slices):
    topology = topologies.parse(name, slices)
    ours, real = topology.stand_ins(), compiling.libtpu_devices(topology)
    assert ours[0].device_kind == real[0].device_kind
    assert by_host(ours) == by_host(real)
    first, second = (mesh_for(settings("tpu"), devices) for devices in (ours, real))
    assert first.shape == second.shape
    assert list(map(place, first.devices.flat)) == list(map(place, second.devices.flat))
