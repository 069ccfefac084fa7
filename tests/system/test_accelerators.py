"""What can be shown of GPUs with none at hand: the real steps lower for CUDA."""

import jax
import pytest

from tests import support
from tests.support import mesh_for
from tlm_jax.study import compiling


@pytest.mark.parametrize("config", ["paper:sciie,small", "gpu"])
def test_a_full_size_step_lowers_for_cuda(config):
    settings = support.settings(config, {"device.dtype": "bfloat16", "model.layers": 12})
    grid = mesh_for(settings, jax.devices())
    stepper, arguments, _ = compiling.largest_step(support.planned_stages(settings, grid), grid)
    exported = jax.export.export(stepper.step, platforms=["cuda"])(*arguments)
    assert (exported.platforms, exported.nr_devices) == (
        ("cuda",),
        8,
    ) and "bf16" in exported.mlir_module()
