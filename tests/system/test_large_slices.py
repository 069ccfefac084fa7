"""Every slice of v4 and v5p, up to a whole pod."""

import pytest

from tests.network.runtime.test_mesh import SHIPPED, assert_starts
from tlm_jax.network.runtime import topologies


@pytest.mark.parametrize("generation", ["v4", "v5p"])
def test_the_shipped_configs_start_on_every_slice(generation):
    for shape in topologies.shapes_on_sale(generation):
        devices = topologies.TpuSlices(generation, shape).stand_ins()
        assert assert_starts(SHIPPED["tpu"], devices).shape["fsdp"] == 4
        assert_starts(SHIPPED["paper:sciie,small"], devices)
