"""The estimate of a step's memory, beside what XLA finds for it."""

import jax
import pytest

from tests import support
from tlm_jax.network.training import memory
from tlm_jax.study import compiling, planning

BERT = {"model.layers": 2, "model.width": 256, "model.heads": 4, "model.mlp_width": 1024}


@pytest.mark.parametrize(
    ("recipe", "keys", "devices"),
    [
        ("quick", {"rows.task_length": 512}, 1),
        ("cpu:3e14", {"model.layers": 2, "joint.accumulation": 2, "mesh.fsdp": 2}, 2),
        ("paper:ag,small", BERT | {"mesh.tensor": 2}, 4),
    ],
)
def test_it_is_within_a_quarter_of_the_compilers(recipe, keys, devices):
    settings = support.settings(recipe, keys)
    mesh = support.mesh_for(settings, jax.devices()[:devices])
    planned = support.planned_stages(settings, mesh)
    step = compiling.largest_step(planned, mesh)
    found = step.stepper.step.lower(*step.arguments).compile().memory_analysis()
    compiled = found.argument_size_in_bytes + found.temp_size_in_bytes
    estimate = max(memory.estimate(stage, mesh) for stage in planned)
    assert estimate == pytest.approx(compiled, rel=0.25)


@pytest.mark.parametrize(
    ("scale", "topology", "gib"),
    [("small", "v4:2x2x2", 4.7), ("small", "v5e:4x4", 3.2), ("large", "v5e:4x4", 9.4)],
)
def test_it_is_near_what_libtpu_found_for_the_papers_configs(scale, topology, gib):
    settings = support.settings(f"paper:sciie,{scale}")
    facts = planning.plan(settings, topology, 0.4, 2, compile_step=False)
    assert facts["estimated_memory_bytes"] / 2**30 == pytest.approx(gib, rel=0.25)
