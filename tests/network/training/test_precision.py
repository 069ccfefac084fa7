"""A CPU always multiplies in full float32, so these read the programs that a TPU would get."""

import re

import jax
import pytest

from tests import support
from tests.support import mesh_for
from tlm_jax.jobs.report.attention_heads import Inspector
from tlm_jax.model import loading
from tlm_jax.records.packing import Layout
from tlm_jax.study import compiling

ROWS = Layout(32, True, 0, 3).blank(8).rows


def precisions(function, *arguments):
    program = function.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    return {"highest" if "[HIGHEST, HIGHEST]" in line else "default" for line in products}


def test_predicting_and_evaluating_multiply_in_full_float32(run):
    network = loading.load(run).network
    assert precisions(network._classifier._forward, network.on_devices, ROWS, 4) == {"highest"}


def test_attention_maps_do(run):
    model = loading.open_network(run)
    inspector = Inspector(model, model.network.weights())
    assert precisions(inspector._maps, inspector._weights, ROWS) == {"highest"}


@pytest.mark.parametrize(("dtype", "wanted"), [("float32", "highest"), ("bfloat16", "default")])
def test_a_training_step_does_only_if_it_is_in_float32(dtype, wanted):
    options = support.settings("base", support.TINY | {"device.dtype": dtype, "model.layers": 1})
    grid = mesh_for(options, jax.devices()[:1])
    stepper, arguments, _ = compiling.largest_step(support.planned_stages(options, grid), grid)
    assert precisions(stepper.step, *arguments) == {wanted}
