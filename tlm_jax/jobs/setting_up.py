"""Sets a job up once it has its data: its devices, its network, and its run or runs."""

from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.jobs import preparation, sources, starting
from tlm_jax.jobs.workdirs import Workdir
from tlm_jax.kinds.classification import Classification
from tlm_jax.model.model import Model
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing import steps as timed_steps
from tlm_jax.model.timing.budget import Budget
from tlm_jax.model.trainer import Trainer
from tlm_jax.network.runtime import devices, hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training.stages import Setup, TokenIds
from tlm_jax.read import model_files
from tlm_jax.read.tasks import reading
from tlm_jax.read.tasks.reading import Task
from tlm_jax.records import prompts
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.store import artifacts
from tlm_jax.store.progress import log

_MANY_CUT = 0.25
_POWER_FOR_RARE_LABELS = 0.5
_TASK_PASSES = 12  # the paper's small scale makes 9 over ChemProt, and 12 over SciERC
_MIN_RHO1 = 3
_MAX_RHO1 = 999


def check_devices(settings: Settings, start: Model | None, mesh: Mesh) -> None:
    """Refuses hosts that disagree, and a mesh that the network cannot be split over."""
    own = {k: v for k, v in checking.values_of(settings).items() if checking.is_binding(k)}
    first = hosts.gather(own)[0]
    if changes := next(filter(None, hosts.gather(artifacts.differences(first, own))), None):
        raise TlmError(f"The hosts were given different configs: {'; '.join(changes)}.")
    if not settings.is_shaped_by_minutes:  # or its shape is not known yet
        meshes.check_fits(starting.spec_for(settings, 0, start), mesh)


def metrics_of(options: TaskOptions, tasks: Sequence[Task | TaskRecords]) -> list[str]:
    asked = reading.metrics_for(options, len(tasks))
    return [reading.resolve_metric(m, task.scheme) for m, task in zip(asked, tasks, strict=True)]


def as_read(settings: Settings, tasks: Sequence[Task]) -> list[TaskData]:
    return list(map(TaskData.of_task, tasks, metrics_of(settings.task, tasks)))


def task_data(settings: Settings, tasks: Sequence[Task], records: Records | None) -> list[TaskData]:
    """Returns the tasks as they were read, or as the records have them if they were not."""

    def gather() -> list[TaskData]:
        if tasks or not records:
            return as_read(settings, tasks)
        pairs = zip(records.tasks, metrics_of(settings.task, records.tasks), strict=True)
        return [TaskData.of_records(records, task, metric) for task, metric in pairs]

    return hosts.on_all(gather)


def with_rho1(settings: Settings, task_rows: float) -> Settings:
    """Settles ρ1, so that the joint stage makes about a dozen passes over the tasks' rows."""
    joint = settings.joint
    if joint.rho1 is not None:
        return settings
    task_steps = _TASK_PASSES * max(1, task_rows / joint.batch_size)
    rho1 = preparation.two_digits(joint.steps / task_steps, _MIN_RHO1 + 1, _MAX_RHO1 + 1) - 1
    return checking.with_values(settings, {"joint.rho1": rho1})


def _check_vocabulary(settings: Settings, records: Records) -> None:
    if settings.vocabulary.prompt == "auto":  # the records have one or none already
        own = prompts.of(records.vocabulary)
        settings = checking.with_values(settings, {"vocabulary.prompt": own})
    try:
        wanted = sources.vocabulary(settings)
    except TlmError as error:
        if settings.init_from or not model_files.is_hub_id(settings.vocabulary.name):
            raise
        # The records carry their vocabulary, so a host with no way to the hub can still train.
        log.warning("The records' vocabulary is used, unchecked against vocabulary.name. %s", error)
        return
    if wanted and wanted.hash != records.vocabulary.hash:
        raise TlmError(
            f"The records {records.path} were made with another vocabulary than that of "
            f"{settings.init_from or settings.vocabulary.name}. Write them again with this config."
        )


def execution_for(settings: Settings, spec: Spec, mesh: Mesh) -> tuple[Execution, str]:
    """Returns how to compute on the mesh, and why with that attention kernel."""
    meshes.check_fits(spec, mesh)
    lengths = list(settings.lengths.values())
    rows = meshes.rows_a_pass(settings.stages.values(), mesh) or [1]
    return devices.choose_execution(settings.device, spec, mesh, lengths, rows)


def assumed(spec: Spec, execution: Execution, classes: int) -> Setup:
    """Returns the setup for one task of so many classes, with no data."""
    scheme = Classification(tuple(map(str, range(classes))))
    return Setup(spec, execution, TokenIds(spec.vocabulary_size), (scheme,), ((),))


def _has_heads_for(start: Model | None, tasks: Sequence[TaskRecords]) -> bool:
    found = [(scheme.kind, scheme.labels) for scheme in start.schemes] if start else []
    return found == [(task.scheme.kind, task.scheme.labels) for task in tasks]


def _keeps_heads(settings: Settings, start: Model | None, tasks: Sequence[TaskRecords]) -> bool:
    """With no steps of its own, fine-tuning must score the head that it is given."""
    if not settings.finetune.steps:
        return True
    same_task = start is not None and start.origin.fingerprint == tasks[0].fingerprint
    trained = settings.joint.steps > 0 or (same_task and _has_heads_for(start, tasks))
    return settings.finetune.keep_head and trained and not settings.joint.external_only


def _check_inputs(settings: Settings, records: Records, start: Model | None) -> None:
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


def _announce(settings: Settings, setup: Setup, why_kernel: str, records: Records) -> None:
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
    tokens = records.vocabulary
    if any(scheme.marks_spans for scheme in setup.schemes) and tokens.encode(
        ["A"]
    ) == tokens.encode(["a"]):
        log.warning(
            "The given vocabulary drops case, so no capital letter can help to find a span."
        )
    for number, task in enumerate(records.tasks):
        share = np.mean(task.splits["train"].lengths > length)
        in_windows = setup.layout(settings.rows, number).windows
        tell = log.warning if share > _MANY_CUT and not in_windows else log.info
        fate = "read in windows of" if in_windows else "cut short at"
        tell(f"{task.name}: {share:.1%} of the texts are {fate} rows.task_length={length}.")
    if settings.uses_external and not settings.is_shaped_by_minutes:  # then timing settles ρ1
        log.info("ρ1 is %d, and ρ2 is %g.", settings.joint.rho1, settings.joint.rho2)


def trainer_for(
    settings: Settings,
    start: Model | None,
    records: Records | None,
    workdir: Workdir,
    budget: Budget | None,
) -> Trainer | None:
    """Returns the trainer of the job's network, or None if there are no records for one."""
    if records is None:
        return None
    hosts.on_all(lambda: _check_vocabulary(starting.for_data(settings, start), records))
    tokens = records.vocabulary
    tasks = records.tasks
    start = starting.for_tasks(settings, start, tasks)
    settings = with_rho1(settings, sum(timed_steps.rows_of(settings, task) for task in tasks))
    if not budget:
        steps = min(settings.finetune.steps, timed_steps.most_finetune_steps(settings, tasks))
        settings = checking.with_values(settings, {"finetune.steps": steps})
    spec = starting.spec_for(settings, tokens.size, start)
    _check_inputs(settings, records, start)
    execution, why_kernel = execution_for(settings, spec, devices.start(settings))
    adds_classes = starting.adds_classes(settings, start, tasks)
    setup = Setup(
        spec=spec,
        execution=execution,
        tokens=TokenIds(tokens.size, tokens.pad or 0, tokens.sep, tokens.mask, tokens.special),
        schemes=tuple(task.scheme for task in tasks),
        class_weights=tuple(
            _class_weights(task, settings.task, metric)
            for task, metric in zip(tasks, metrics_of(settings.task, tasks), strict=True)
        ),
        keeps_heads=adds_classes or _keeps_heads(settings, start, tasks),
        adds_classes=adds_classes,
    )
    if not hosts.on_leader(lambda: workdir.run.results):
        _announce(settings, setup, why_kernel, records)
    return Trainer(settings, setup, records, start, workdir.run, budget, workdir.check_lock)
