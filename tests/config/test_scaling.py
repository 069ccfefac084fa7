"""The rule that sizes the recipe from its FLOPs."""

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tlm_jax.config import checking, scaling, schema, settling, tracking
from tlm_jax.network.runtime import mesh as meshes

EXPONENTS = st.floats(11, 22.9)


def settings_for(flops, platform="auto"):
    return tracking.as_settings(tlm_jax.default_config(flops, platform))


def test_the_defaults_and_the_recipes_are_points_on_the_rule():
    assert support.settings("quick") == schema.Settings() == settings_for(1e13)
    assert support.settings("cpu:1e13") == schema.Settings()
    for name in ("cpu", "gpu_quick", "gpu", "tpu"):
        assert support.settings(name).vectors.size and not support.settings(name).given
    base = support.settings("tpu").model
    assert (base.layers, base.width, base.heads) == (12, 768, 12)


@given(EXPONENTS, st.sampled_from(["auto", "gpu", "tpu"]))
def test_no_budget_gives_keys_that_are_at_odds(exponent, platform):
    settings = settings_for(10**exponent, platform)
    assert settling.settled(settings) == settings


@given(EXPONENTS, EXPONENTS, st.booleans())
def test_more_flops_never_give_a_smaller_network_or_a_higher_rate(first, second, on_accelerator):
    low, high = (scaling.sizes_for(10**e, on_accelerator) for e in sorted([first, second]))
    for name in ("layers", "width", "vocabulary", "free_pieces", "vectors_mb"):
        assert getattr(low, name) <= getattr(high, name)
    assert low.joint_rate >= high.joint_rate and low.finetune_rate >= high.finetune_rate


@pytest.mark.parametrize("recipe", ["cpu:2e12", "cpu", "gpu_quick", "tpu"])
def test_the_stages_products_add_up_to_about_the_budget(recipe):
    flops = {"cpu:2e12": 2e12, "cpu": 7e13, "gpu_quick": 1.6e16, "tpu": 3e18}[recipe]
    settings = checking.with_values(support.settings(recipe), {"device.platform": "cpu"})
    planned = support.planned_stages(settings, meshes.data_parallel(jax.devices()[:1]))
    assert sum(stage.model_flops() for stage in planned) == pytest.approx(flops, rel=0.2)


@pytest.mark.parametrize("flops", ["lots", "0", "nan", "1e30"])
def test_a_budget_that_is_no_number_or_out_of_range_is_refused(flops):
    with pytest.raises(tlm_jax.TlmError, match="flops must be"):
        tlm_jax.load_config(f"gpu:{flops}")
