"""What can be shown of TPUs and GPUs with none at hand: the real steps compile, or lower."""

import json

import jax
import pytest

import tlm_jax
from tests.support import command
from tlm_jax import planning
from tlm_jax.config import checking
from tlm_jax.training import mesh


def compiled(config, topology, *flags):
    out, _ = command(
        "plan", "--config", config, "--topology", topology, "--json", *flags, env={"XLA_FLAGS": ""}
    )
    return json.loads(out)["compiled"]


def test_a_paper_size_step_compiles_for_a_tpu_and_fits():
    facts = compiled("paper:sciie,small", "v5e:2x4")
    assert facts["fits"] and facts["chips"] == 8 and "no attention dropout" in facts["step"]
    assert (
        110e6 * 12 / 2**30 < facts["peak_memory_gib"] < 16
    )  # at least the weights and Adam's moments


def test_the_fast_recipe_compiles_with_the_splash_kernel_on_three_axes():
    keys = {"mesh.fsdp": 2, "mesh.tensor": 2, "vocabulary.size": 2048, "joint.batch_size": 32}
    keys |= {"model.layers": 2, "model.width": 256, "model.heads": 4, "model.mlp_width": 512}
    keys |= {"finetune.batch_size": 8, "joint.accumulation": 2}
    facts = compiled("tpu", "v5e:2x4", *(f"--config.{key}={n}" for key, n in keys.items()))
    assert (
        facts["fits"] and "splash attention" in facts["step"] and set(facts["mesh"].values()) == {2}
    )


def test_a_step_that_is_too_large_is_said_not_to_fit():
    assert not compiled("paper:imdb,medium", "v5e:2x2", "--config.device.remat=false")["fits"]


@pytest.mark.parametrize("config", ["paper:sciie,small", "gpu"])
def test_a_full_size_step_lowers_for_cuda(config):
    settings = checking.freeze(
        tlm_jax.load_config(config, {"device.dtype": "bfloat16", "model.layers": 12})
    )
    network, grid = planning.network_for(settings, None, 2), mesh.build(settings, jax.devices())
    stepper, arguments, _ = planning.largest_step(settings, network, grid)
    exported = jax.export.export(stepper.step, platforms=["cuda"])(*arguments)
    assert (exported.platforms, exported.nr_devices) == (
        ("cuda",),
        8,
    ) and "bf16" in exported.mlir_module()
