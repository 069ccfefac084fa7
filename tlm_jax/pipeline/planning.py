"""What a config will cost, before any hardware is rented. It needs no data."""

import dataclasses
import math
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import schema
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError, import_extra
from tlm_jax.inference import model_loading
from tlm_jax.io import storage
from tlm_jax.model import flops
from tlm_jax.model.network import Network
from tlm_jax.model.spec import Spec
from tlm_jax.pipeline import resolving, sizing
from tlm_jax.records import vocabulary
from tlm_jax.records.packing import Layout
from tlm_jax.runtime import devices, topologies
from tlm_jax.runtime import mesh as meshes
from tlm_jax.runtime.hardware import GPUS, TPUS, Chip
from tlm_jax.tasks.labels import Scheme
from tlm_jax.training.masking import Masking
from tlm_jax.training.objective import Objective
from tlm_jax.training.step import Stepper

DEFAULT_UTILISATION = 0.4
_GIB = 1 << 30
_ASSUMED_TASK_ROWS = 2000  # where ρ1 is left to the size of the task
_RECORD_BYTES_A_TOKEN = 2.5  # a varint for each id, and the framing and index of each passage


def network_for(settings: Settings, start: Spec | None, labels: int) -> Network:
    size, name = settings.vocabulary.size, settings.vocabulary.name
    if name and not storage.is_remote(name) and storage.exists(storage.resolve(name)):
        size = found.size if (found := vocabulary.find(name)) else size
    spec = resolving.spec_for(settings, start.vocabulary_size if start else size, start)
    return Network(spec, (labels,), mlm=True)


def joint_tokens(settings: Settings) -> tuple[int, int]:
    """Those of the joint stage's batches of S, and of T."""
    joint, rows = settings.joint, settings.rows
    task_steps = resolving.joint_mix(settings, 1).task_steps(joint.steps)
    return (
        (joint.steps - task_steps) * joint.batch_size * rows.external_length,
        task_steps * joint.batch_size * rows.task_length,
    )


def _size(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _disk(settings: Settings, network: Network, external_tokens: int, tasks: int) -> dict[str, int]:
    mesh, keep = meshes.data_parallel(jax.devices("cpu")[:1]), settings.checkpoint.keep
    joint = _size(Stepper(network, settings.joint, mesh).shapes) * bool(settings.joint.steps)
    tuned = _size(Stepper(dataclasses.replace(network, mlm=False), settings.finetune, mesh).shapes)
    return {
        "one_checkpoint": max(joint, tuned),
        "checkpoints": keep * joint
        + (tasks * (keep + 1) + 1) * tuned,  # each best, and one being written
        "records_read": int(external_tokens * _RECORD_BYTES_A_TOKEN),
    }


def largest_step(
    settings: Settings, network: Network, mesh: Mesh
) -> tuple[Stepper, tuple[Any, ...], str]:
    """The step with the most tokens in a pass: its stepper, its arguments, and a description."""
    rows, joint, (labels,) = settings.rows, settings.joint, network.outputs
    meshes.check_fits(network.spec, mesh)
    execution, why = devices.choose_execution(
        settings.device,
        network.spec,
        mesh,
        resolving.lengths(settings),
        meshes.rows_a_pass(settings, mesh),
    )
    masking = Masking(joint.mask_rate, network.spec.vocabulary_size, 4, (0, 2, 3, 4))
    steps = [  # of those that tie, the first needs the most
        (
            "joint",
            joint,
            rows.task_length,
            Objective(0, masking, joint.rho2),
            not joint.external_only,
        ),
        ("joint", joint, rows.external_length, Objective(None, masking), settings.uses_external),
        (
            "finetune",
            settings.finetune,
            rows.task_length,
            Objective(0, None, adversarial=settings.finetune.adversarial),
            True,
        ),
    ]
    name, stage, length, objective, _ = max(
        steps, key=lambda s: bool(s[4] and s[1].steps) * s[1].batch_size // s[1].accumulation * s[2]
    )
    scheme = None if objective.task is None else Scheme("classification", ("",) * labels)
    size = meshes.padded_size(stage, mesh)
    blank = Layout(length, rows.packed, 0, 3, scheme).blank(size), np.zeros(size, bool)
    batch, stop = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=meshes.by_rows(mesh)), blank
    )
    stepper = Stepper(
        dataclasses.replace(network, mlm=name == "joint", execution=execution), stage, mesh
    )
    arguments = objective, stepper.shapes, batch, stop, np.zeros(2, np.uint32), np.int32(0)
    return (
        stepper,
        arguments,
        f"{name}, {stage.batch_size} × {length}; {execution.kernel} attention, as {why}",
    )


def libtpu_devices(slices: topologies.TpuSlices) -> list[Any]:
    """Devices that the real compiler can build a program for, and that cannot run it."""
    import_extra("libtpu", "tpu", "--topology without --no_compile")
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


def _compile(settings: Settings, network: Network, chip: Chip, mesh: Mesh) -> dict[str, Any]:
    stepper, arguments, step = largest_step(settings, network, mesh)
    facts = {
        "chips": mesh.size,
        "mesh": dict(mesh.shape),
        "step": step,
        "memory_gib": chip.memory_gib,
    }
    try:
        memory: Any = stepper.step.lower(*arguments).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        used = re.search(r"Used ([\d.]+)G of", str(error))
        return facts | {"peak_memory_gib": float(used[1]) if used else None, "fits": False}
    peak = memory.peak_memory_in_bytes
    return facts | {
        "peak_memory_gib": round(peak / _GIB, 2),
        "fits": peak <= chip.memory_gib * _GIB,
    }


def _lay_out(
    settings: Settings, network: Network, topology: topologies.Topology, compile_step: bool
) -> tuple[Mesh, dict[str, Any] | None]:
    """The trainer's mesh, and what the compiler says. XLA compiles for a GPU only on one."""
    mesh = meshes.build(settings, topology.stand_ins())
    meshes.check_fits(network.spec, mesh)
    if not compile_step or not isinstance(topology, topologies.TpuSlices):
        return mesh, None
    # The axes keep their sizes, because libtpu is told of hosts of four chips and some have eight.
    sized = dataclasses.replace(settings, mesh=schema.MeshOptions(**mesh.shape))
    real = meshes.build(sized, libtpu_devices(topology))
    return mesh, _compile(settings, network, topology.chip, real)


def _empty_rows(settings: Settings, mesh: Mesh) -> dict[str, int]:
    stages = {"joint": settings.joint, "finetune": settings.finetune}
    return {
        name: meshes.padded_size(stage, mesh) - stage.batch_size if stage.steps else 0
        for name, stage in stages.items()
    }


def plan(
    settings: Settings,
    topology: str | None,
    utilisation: float,
    labels: int,
    *,
    slices: int = 1,
    compile_step: bool = True,
) -> dict[str, Any]:
    if slices != 1 and not topology:
        raise TlmError("--slices needs --topology, for the shape of each slice.")
    if not 0 < utilisation <= 1 or labels < 1:
        raise TlmError("--utilisation must be above 0 and at most 1, and --labels at least 1.")
    jax.config.update("jax_platforms", "cpu")  # planning takes no accelerator, even if one is here
    devices.keep_libtpu_offline()
    start = model_loading.open_model(settings.init_from, "joint") if settings.init_from else None
    settings = sizing.with_rho1(resolving.with_tuning(settings, start), _ASSUMED_TASK_ROWS)
    network, rows = network_for(settings, start.spec if start else None, labels), settings.rows
    external_tokens, task_tokens = joint_tokens(settings)
    joint_total = external_tokens + task_tokens
    finetune, tasks = settings.finetune, max(1, len(settings.task.path))  # each is fine-tuned
    finetune_tokens = tasks * finetune.steps * finetune.batch_size * rows.task_length
    joint_flops = flops.training_flops(network.parameters, joint_total, settings.joint)
    finetune_flops = flops.training_flops(
        dataclasses.replace(network, mlm=False).parameters, finetune_tokens, finetune
    )
    machines = {f"8 × {name}": 8 * chip.peak_flops for name, chip in (TPUS | GPUS).items()}
    busy_flops = float(joint_flops + finetune_flops)
    axes = empty_rows = compiled = None
    if topology:
        machine = topologies.parse(topology, slices)
        mesh, compiled = _lay_out(settings, network, machine, compile_step)
        axes = dict(mesh.shape)
        empty_rows = _empty_rows(settings, mesh)
        busy_flops += joint_flops * empty_rows["joint"] / settings.joint.batch_size
        busy_flops += finetune_flops * empty_rows["finetune"] / finetune.batch_size
        name = topology if slices == 1 else f"{slices} × {topology}"
        machines = {name: mesh.size * machine.chip.peak_flops}
    return {
        "parameters": network.parameters,
        "vocabulary_size": network.spec.vocabulary_size,
        "tokens": joint_total + finetune_tokens,
        "joint_tokens": joint_total,
        "joint_flops": joint_flops,
        "finetune_flops": finetune_flops,
        "pretraining_flops": flops.PRETRAINING_FLOPS,
        "disk_bytes": _disk(settings, network, external_tokens, tasks),
        "utilisation": utilisation,
        "hours": {k: busy_flops / (peak * utilisation * 3600) for k, peak in machines.items()},
        "mesh": axes,
        "empty_rows": empty_rows,
        "compiled": compiled,
    }


def as_text(facts: dict[str, Any]) -> str:
    disk = {name: f"{size / 1e9:.3g} GB" for name, size in facts["disk_bytes"].items()}
    rows = [
        (
            "parameters",
            f"{facts['parameters']:,}, with a vocabulary of {facts['vocabulary_size']:,}",
        ),
        ("tokens", f"{facts['tokens']:,}, of which {facts['joint_tokens']:,} in the joint stage"),
        ("joint_flops", f"{facts['joint_flops']:.3g} (6 × parameters × tokens)"),
        *(
            ("", f"{facts['joint_flops'] / total:.3g} of {name}'s {total:.3g}")
            for name, total in facts["pretraining_flops"].items()
        ),
        ("finetune_flops", f"{facts['finetune_flops']:.3g}"),
        ("disk", f"up to {disk['checkpoints']} of checkpoints ({disk['one_checkpoint']} each)"),
        (
            "",
            f"the run can read about {disk['records_read']} of records, if there are so many",
        ),
        ("hours", f"an estimate, at an assumed {facts['utilisation']:.0%} of peak bfloat16 speed"),
        *(("", f"{hours:.3g} on {name}") for name, hours in facts["hours"].items()),
    ]
    if facts["mesh"]:
        rows.append(("mesh", " × ".join(f"{axis} {size}" for axis, size in facts["mesh"].items())))
        for stage, count in facts["empty_rows"].items():
            if count:
                rows.append(("", f"each {stage} batch gets {count} empty rows, to fill the chips"))
        if not facts["compiled"]:
            rows.append(("memory", "not known, because no step was compiled"))
    if compiled := facts["compiled"]:
        peak = compiled["peak_memory_gib"] or f"over {compiled['memory_gib']}"
        verdict = (
            "fits"
            if compiled["fits"]
            else "does not fit. Set device.remat, mesh.fsdp or joint.accumulation"
        )
        rows += [
            ("compiled", f"for {compiled['chips']} chips: {compiled['step']}"),
            ("memory", f"{peak} GiB of each chip's {compiled['memory_gib']}: it {verdict}"),
        ]
    return "\n".join(f"{name:<16}{value}" for name, value in rows)
