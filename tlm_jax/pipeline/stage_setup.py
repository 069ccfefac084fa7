"""The `Setup` that stages are built from: read from RECORDS to train, or assumed to plan."""

from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.kinds.classification import Classification
from tlm_jax.model.spec import Execution, Spec
from tlm_jax.pipeline import resolving, starting
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.runtime import devices
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training.stages import Setup, TokenIds
from tlm_jax.training.trained import Trained

_MANY_CUT = 0.25
_POWER_FOR_RARE_LABELS = 0.5


def execution_for(settings: Settings, spec: Spec, mesh: Mesh) -> tuple[Execution, str]:
    """How to compute on the mesh, and why with that attention kernel."""
    meshes.check_fits(spec, mesh)
    lengths = list(settings.lengths.values())
    rows = meshes.rows_a_pass(settings.stages.values(), mesh)
    return devices.choose_execution(settings.device, spec, mesh, lengths, rows)


def assumed(spec: Spec, execution: Execution, classes: int) -> Setup:
    """For one task of so many classes, with no data."""
    scheme = Classification(tuple(map(str, range(classes))))
    return Setup(spec, execution, TokenIds(spec.vocabulary_size), (scheme,), ((),))


def _has_heads_for(start: Trained | None, tasks: Sequence[TaskRecords]) -> bool:
    found = [(scheme.kind, scheme.labels) for scheme in start.schemes] if start else []
    return found == [(task.scheme.kind, task.scheme.labels) for task in tasks]


def _keeps_heads(settings: Settings, start: Trained | None, tasks: Sequence[TaskRecords]) -> bool:
    """With no steps of its own, fine-tuning must score the head that it is given."""
    if not settings.finetune.steps:
        return True
    same_task = start is not None and start.origin.fingerprint == tasks[0].fingerprint
    trained = settings.joint.steps > 0 or (same_task and _has_heads_for(start, tasks))
    return settings.finetune.keep_head and trained and not settings.joint.external_only


def _check_inputs(settings: Settings, records: Records, start: Trained | None) -> None:
    if settings.uses_external and not records.counts["external"]["records"]:
        raise TlmError(
            f"The records {records.path} hold no selected text. Write them with a selection, "
            "or set selection.method=none to train on the task alone."
        )
    if settings.uses_vectors and settings.vectors.size != records.vector_size:
        raise TlmError(
            f"vectors.size is {settings.vectors.size}, but the records {records.path} have "
            f"{records.vector_size or 'none'}. Write them again with this config, or set "
            f"vectors.size={records.vector_size}."
        )
    if records.vector_size and not (settings.vectors.size or start):
        log.warning(f"The records' word vectors go unused. Set vectors.size={records.vector_size}.")
    if not settings.trains and not _has_heads_for(start, records.tasks):
        raise TlmError(
            "With no steps at all, init_from must have a head with this task's labels. "
            "Set finetune.steps to train one."
        )
    cycle = 1 + (settings.joint.rho1 or 0) if settings.uses_external else 1
    if not settings.finetune.steps and 0 < settings.joint.steps < cycle * len(records.tasks):
        log.warning("finetune.steps=0 scores a head that so few joint.steps never train.")


def _class_weights(task: TaskRecords, options: TaskOptions, metric: str) -> tuple[float, ...]:
    """Macro-F1 counts a rare label as much as any, and unweighed a short run would miss it."""
    if options.class_weights:
        power = options.class_weight_power
    elif options.balance_labels and task.scheme.takes_lists and metric == "macro_f1":
        power = _POWER_FOR_RARE_LABELS
    else:
        return ()
    weights = task.scheme.class_weights(task.counts, len(task.splits["train"].lengths))
    return tuple(weight**power for weight in weights)


def for_records(
    settings: Settings, records: Records, start: Trained | None, mesh: Mesh
) -> tuple[Setup, str]:
    """The setup, and why it has that attention kernel."""
    tokens = records.vocabulary
    tasks = records.tasks
    spec = resolving.spec_for(settings, tokens.size, start)
    _check_inputs(settings, records, start)
    execution, why_kernel = execution_for(settings, spec, mesh)
    adds_classes = starting.adds_classes(settings, start, tasks)
    setup = Setup(
        spec=spec,
        execution=execution,
        tokens=TokenIds(tokens.size, tokens.pad or 0, tokens.sep, tokens.mask, tokens.special),
        schemes=tuple(task.scheme for task in tasks),
        class_weights=tuple(
            _class_weights(task, settings.task, metric)
            for task, metric in zip(tasks, resolving.metrics_of(settings.task, tasks), strict=True)
        ),
        keeps_heads=adds_classes or _keeps_heads(settings, start, tasks),
        adds_classes=adds_classes,
    )
    return setup, why_kernel


def announce(
    settings: Settings, setup: Setup, why_kernel: str, tasks: Sequence[TaskRecords]
) -> None:
    spec = setup.spec
    execution = setup.execution
    assert execution.mesh is not None
    log.info(
        f"Training {spec.arch} ({spec.layers} layers of width {spec.width}) on "
        f"{execution.mesh.size} × {execution.mesh.devices.flat[0].device_kind}, mesh "
        f"{meshes.describe(execution.mesh.shape)}, in {execution.dtype}. "
        f"Attention: {execution.kernel}, as {why_kernel}."
    )
    if setup.adds_classes:
        log.info(
            "The task adds classes to those of init_from, whose head is kept. For a new head, set "
            "finetune.keep_classes=false."
        )
    length = settings.rows.task_length
    for task in tasks:
        share = np.mean(task.splits["train"].lengths > length)
        in_windows = settings.rows.windows and not task.scheme.paired
        tell = log.warning if share > _MANY_CUT and not in_windows else log.info
        fate = "read in windows of" if in_windows else "cut short at"
        tell(f"{task.name}: {share:.1%} of the texts are {fate} rows.task_length={length}.")
    if settings.uses_external:
        log.info("ρ1 is %d, and ρ2 is %g.", settings.joint.rho1, settings.joint.rho2)
