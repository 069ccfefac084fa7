"""What JAX would hand to cuDNN. The program is lowered for CUDA, and neither compiled nor run."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from tests import models, support
from tests.support import mesh_for
from tlm_jax.network import attention
from tlm_jax.network.runtime import devices, mesh
from tlm_jax.network.spec import Execution


@pytest.fixture
def grid():
    options = support.settings("base", {"mesh.fsdp": 2, "mesh.tensor": 2})
    return mesh_for(options, jax.devices())


def test_each_device_gets_its_own_rows_and_heads_and_makes_no_gradient_for_the_mask(
    monkeypatch, grid
):
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91_900)
    execution = Execution("bfloat16", "cudnn", mesh=grid)
    x = jax.ShapeDtypeStruct((12, 256, 10, 64), jnp.bfloat16, sharding=mesh.by_rows(grid))
    segments = jax.ShapeDtypeStruct((12, 256), jnp.int32, sharding=mesh.by_rows(grid))

    def total(q, k, v, segments):
        return attention.attend(q, k, v, segments, execution).sum()

    traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(x, x, x, segments)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    (backward,) = re.findall(r"__cudnn\$fmha\w+Backward.*", program)
    operands, results = backward.rsplit("->", 1)
    assert "<3x256x5x64xbf16>" in operands and "<3x1x256x256xbf16>" in operands
    assert re.findall(r"<(\w+)xbf16>", results) == ["3x5x256x64"] * 3


def test_the_trial_has_the_shapes_of_the_run(monkeypatch, grid):
    tried = []

    def cudnn(q, k, v, visible):
        tried.append(q.shape)
        if len(q) > 8:
            raise NotImplementedError("No execution plans support the graph.")
        return q + k + v

    monkeypatch.setattr(attention.cudnn, "attend", cudnn)
    options = support.settings("gpu", {"joint.accumulation": 2, "finetune.batch_size": 30})
    spec = models.network("modern", width=768, heads=12).spec
    obstacle = devices._obstacle(
        "cudnn", spec, "bfloat16", grid, [256, 256], mesh.rows_a_pass(options.stages.values(), grid)
    )
    assert tried == [(8, 256, 6, 64), (64, 256, 6, 64)]
    assert obstacle == "cuDNN refuses it (No execution plans support the graph.)"
