"""Compiles a run's largest step for TPUs that are not here, to see whether it fits their memory."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.runtime.hardware import Chip
from tlm_jax.network.runtime.topologies import TpuSlices
from tlm_jax.network.training.stages import Source, Stage
from tlm_jax.network.training.step import Stepper

_GIB = 1 << 30


class AbstractStep(NamedTuple):
    """`arguments` are shapes, for lowering `stepper.step`."""

    stepper: Stepper
    arguments: tuple[Any, ...]
    description: str


def _tokens_a_pass(candidate: tuple[Stage, Source]) -> int:
    stage, source = candidate
    if not stage.options.steps:
        return 0
    return stage.options.batch_size // stage.options.accumulation * source.layout.length


def largest_step(stages: Sequence[Stage], mesh: Mesh) -> AbstractStep:
    """The one with the most tokens in a pass. Of those that tie, the first needs the most."""
    candidates = [(stage, source) for stage in stages for source in stage.sources.values()]
    stage, source = max(candidates, key=_tokens_a_pass)
    size = meshes.padded_size(stage.options, mesh)
    batch, stop_B = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=meshes.by_rows(mesh)),
        (source.layout.blank(size), np.zeros(size, bool)),
    )
    stepper = Stepper(stage.network, stage.options, mesh)
    key = np.zeros(2, np.uint32)
    return AbstractStep(
        stepper,
        (source.objective, stepper.shapes, batch, stop_B, key, np.int32(0)),
        f"{stage.name}, {stage.options.batch_size} × {source.layout.length}",
    )


def libtpu_devices(slices: TpuSlices) -> list[Any]:
    """Devices that the real compiler can build a program for, and that cannot run it."""
    from jax.experimental.topologies import get_topology_desc

    try:
        description = get_topology_desc(
            platform="tpu",
            topology_name=slices.name,
            chip_config_name="megacore" if slices.generation in ("v4", "v5p") else "default",
            chips_per_host_bounds=(min(2, slices.shape[0]), min(2, slices.shape[1]), 1),
            num_slices=slices.slices,
        )
    except Exception as error:
        raise TlmError(
            f"libtpu has no topology {slices.name}: {str(error).splitlines()[0]}"
        ) from error
    return description.devices


def memory(step: AbstractStep, chip: Chip) -> dict[str, Any]:
    """The compiler's peak for one chip, which it may not say of a step that does not fit."""
    try:
        analysis: Any = step.stepper.step.lower(*step.arguments).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        used = re.search(r"Used ([\d.]+)G of", str(error))
        return {"peak_memory_gib": float(used[1]) if used else None, "fits": False}
    peak = analysis.peak_memory_in_bytes
    return {"peak_memory_gib": round(peak / _GIB, 2), "fits": peak <= chip.memory_gib * _GIB}
