"""The real training step, built by libtpu's compiler for slices that are not here."""

import json

from tests.support import command

SMALL = {
    "vocabulary.size": 2048,
    "model.layers": 2,
    "model.width": 256,
    "model.heads": 4,
    "model.mlp_width": 512,
}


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
    keys = SMALL | {"mesh.fsdp": 2, "mesh.tensor": 2, "joint.batch_size": 32}
    keys |= {"finetune.batch_size": 8, "joint.accumulation": 2}
    facts = compiled("tpu", "v5e:2x4", *(f"--config.{key}={n}" for key, n in keys.items()))
    assert (
        facts["fits"] and "splash attention" in facts["step"] and set(facts["mesh"].values()) == {2}
    )


def test_a_step_that_is_too_large_is_said_not_to_fit():
    assert not compiled("paper:imdb,medium", "v5e:2x2", "--config.device.remat=false")["fits"]


def test_a_padded_batch_compiles_on_a_slice_whose_physical_axes_are_split():
    keys = SMALL | {"joint.batch_size": 32}
    facts = compiled("tpu", "v6e:8x8", *(f"--config.{key}={n}" for key, n in keys.items()))
    assert facts["fits"] and facts["mesh"] == {"data": 16, "fsdp": 4, "tensor": 1}


def test_the_splash_kernel_compiles_in_full_float32():
    keys = SMALL | {"device.dtype": "float32", "joint.batch_size": 32}
    facts = compiled("tpu", "v5e:2x2", *(f"--config.{key}={n}" for key, n in keys.items()))
    assert facts["fits"] and "splash attention" in facts["step"]


def test_a_step_compiles_for_two_slices():
    keys = SMALL | {"joint.batch_size": 32}
    flags = (f"--config.{key}={n}" for key, n in keys.items())
    facts = compiled("tpu", "v5e:2x2", "--slices", 2, *flags)
    assert facts["fits"] and facts["mesh"] == {"data": 2, "fsdp": 4, "tensor": 1}
