"""Times the joint stage's step on random tokens: `cpu.py` on a CPU, and else `gpu.py`'s model."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import loading
from tlm_jax.config.schema import Settings
from tlm_jax.jobs import setting_up
from tlm_jax.network.runtime import hardware, hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training import stages
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import Stepper
from tlm_jax.records.packing import Layout
from tlm_jax.study import planning

_ROWS_AN_ACCELERATOR = 32
_SECONDS = 5
_FIRST_ORDINARY_TOKEN = 5


def settings_for(platform: str, device_count: int) -> Settings:
    if platform == "cpu":
        return loading.load_settings("cpu")
    keys = {"joint.batch_size": _ROWS_AN_ACCELERATOR * device_count, "joint.accumulation": 1}
    return loading.load_settings(platform, keys)


def _random_batch(stage: Stage, layout: Layout, mesh: Mesh) -> Any:
    size = meshes.padded_size(stage.options, mesh)
    own = len(meshes.own_rows(mesh, size))
    tokens = np.random.default_rng(0).integers(
        _FIRST_ORDINARY_TOKEN, stage.network.spec.vocabulary_size, (own, 1, layout.length)
    )
    batch = layout.without_examples(layout.rows(tokens.tolist()))
    return meshes.put_rows((batch, np.zeros(own, bool)), mesh, size)


def _timer(stage: Stage, mesh: Mesh) -> Callable[[int], float]:
    """Takes so many steps on the selected text's objective, and gives the seconds of one."""
    source = stage.sources[None]
    stepper = Stepper(stage.network, stage.options, mesh)
    batch, stop_B = _random_batch(stage, source.layout, mesh)
    key = np.zeros(2, np.uint32)
    state = stepper.start(key, {})

    def seconds_a_step(steps: int) -> float:
        nonlocal state
        start = time.perf_counter()
        for number in range(steps):
            state, _ = stepper.step(source.objective, state, batch, stop_B, key, np.int32(number))
        jax.block_until_ready(state)
        return (time.perf_counter() - start) / steps

    return seconds_a_step


def measure(settings: Settings, mesh: Mesh) -> dict[str, Any]:
    settings, spec = planning.resolve(settings)
    execution, _ = setting_up.execution_for(settings, spec, mesh)
    stage = stages.of(settings, setting_up.assumed(spec, execution, classes=2))[0]
    seconds_a_step = _timer(stage, mesh)
    seconds_a_step(1)  # compiles
    estimate = hosts.gather(seconds_a_step(2))[0]  # all hosts must take the same number of steps
    rows = stage.options.batch_size
    rows_a_second = rows / seconds_a_step(max(2, round(_SECONDS / estimate)))
    source = stage.sources[None]
    length = source.layout.length
    peak = hardware.peak_flops(mesh, execution.dtype)
    share = rows_a_second * source.objective.flops_a_row(stage.network, length) / peak
    return {
        "detail": (
            f"{rows_a_second * length:,.0f} tokens a second, {share:.0%} of a peak of "
            f"{peak / 1e9:,.0f} GFLOP/s ({spec.layers} layers of {spec.width}, batch "
            f"{rows} × {length}, {execution.dtype}, {execution.kernel} attention)"
        ),
        "tokens_per_second": round(rows_a_second * length),
        "share_of_peak": round(share, 4),
    }
