"""What a config will cost, before any hardware is rented. It needs no data."""

import contextlib
import dataclasses
import functools
import importlib.util
import math
from collections.abc import Mapping, Sequence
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
from tlm_jax.network.runtime.topologies import Topology
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training import checkpoints, memory, stages
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import Stepper
from tlm_jax.records import vocabulary
from tlm_jax.store import storage
from tlm_jax.store.progress import log
from tlm_jax.study import compiling

Facts = dict[str, Any]

_ASSUMED_TASK_ROWS = 2000  # where ρ1 is left to the size of the task
USABLE_MEMORY = 0.8  # of a chip's, since an estimate may be a quarter too low
_ONE_CHIP = {"tpu": "v5e:1x1", "gpu": "a100:1x1", "accelerator": "a100:1x1"}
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


def _memory_bytes(settings: Settings, spec: Spec, labels: int, mesh: Mesh) -> int:
    """Returns an estimate of the most that a step takes on one of the mesh's devices."""
    lengths = list(settings.lengths.values())
    execution, _ = devices.choose_execution(settings.device, spec, mesh, lengths, rows=())
    planned = stages.of(settings, setting_up.assumed(spec, execution, labels))
    return max((memory.estimate(s, mesh) for s in planned if s.options.steps), default=0)


def _one_device(platform: str) -> Mesh:
    if platform in _ONE_CHIP:
        return meshes.data_parallel(topologies.parse(_ONE_CHIP[platform]).stand_ins())
    return meshes.data_parallel(jax.devices("cpu")[:1])


@dataclasses.dataclass(frozen=True)
class _Job:
    """A resolved config, and the assumptions that its time and its cost rest on."""

    settings: Settings
    spec: Spec
    labels: int
    utilisation: float
    price: float | None

    @functools.cached_property
    def stages(self) -> list[Stage]:
        return stages.of(self.settings, setting_up.assumed(self.spec, Execution(), self.labels))

    @property
    def tasks(self) -> int:
        return max(1, len(self.settings.task.path))

    def tokens(self, stage: Stage) -> int:
        return sum(map(stage.tokens, stage.sources)) * (1 if stage.shared else self.tasks)

    def hours(self, peak_flops: float, empty_rows: Mapping[str, int]) -> float:
        busy_flops = sum(
            stage.flops(self.tokens(stage))
            * (1 + empty_rows.get(stage.name, 0) / stage.options.batch_size)
            for stage in self.stages
        )
        return busy_flops / (peak_flops * self.utilisation * 3600)

    def mesh_on(self, machine: Topology) -> Mesh:
        mesh = meshes.build(self.settings.mesh, self.settings.model, machine.stand_ins())
        meshes.check_fits(self.spec, mesh)
        return mesh

    def on(self, machine: Topology) -> Facts:
        mesh = self.mesh_on(machine)
        empty_rows = {stage.name: _empty_rows(stage, mesh) for stage in self.stages}
        hours = self.hours(machine.chips * machine.chip.peak_flops, empty_rows)
        return {
            "mesh": dict(mesh.shape),
            "empty_rows": empty_rows,
            "estimated_memory_bytes": _memory_bytes(self.settings, self.spec, self.labels, mesh),
            "chip_memory_bytes": machine.chip.memory_gib << 30,
            "hours": {machine.title: hours},
            "cost": None if self.price is None else self.price * machine.chips * hours,
        }

    def smallest_below(self, machine: Topology) -> Facts | None:
        """Returns the facts of the smallest machine of the same chip on which a step fits well."""
        for smaller in machine.smaller():
            with contextlib.suppress(TlmError):  # the config's mesh needs more chips
                facts = self.on(smaller)
                if facts["estimated_memory_bytes"] <= USABLE_MEMORY * facts["chip_memory_bytes"]:
                    return {"topology": smaller.title, **facts}
        return None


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
    job = _Job(settings, spec, labels, utilisation, price)
    facts: Facts = {
        "parameters": job.stages[0].network.parameters,
        "vocabulary_size": spec.vocabulary_size,
        "tokens": sum(map(job.tokens, job.stages)),
        "pretraining_flops": flops.PRETRAINING_FLOPS,
        "disk_bytes": _disk(job.stages, job.tasks, settings.checkpoint.keep),
        "utilisation": utilisation,
        **dict.fromkeys(("mesh", "empty_rows", "compiled", "cost", "chip_memory_bytes", "smaller")),
    }
    for stage in job.stages:
        facts[f"{stage.name}_tokens"] = job.tokens(stage)
        facts[f"{stage.name}_flops"] = stage.flops(job.tokens(stage))
    if not topology:
        chips = (TPUS | GPUS).items()
        one = _one_device(settings.device.platform)
        return facts | {
            "hours": {f"8 × {name}": job.hours(8 * chip.peak_flops, {}) for name, chip in chips},
            "estimated_memory_bytes": _memory_bytes(settings, spec, labels, one),
        }
    machine = topologies.parse(topology, slices)
    facts |= job.on(machine) | {"smaller": job.smallest_below(machine)}
    # XLA compiles for a GPU only on one.
    if compile_step and isinstance(machine, topologies.TpuSlices):
        if importlib.util.find_spec("libtpu"):
            facts["compiled"] = _compile(settings, spec, labels, machine, job.mesh_on(machine))
        else:
            log.info("The memory is only estimated. To compile the step, install the tpu extra.")
    return facts
