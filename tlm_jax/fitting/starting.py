"""The front door: reads the task, and starts, continues or repeats the job in its workdir."""

import contextlib
import dataclasses
import time
from typing import Any

from tlm_jax.config import arguments, checking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.fitting import corpora
from tlm_jax.fitting import plan as plans
from tlm_jax.fitting.clock import Clock
from tlm_jax.fitting.job import Job
from tlm_jax.fitting.plan import Plan
from tlm_jax.io import artifacts, locking, progress, replacing, storage
from tlm_jax.io.progress import log
from tlm_jax.pipeline import overwriting, preparation, workdirs
from tlm_jax.pipeline.data_steps import PathOrPaths
from tlm_jax.pipeline.overwriting import MEMBERS_FOLDER
from tlm_jax.readers import input_paths
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.tasks import reading
from tlm_jax.tasks.reading import Task

DEFAULT_MINUTES = 10.0
_MINUTES = (0.1, 10_000)
_CONTENT = "corpus content"  # the plan of a huge corpus lacks it, as do those of version 1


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


def _check_same(
    plan: Plan, given: dict[str, Any], corpus: corpora.Corpus, folder: str, remedy: str
) -> None:
    changes = artifacts.differences(plan.asked, plan.asked | given)
    if not changes:
        if _CONTENT in plan.asked:
            is_same = plan.asked[_CONTENT] == corpus.content(plan.asked["minutes"])
        else:
            is_same = corpora.is_as_read(corpus, plan.corpus_bytes, folder)
        changes = [] if is_same else ["the corpus has been edited since"]
    if changes:
        raise MismatchError(
            f"The run {folder} was fitted otherwise: {'; '.join(changes)}. {remedy}"
        )


def _given(order: Order, task: Task, corpus: corpora.Corpus) -> dict[str, Any]:
    metric = order.metric and reading.resolve_metric(order.metric, task.scheme)
    values = {"minutes": order.minutes, "metric": metric, "seed": order.seed}
    given = {name: value for name, value in values.items() if value is not None}
    return given | {"task": task.fingerprint, "corpus": corpus.listing}


def _new_plan(order: Order, task: Task, corpus: corpora.Corpus) -> Plan:
    given = _given(order, task, corpus)
    if not order.repeat:
        asked = {"minutes": DEFAULT_MINUTES, "metric": task.scheme.metrics[0], "seed": 0} | given
        content = corpus.content(order.minutes or DEFAULT_MINUTES)
        return Plan(asked | ({_CONTENT: content} if content else {}))
    source = artifacts.load(order.repeat, run_folder.FORMAT).path
    plan = plans.load(source)
    if plan is None:
        raise TlmError(f"repeat: {source} has no {plans.FILE}, so `fit` did not make it.")
    remedy = "To repeat it, give the same task and corpus, and no more."
    _check_same(plan, given, corpus, source, remedy)
    return dataclasses.replace(plan, repeats=True)


def _plan_for(order: Order, task: Task, corpus: corpora.Corpus, workdir: str) -> Plan:
    """Returns the plan of the job in `workdir`, which is begun here if there is none."""
    remedy = "Choose another workdir, or pass --overwrite to replace this one."
    run = artifacts.peek(workdir, run_folder.FORMAT)
    begun = plans.load(workdir)
    if run and (not begun or run.recipe != plans.RECIPE):
        raise MismatchError(f"{workdir} holds a run that `fit` did not make. {remedy}")
    if begun:
        if order.repeat and begun != _new_plan(order, task, corpus):
            raise MismatchError(f"{workdir} holds a run that is no repeat of that one. {remedy}")
        _check_same(begun, _given(order, task, corpus), corpus, workdir, remedy)
        return begun
    plan = _new_plan(order, task, corpus)
    artifacts.check_replaceable(workdir, run_folder.FORMAT)
    overwriting.check_fit_files(workdir)
    for name in (MEMBERS_FOLDER, overwriting.SAMPLE_FILE):  # of a job whose plan was deleted
        storage.remove(f"{workdir}/{name}")
    plan.save(workdir)
    return plan


def _plan_for_draft(plan: Plan, corpus: corpora.Corpus, draft: str) -> Plan:
    """Returns the draft's plan if the same command began it, and otherwise begins `plan` there."""
    with contextlib.suppress(TlmError):
        begun = plans.load(draft)
        if begun and (begun == plan if plan.repeats else not begun.repeats):
            _check_same(begun, plan.asked, corpus, draft, "")
            return begun
    overwriting.clear(draft)
    plan.save(draft)
    return plan


def _carry_out(
    plan: Plan, task: Task, options: TaskOptions, corpus: corpora.Corpus, order: Order, workdir: str
) -> Results:
    run = artifacts.peek(workdir, run_folder.FORMAT)
    has_report = not plan.data or (run and run_folder.is_sound(workdir, run_folder.REPORT_FILE))
    if run and run.finished and has_report:
        run_folder.verify(run)
        log.info("The run %s is already finished.", workdir)
        results = run.counts
    else:
        clock = Clock(plan.asked["minutes"], order.began)
        with progress.one_bar(clock.seconds, clock.spent):
            results = Job(task, options, corpus, workdir, plan, clock, order.overwrite).run()
    storage.remove(f"{workdir}/{MEMBERS_FOLDER}")
    return results


def _workdir(order: Order, task: str) -> str:
    return storage.resolve(order.workdir or f"runs/{task}")


def fit_task(task: Task, options: TaskOptions, order: Order) -> tuple[str, Results]:
    """Returns the RUN's path and its results. `options` are those that read the task."""
    corpus = corpora.find(checking.checked("corpus.path", order.corpus), order.corpus_column)
    workdir = _workdir(order, task.name)
    workdirs.check_name(workdir)
    corpora.check_outside(corpus, workdir)
    replacing.recover(workdir)
    if not order.overwrite:
        with locking.exclusive(workdir):
            plan = _plan_for(order, task, corpus, workdir)
            run_folder.keep_private(workdir, *overwriting.FIT_FILES)
        return workdir, _carry_out(plan, task, options, corpus, order, workdir)
    plan = _new_plan(order, task, corpus)
    inputs = [*input_paths.of_tables(options.path), *(file.path for file in corpus.files)]
    if order.repeat:
        inputs.append(f"{storage.resolve(order.repeat)}/{plans.FILE}")
    overwriting.check(workdir, inputs, overwriting.DATA_STEPS)
    overwriting.check_fit_files(workdir)
    run_folder.keep_private(replacing.draft_of(workdir), *overwriting.FIT_FILES)
    with locking.exclusive(workdir) as check_lock:
        draft = overwriting.open_draft(workdir, overwriting.DATA_STEPS)
        plan = _plan_for_draft(plan, corpus, draft)
        results = _carry_out(plan, task, options, corpus, order, draft)
        check_lock()
        overwriting.swap(workdir)
    return workdir, results


def fit_files(
    source: storage.PathLike, task_options: dict[str, Any], order: Order
) -> tuple[str, Results]:
    values = {f"task.{key}": value for key, value in task_options.items()}
    options = Request().giving(values | {"task.metric": order.metric}).settings.task
    options = dataclasses.replace(options, path=(str(source),))
    earlier = "" if order.overwrite else _workdir(order, reading.name_of(str(source)))
    earlier = storage.resolve(order.repeat) if order.repeat else earlier
    begun = plans.load(earlier) if earlier else None
    if begun and begun.version == 1:  # its splits were not cut by content
        options = dataclasses.replace(options, reader_version=min(2, options.reader_version))
    (task,) = preparation.read_tasks(Settings(task=options), earlier and f"{earlier}/records")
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
        overwrite: fit afresh, and replace the run in `workdir` once the new one is finished.
        task_options: how to read the task, such as `text_column` and `label_column`.

    Returns:
        The content of `results.json`, and under `workdir` the path to give to `load`.
    """
    order = Order(corpus, minutes, metric, seed, workdir, repeat, overwrite, corpus_column)
    path, results = fit_files(task, task_options, order)
    return results | {"workdir": path}
