"""What a config will cost, before any hardware is rented. It needs no data."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh

from tlm_jax.config.schema import MeshOptions, Settings
from tlm_jax.errors import TlmError
from tlm_jax.jobs import setting_up, starting
from tlm_jax.model import loading
from tlm_jax.network import flops
from tlm_jax.network.runtime import devices, topologies
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.runtime.hardware import GPUS, TPUS
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training import checkpoints, stages
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import Stepper
from tlm_jax.records import vocabulary
from tlm_jax.store import storage
from tlm_jax.study import compiling

Facts = dict[str, Any]

_ASSUMED_TASK_ROWS = 2000  # where ρ1 is left to the size of the task
_RECORD_BYTES_A_TOKEN = 2.5  # a varint for each id, and the framing and index of each passage


def _vocabulary_size(settings: Settings) -> int:
    """That of a local vocabulary is read. A remote one is taken at the config's word."""
    name = settings.vocabulary.name
    is_local = name and not storage.is_remote(name) and storage.exists(storage.resolve(name))
    found = vocabulary.find(name) if is_local else None
    return found.size if found else settings.vocabulary.size


def resolve(settings: Settings) -> tuple[Settings, Spec]:
    """Resolves the settings as the job would, for a task of a usual size."""
    start = None
    if settings.init_from:
        start = loading.open_model(settings.init_from, encoder=True)
    settings = setting_up.with_rho1(starting.with_tuning(settings, start), _ASSUMED_TASK_ROWS)
    size = start.network.spec.vocabulary_size if start else _vocabulary_size(settings)
    return settings, starting.spec_for(settings, size, start)


def _checkpoint_bytes(stage: Stage) -> int:
    if stage.shared and not stage.options.steps:
        return 0
    mesh = meshes.data_parallel(jax.devices("cpu")[:1])
    leaves = jax.tree.leaves(Stepper(stage.network, stage.options, mesh).shapes)
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)


def _disk(planned: Sequence[Stage], tasks: int, keep: int) -> dict[str, int]:
    sizes = [_checkpoint_bytes(stage) for stage in planned]
    keep = max(keep, checkpoints.FEWEST_KEPT)
    kept = [keep if stage.shared else tasks * (keep + 1) for stage in planned]  # with each best
    being_written = sizes[-1]
    external_tokens = sum(stage.tokens(None) for stage in planned if None in stage.sources)
    return {
        "one_checkpoint": max(sizes),
        "checkpoints": sum(n * size for n, size in zip(kept, sizes, strict=True)) + being_written,
        "records_read": int(external_tokens * _RECORD_BYTES_A_TOKEN),
    }


def _compile(
    settings: Settings, spec: Spec, labels: int, slices: topologies.TpuSlices, layout: Mesh
) -> Facts:
    # The axes keep their sizes, because libtpu is told of hosts of four chips and some have eight.
    axes = MeshOptions(**layout.shape)
    mesh = meshes.build(axes, settings.model, compiling.libtpu_devices(slices))
    execution, why = setting_up.execution_for(settings, spec, mesh)
    planned = stages.of(settings, setting_up.assumed(spec, execution, labels))
    step = compiling.largest_step(planned, mesh)
    return {
        "chips": mesh.size,
        "mesh": dict(mesh.shape),
        "step": f"{step.description}; {execution.kernel} attention, as {why}",
        "memory_gib": slices.chip.memory_gib,
        **compiling.memory(step, slices.chip),
    }


def _empty_rows(stage: Stage, mesh: Mesh) -> int:
    options = stage.options
    return meshes.padded_size(options, mesh) - options.batch_size if options.steps else 0


def plan(
    settings: Settings,
    topology: str | None,
    utilisation: float,
    labels: int,
    *,
    slices: int = 1,
    compile_step: bool = True,
    price: float | None = None,
) -> Facts:
    if price is not None and not (topology and 0 <= price < math.inf):
        raise TlmError(
            "--price must be 0 or more, and needs --topology for the chips that it is of."
        )
    if slices != 1 and not topology:
        raise TlmError("--slices needs --topology, for the shape of each slice.")
    if settings.minutes:
        raise TlmError("A job with minutes is sized on its own machine. Plan one with steps.")
    if not 0 < utilisation <= 1 or labels < 1:
        raise TlmError("--utilisation must be above 0 and at most 1, and --labels at least 1.")
    jax.config.update("jax_platforms", "cpu")  # planning takes no accelerator, even if one is here
    devices.keep_libtpu_offline()
    settings, spec = resolve(settings)
    planned = stages.of(settings, setting_up.assumed(spec, Execution(), labels))
    tasks = max(1, len(settings.task.path))
    facts: Facts = {
        "parameters": planned[0].network.parameters,
        "vocabulary_size": spec.vocabulary_size,
        "tokens": 0,
        "pretraining_flops": flops.PRETRAINING_FLOPS,
        "disk_bytes": _disk(planned, tasks, settings.checkpoint.keep),
        "utilisation": utilisation,
        "mesh": None,
        "empty_rows": None,
        "compiled": None,
    }
    peaks = {f"8 × {name}": 8 * chip.peak_flops for name, chip in (TPUS | GPUS).items()}
    if topology:
        machine = topologies.parse(topology, slices)
        mesh = meshes.build(settings.mesh, settings.model, machine.stand_ins())
        meshes.check_fits(spec, mesh)
        facts["mesh"] = dict(mesh.shape)
        facts["empty_rows"] = {stage.name: _empty_rows(stage, mesh) for stage in planned}
        # XLA compiles for a GPU only on one.
        if compile_step and isinstance(machine, topologies.TpuSlices):
            facts["compiled"] = _compile(settings, spec, labels, machine, mesh)
        name = topology if slices == 1 else f"{slices} × {topology}"
        peaks = {name: mesh.size * machine.chip.peak_flops}
    busy_flops = 0.0
    for stage in planned:
        tokens = sum(map(stage.tokens, stage.sources)) * (1 if stage.shared else tasks)
        facts["tokens"] += tokens
        facts[f"{stage.name}_tokens"] = tokens
        facts[f"{stage.name}_flops"] = stage.flops(tokens)
        empty_rows = facts["empty_rows"][stage.name] if topology else 0
        busy_flops += stage.flops(tokens) * (1 + empty_rows / stage.options.batch_size)
    facts["hours"] = {
        name: busy_flops / (peak * utilisation * 3600) for name, peak in peaks.items()
    }
    facts["cost"] = None if price is None else price * mesh.size * facts["hours"][name]
    return facts
