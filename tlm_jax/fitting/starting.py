"""The front door: reads the task, and starts, continues or repeats the job in its workdir."""

import dataclasses
import time
from typing import Any

from tlm_jax.config import arguments, checking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.fitting import corpora
from tlm_jax.fitting import plan as plans
from tlm_jax.fitting.clock import Clock
from tlm_jax.fitting.job import MEMBERS_FOLDER, Job
from tlm_jax.fitting.plan import Plan
from tlm_jax.io import artifacts, locking, progress, storage
from tlm_jax.io.progress import log
from tlm_jax.pipeline import workdirs
from tlm_jax.pipeline.data_steps import PathOrPaths
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.tasks import checks, reading
from tlm_jax.tasks.reading import Task

DEFAULT_MINUTES = 10.0
_MINUTES = (0.1, 10_000)


@dataclasses.dataclass(frozen=True)
class Order:
    """What a user asks for, beside the task. None is a value that was not given."""

    corpus: PathOrPaths | None = None
    minutes: float | None = None
    metric: str | None = None
    seed: int | None = None
    workdir: storage.PathLike | None = None
    repeat: storage.PathLike | None = None
    overwrite: bool = False
    corpus_column: str = ""
    began: float = dataclasses.field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        low, high = _MINUTES
        if self.minutes is not None and not low <= self.minutes <= high:
            raise TlmError(f"minutes must be from {low} to {high:,}, not {self.minutes}.")
        Request().giving({"task.metric": self.metric, "seed": self.seed})


def _check_same(plan: Plan, given: dict[str, Any], folder: str, remedy: str) -> None:
    if changes := artifacts.differences(plan.asked, plan.asked | given):
        raise MismatchError(
            f"The run {folder} was fitted otherwise: {'; '.join(changes)}. {remedy}"
        )


def _repeated(source: str, given: dict[str, Any]) -> Plan:
    artifacts.load(source, run_folder.FORMAT)
    plan = plans.load(source)
    if plan is None:
        raise TlmError(f"repeat: {source} has no {plans.FILE}, so `fit` did not make it.")
    _check_same(plan, given, source, "To repeat it, give the same task and corpus, and no more.")
    return dataclasses.replace(plan, repeats=True)


def _clear(workdir: str) -> None:
    """The manifest goes last, as it says that the rest is ours to delete."""
    if artifacts.peek(workdir, run_folder.FORMAT):
        artifacts.start(workdir, run_folder.FORMAT, {}, {"state": "cleared"}, overwrite=True)
    for name in (plans.FILE, corpora.SAMPLE_FILE, artifacts.MANIFEST):
        storage.remove(f"{workdir}/{name}")


def _plan_for(order: Order, task: Task, corpus: corpora.Corpus, workdir: str) -> Plan:
    """That of the job in `workdir`, which is begun here if there is none."""
    metric = order.metric and reading.resolve_metric(order.metric, task.scheme)
    values = {"minutes": order.minutes, "metric": metric, "seed": order.seed}
    given = {name: value for name, value in values.items() if value is not None}
    given |= {"task": task.fingerprint, "corpus": corpus.identity}
    remedy = "Choose another workdir, or pass --overwrite to replace this one."
    if order.repeat:
        plan = _repeated(storage.resolve(order.repeat), given)
    else:
        defaults = {"minutes": DEFAULT_MINUTES, "metric": task.scheme.metrics[0], "seed": 0}
        plan = Plan(defaults | given)
    run = artifacts.peek(workdir, run_folder.FORMAT)
    if not order.overwrite:
        begun = plans.load(workdir)
        if run and (not begun or run.recipe != plans.RECIPE):
            raise MismatchError(f"{workdir} holds a run that `fit` did not make. {remedy}")
        if begun and order.repeat and begun != plan:
            raise MismatchError(f"{workdir} holds a run that is no repeat of that one. {remedy}")
        if begun:
            _check_same(begun, given, workdir, remedy)
            return begun
    artifacts.replaceable(workdir, run_folder.FORMAT, run)
    storage.remove(f"{workdir}/{MEMBERS_FOLDER}")
    if order.overwrite:
        _clear(workdir)
    plan.save(workdir)
    return plan


def fit_task(task: Task, options: TaskOptions, order: Order) -> tuple[str, Results]:
    """Returns the RUN's path and its results. `options` are those that read the task."""
    corpus = corpora.find(checking.checked("corpus.path", order.corpus), order.corpus_column)
    workdir = storage.resolve(order.workdir or f"runs/{task.name}")
    workdirs.check_name(workdir)
    corpora.check_outside(corpus, workdir)
    with locking.exclusive(workdir):
        plan = _plan_for(order, task, corpus, workdir)
        run_folder.keep_private(workdir, plans.FILE, corpora.SAMPLE_FILE, MEMBERS_FOLDER)
    run = artifacts.peek(workdir, run_folder.FORMAT)
    has_report = not plan.data or (run and run_folder.is_sound(workdir, run_folder.REPORT_FILE))
    if run and run.finished and has_report:
        run_folder.verify(run)
        log.info("The run %s is already finished.", workdir)
        return workdir, run.counts
    clock = Clock(plan.asked["minutes"], order.began)
    with progress.one_bar(clock.seconds, clock.spent):
        results = Job(task, options, corpus, workdir, plan, clock, order.overwrite).run()
    storage.remove(f"{workdir}/{MEMBERS_FOLDER}")
    return workdir, results


def fit_files(
    source: storage.PathLike, task_options: dict[str, Any], order: Order
) -> tuple[str, Results]:
    values = {f"task.{key}": value for key, value in task_options.items()}
    options = Request().giving(values | {"task.metric": order.metric}).settings.task
    options = dataclasses.replace(options, path=(str(source),))
    (task,) = checks.read_and_describe(options)
    return fit_task(task, options, order)


@arguments.checked
def fit(
    task: storage.PathLike,
    *,
    corpus: PathOrPaths | None = None,
    corpus_column: str = "",
    minutes: float | None = None,
    metric: str | None = None,
    workdir: storage.PathLike | None = None,
    seed: int | None = None,
    repeat: storage.PathLike | None = None,
    overwrite: bool = False,
    **task_options: Any,
) -> Results:
    """Fits the best model that the minutes allow. The arguments are the flags of `tlm fit`.

    Args:
        task: a file of texts and labels, or a folder of splits.
        corpus: unlabelled text, or an INDEX.
        corpus_column: the corpus's column of text; found by name if empty.
        minutes: for the whole call; 10 if not given.
        metric: what to choose by; macro-F1, or Pearson's correlation, if not given.
        workdir: the RUN folder; `runs/TASK` if not given.
        seed: of the network.
        repeat: a finished run, whose choices are taken in place of measuring.
        overwrite: replace what is in `workdir`.
        task_options: how to read the task, such as `text_column` and `label_column`.

    Returns:
        The content of `results.json`, and under `workdir` the path to give to `load`.
    """
    order = Order(corpus, minutes, metric, seed, workdir, repeat, overwrite, corpus_column)
    path, results = fit_files(task, task_options, order)
    return results | {"workdir": path}
