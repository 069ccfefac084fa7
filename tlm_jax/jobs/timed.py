"""What minutes add to the job: its budget, and the sizes that the clock gives to its steps."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from tlm_jax.config import checking, scaling
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.jobs import corpora, preparation, setting_up, starting
from tlm_jax.jobs.workdirs import Workdir
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import BUDGET_FILE
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing import budget as budgets
from tlm_jax.model.timing import costs, machine, sizes
from tlm_jax.model.timing.budget import Budget, Choice
from tlm_jax.network.runtime import devices, hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.read.tasks import folds
from tlm_jax.read.tasks.reading import Task
from tlm_jax.records.store import Records
from tlm_jax.store import artifacts, progress
from tlm_jax.store.progress import log

_CONTENT = "corpus content"  # the inputs lack it if the corpus is huge, and in version 1
_READ = "corpus read"  # then the choice of the data has this, but not before version 3
_ELSEWHERE = "Choose another workdir, or pass --overwrite to replace this one."


def _check_inputs(
    stored: dict[str, Any], inputs: dict[str, Any], settings: Settings, folder: str, remedy: str
) -> None:
    """Refuses a task or a corpus other than those that the `stored` choices were made for."""
    was = stored["inputs"]
    if _CONTENT in was:
        is_same = was[_CONTENT] == inputs.get(_CONTENT)
    else:
        choice = stored["choices"].get("data", {})
        corpus = corpora.find(settings)
        most_bytes = choice.get("corpus_bytes", 0)
        if _READ in choice:
            is_same = choice[_READ] == corpus.digest_of_sample(most_bytes)
        else:
            is_same = corpora.is_as_read(corpus, most_bytes, folder)
    changes = artifacts.differences(was, was | {key: inputs[key] for key in ("task", "corpus")})
    if changes or not is_same:
        listed = "; ".join(changes) or "the corpus has been edited since"
        raise MismatchError(f"The run {folder} was fitted otherwise: {listed}. {remedy}")


def _begun(settings: Settings, tasks: Sequence[Task], workdir: Workdir) -> dict[str, Any]:
    """Returns the content of the `fit.json` that is continued or repeated, or else of a new one."""
    corpus = corpora.find(settings)
    corpora.check_outside(corpus, workdir.path)
    inputs = {"task": " ".join(task.fingerprint for task in tasks), "corpus": corpus.listing}
    if content := corpus.content(settings.minutes or 0):
        inputs[_CONTENT] = content

    stored = budgets.read(workdir.folder) if workdir.resumes(settings) else None
    if workdir.repeat:
        source = budgets.read(workdir.repeat)
        assert source
        remedy = "To repeat it, give the same task and corpus, and no more."
        _check_inputs(source, inputs, settings, workdir.repeat, remedy)
        if stored and not (stored["repeats"] and stored["choices"] == source["choices"]):
            raise MismatchError(
                f"{workdir.path} holds a run that is no repeat of that one. {_ELSEWHERE}"
            )
        stored = source | {"repeats": True}
    elif stored:
        if workdir.overwrite and stored["repeats"]:
            raise MismatchError("The draft is of another command.")
        _check_inputs(stored, inputs, settings, workdir.folder, _ELSEWHERE)
    elif not workdir.overwrite and artifacts.kind_of(workdir.path):
        raise MismatchError(f"The run {workdir.path} has lost its {BUDGET_FILE}. {_ELSEWHERE}")
    return stored or {"inputs": inputs}


def budget_for(
    settings: Settings, tasks: Sequence[Task], workdir: Workdir, mesh: Mesh, began: float
) -> Budget | None:
    if not settings.minutes:
        return None
    content = hosts.on_leader(lambda: _begun(settings, tasks, workdir))
    measure = functools.partial(machine.measure, mesh, devices.dtype_for(settings.device, mesh))
    return Budget(workdir.run, 60 * settings.minutes, began, measure, **content)


def progress_of(budget: Budget | None) -> contextlib.AbstractContextManager[None]:
    """Shows one bar for the whole of a job that has minutes."""
    return progress.one_bar(budget.seconds, budget.spent) if budget else contextlib.nullcontext()


def with_folds(
    settings: Settings, start: Model | None, tasks: Sequence[Task], budget: Budget
) -> Sequence[Task]:
    """Returns the tasks, of which a lone one with few rows is cross-validated if the time allows.

    No fold's labels may reach the network before that fold is fine-tuned. So it cannot start from
    a run of ours, or have a joint stage that the user has given the task to. Only the first host
    has the folds, so there are none on several. Spans are not cross-validated.
    """
    sets_stages = settings.given.keys() & {"joint.external_only", "joint.rho1", "joint.rho2"}
    may_fold = settings.blend and settings.finetune.steps and not (sets_stages or settings.records)
    is_alone = len(tasks) == hosts.count() == 1
    if not (may_fold and is_alone) or (start and (start.run or start.schemes)):
        return tasks
    (task,) = tasks
    if task.scheme.marks_spans:
        return tasks
    if len(task.splits["train"]) + len(task.splits["dev"]) > settings.few_rows:
        return tasks
    if (pooled := folds.pooled(task)) is None:
        return tasks
    (data,) = setting_up.as_read(settings, [pooled])
    choice = budget.once("folds", lambda: {"fit": costs.has_time_for_folds(data, budget)})
    return [pooled] if choice["fit"] else tasks


def _choose_data(
    settings: Settings, start: Model | None, tasks: Sequence[Task], budget: Budget
) -> tuple[Choice, sizes.Values]:
    tuning = starting.for_minutes(settings, start)
    settings = checking.with_values(settings, tuning)
    reads_corpus = settings.uses_vectors or settings.uses_external
    if (settings.corpus.path or settings.index) and not reads_corpus:
        log.warning("The corpus is not read, as there is no joint stage and no word vectors.")
    corpus = corpora.find(settings) if reads_corpus else corpora.Corpus()
    data = setting_up.as_read(settings, tasks)
    spec = starting.spec_of(start)
    is_indexed = len(corpus.indexes) == len(corpus.given) == 1
    choice, values = sizes.of_data(settings, spec, data, corpus.text_bytes, is_indexed, budget)
    if choice["has_network"]:
        values |= preparation.top_k(checking.with_values(settings, values), tasks)
        if corpus.files and _CONTENT not in budget.inputs:
            choice[_READ] = corpus.digest_of_sample(choice["corpus_bytes"])
    elif hosts.count() > 1:
        raise TlmError("The minutes are too few for a network. Give more, or use one host.")
    return choice, tuning | values


def size_data(
    settings: Settings, start: Model | None, tasks: Sequence[Task], budget: Budget
) -> Settings:
    """Returns the settings with a vocabulary and a selection that the time allows."""
    if "data" in budget.choices:
        return settings
    choice, values = hosts.on_leader(lambda: _choose_data(settings, start, tasks, budget))
    return budget.record("data", choice, settings, values)


def for_data(
    settings: Settings, tasks: Sequence[Task], budget: Budget, folders: preparation.DataFolders
) -> Settings:
    """Returns the settings of the data steps, with a sample if the corpus is too large."""
    choice = budget.choices["data"]
    progress.name_phase("reading")
    # The records keep their selection, even if the joint stage has since been given up.
    settings = checking.with_values(settings, {"joint.steps": choice["joint_steps"]})
    if not preparation.reads_corpus(settings):
        return settings
    corpus = corpora.find(settings)
    beside = os.path.dirname(folders.index_path)
    joining = tasks if settings.uses_vectors else ()
    values = corpora.config_values(corpus, choice["corpus_bytes"], joining, beside)
    return checking.with_values(settings, values)


def size_training(
    settings: Settings,
    start: Model | None,
    tasks: Sequence[TaskData],
    records: Records | None,
    mesh: Mesh,
    budget: Budget,
) -> Settings:
    """Returns the settings with the stages that the time allows, which is set aside for them."""
    spec = starting.spec_of(start)
    if spec and start and not start.run:  # a sentence model has met only shorter texts
        spec = dataclasses.replace(spec, max_positions=start.network.length)
    if records and "training" not in budget.choices:
        selected = records.counts["external"]["tokens"]
        alone = {} if selected else {"selection.method": "none"}
        sized = checking.with_values(settings, alone)
        choice, values = hosts.on_leader(
            lambda: sizes.of_training(sized, spec, tasks, records.tasks, selected, budget)
        )
        settings = budget.record("training", choice, settings, alone | values)
    if settings.is_shaped_by_minutes and not start and meshes.is_accelerator(mesh):
        # These are not stored, as the job may be continued on other devices.
        values = scaling.on_accelerators(settings, meshes.row_shards(mesh))
        settings = checking.with_values(settings, sizes.not_given(settings, values))
    if hosts.is_leader() and not budget.run.results:
        costs.reserve(settings, spec, tasks, budget)
    return settings
