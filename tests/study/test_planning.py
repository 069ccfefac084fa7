import json
import sys

import pytest

from tests.support import command, settings
from tlm_jax import TlmError
from tlm_jax.study import plan_text, planning


def laid_out(topology, overrides=None, **options):
    small = {"model.layers": 2, "joint.batch_size": 256} | (overrides or {})
    return planning.plan(settings("tpu", small), topology, 0.4, 2, compile_step=False, **options)


def test_the_command_lays_out_gpu_nodes():
    flags = "--topology", "h100:2x8", "--no_compile", "--json", "--config.model.layers=2"
    facts = json.loads(command("plan", "--config", "gpu", *flags)[0])
    assert facts["mesh"] == {"data": 2, "fsdp": 8, "tensor": 1}
    assert facts["compiled"] is None
    flops = facts["joint_flops"] + facts["finetune_flops"]
    assert facts["empty_rows"] == {"joint": 0, "finetune": 0}
    assert 0 < facts["estimated_memory_bytes"] < facts["chip_memory_bytes"] == 80 * 2**30
    assert facts["hours"] == {"h100:2x8": pytest.approx(flops / (16 * 989e12 * 0.4 * 3600))}


def test_tpu_slices_are_laid_out_without_libtpu_and_empty_rows_take_time(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    one, two = (laid_out("v6e:16x16", slices=slices, price=1.5) for slices in (1, 2))
    assert two["cost"] == pytest.approx(1.5 * 512 * two["hours"]["2 × v6e:16x16"])
    assert two["mesh"] == {"data": 128, "fsdp": 4, "tensor": 1}
    assert two["empty_rows"] == {"joint": 256, "finetune": 496}
    assert two["hours"]["2 × v6e:16x16"] == pytest.approx(one["hours"]["v6e:16x16"])
    assert "each finetune batch gets 496 empty rows" in plan_text.as_text(two)
    assert planning.plan(settings("base"), "v6e:2x2", 0.4, 2)["compiled"] is None


def test_a_smaller_slice_is_named_only_if_a_step_fits_on_it():
    def plan(topology):
        return planning.plan(settings("paper:sciie,large"), topology, 0.4, 2, compile_step=False)

    large = plan("v5e:8x8")
    assert large["smaller"]["topology"] == "v5e:4x4"  # libtpu finds 17 GiB a chip on eight
    assert "v5e:4x4 would do" in plan_text.as_text(large)
    assert plan("v5e:4x4")["smaller"] is None
    assert "does not fit" in plan_text.as_text(plan("v5e:2x4"))


@pytest.mark.parametrize(
    ("topology", "overrides", "slices", "message"),
    [
        ("h100:8", {}, 1, "like h100:2x8"),
        ("h100:0x8", {}, 1, "like h100:2x8"),
        ("v5e:3x3", {}, 1, "no slice v5e:3x3"),
        ("v4:4x4", {}, 1, "no slice v4:4x4"),
        ("v4:2x1x2", {}, 1, "no slice v4:2x1x2"),
        ("a100:1x8", {}, 2, "--slices is for TPUs"),
        ("v5e:4x4", {}, 0, "at least 1"),
        (None, {}, 2, "needs --topology"),
        ("a100:1x8", {"mesh.fsdp": 3}, 1, "does not fit the 8 devices"),
        ("a100:1x8", {"mesh.tensor": 8}, 1, r"model.heads \(12\) must be a multiple"),
    ],
)
def test_what_the_trainer_or_the_cloud_would_refuse_is_refused(
    topology, overrides, slices, message
):
    with pytest.raises(TlmError, match=message):
        laid_out(topology, overrides, slices=slices)
