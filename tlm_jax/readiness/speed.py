"""Times the joint stage's step on random tokens: `cpu.py` on a CPU, and else `gpu.py`'s model."""

import time
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import loading
from tlm_jax.config.schema import Settings
from tlm_jax.model import flops
from tlm_jax.model.network import Network
from tlm_jax.model.spec import Spec
from tlm_jax.records.packing import Layout
from tlm_jax.runtime import devices, hardware, hosts
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training.masking import Masking
from tlm_jax.training.objective import Objective
from tlm_jax.training.step import Stepper

_ROWS_AN_ACCELERATOR = 32
_SECONDS = 5
_SPECIAL = (0, 2, 3, 4)  # [PAD], [CLS], [SEP] and [MASK], in a trained vocabulary


def settings_for(platform: str, device_count: int) -> Settings:
    if platform == "cpu":
        return loading.load_request("cpu").settings
    keys = {"joint.batch_size": _ROWS_AN_ACCELERATOR * device_count, "joint.accumulation": 1}
    return loading.load_request(platform, keys).settings


def _random_batch(settings: Settings, mesh: Mesh) -> Any:
    size = meshes.padded_size(settings.joint, mesh)
    length = settings.rows.external_length
    own = len(meshes.own_rows(mesh, size))
    tokens = np.random.default_rng(0).integers(5, settings.vocabulary.size, (own, 1, length))
    layout = Layout(length, True, pad=0, sep=3)
    batch = layout.blank(own)._replace(rows=layout.rows(tokens.tolist()))
    return meshes.put_rows((batch, np.zeros(own, bool)), mesh, size)


def measure(settings: Settings, mesh: Mesh) -> dict[str, Any]:
    joint = settings.joint
    length = settings.rows.external_length
    spec = Spec.of(settings, settings.vocabulary.size)
    rows = meshes.rows_a_pass(settings, mesh)[:1]
    execution, _ = devices.choose_execution(settings.device, spec, mesh, [length], rows)
    stepper = Stepper(Network(spec, (), True, execution), joint, mesh)
    objective = Objective(None, Masking(joint.mask_rate, spec.vocabulary_size, 4, _SPECIAL))
    batch, stop = _random_batch(settings, mesh)
    key = np.zeros(2, np.uint32)
    state = stepper.start(key, {})

    def seconds_a_step(steps: int) -> float:
        nonlocal state
        start = time.perf_counter()
        for number in range(steps):
            state, _ = stepper.step(objective, state, batch, stop, key, np.int32(number))
        jax.block_until_ready(state)
        return (time.perf_counter() - start) / steps

    seconds_a_step(1)  # compiles
    estimate = hosts.gather(seconds_a_step(2))[0]  # all hosts must take the same number of steps
    rows_a_second = joint.batch_size / seconds_a_step(max(2, round(_SECONDS / estimate)))
    work = flops.model_flops_a_row(spec, execution, length, joint.mask_rate, mlm_only=True)
    peak = hardware.peak_flops(mesh, execution.dtype)
    share = rows_a_second * work / peak
    return {
        "detail": (
            f"{rows_a_second * length:,.0f} tokens a second, {share:.0%} of a peak of "
            f"{peak / 1e12:,.3g} TFLOP/s ({spec.layers} layers of {spec.width}, batch "
            f"{joint.batch_size} × {length}, {execution.dtype}, {execution.kernel} attention)"
        ),
        "tokens_per_second": round(rows_a_second * length),
        "share_of_peak": round(share, 4),
    }
