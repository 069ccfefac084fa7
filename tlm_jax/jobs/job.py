"""The one job: read the task, select, write records, fit each member, mix, score and report.

`tlm train`, `tlm fit`, the estimators and sweeps all run it. A step that the workdir has is reused.
"""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from tlm_jax.config import arguments, checking, tracking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, NothingSelectedError
from tlm_jax.jobs import preparation, scratch, setting_up, starting, timed
from tlm_jax.jobs.report import page
from tlm_jax.jobs.task_runs import TaskRuns
from tlm_jax.jobs.workdirs import Workdir
from tlm_jax.model import member, mixing
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.linear import suspects
from tlm_jax.model.member import MEMBERS, NETWORK, FitInputs, Member
from tlm_jax.model.model import Model
from tlm_jax.model.network import TrainedNetwork
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.model.scoring import results
from tlm_jax.model.timing.budget import Budget
from tlm_jax.network.runtime import devices, hosts
from tlm_jax.read.tasks.reading import Task
from tlm_jax.records.store import Records
from tlm_jax.store import clock, progress, runners, storage
from tlm_jax.store.progress import log

# A budget knows its task and its corpus. Only the records can tell whether these are the same.
_OTHER_INPUTS = ("init_from", "records", "vocabulary.name", "selection.path")


def _job(workdir: Workdir, tasks: Sequence[Task], began: float) -> Results:
    # Settle the settings, and refuse what cannot work before any time is spent.
    settings = workdir.settings()
    mesh = devices.start(settings)
    start = starting.find(settings, "" if workdir.overwrite else workdir.path)
    settings = starting.with_tuning(settings, start)
    setting_up.check_devices(settings, start, mesh)

    # Read the task.
    tasks = tasks or _read_tasks(starting.for_data(settings, start), workdir)
    budget = timed.budget_for(settings, tasks, workdir, mesh, began)
    if scratch.is_used(settings, budget) and (found := _finished(workdir, settings)):
        return found  # its data steps are gone, and would be made again for nothing

    with workdir.opened(settings, budget) as run, timed.progress_of(budget):
        with workdir.withdrawn_on_error(budget):
            # Select, and write records. Minutes size both steps, and may be too few for either.
            tasks = timed.with_folds(settings, start, tasks, budget) if budget else tasks
            settings, records = _select_and_write(settings, start, tasks, workdir, budget)
            data = setting_up.task_data(settings, tasks, records)
            if budget:
                settings = timed.size_training(settings, start, data, records, mesh, budget)
            trainer = setting_up.trainer_for(settings, start, records, workdir, budget)
            runs = TaskRuns(run, settings, data, trainer)
            found = runs.begin(workdir)

        if found:
            log.info("The run %s is already finished.", run.path)
        else:
            # Fit each member, mix and score. Each of several tasks has a run of its own.
            each = {}
            for task, its_run, found in runs.each():
                inputs = FitInputs(
                    settings, task, runs.tokenizer, its_run, budget, records, trainer
                )
                if not found:
                    members = _fit_members(inputs)
                    score = functools.partial(
                        _mix_and_score, members, _familiarity(members, inputs)
                    )
                    found = hosts.on_leader(functools.partial(score, inputs))
                each[task.name] = found
            found = runs.conclude(each)

        # Report.
        page.complete(run, found, runs)
    if scratch.is_used(settings, budget):
        for folder in {workdir.folder, workdir.path}:  # a run that was replaced may have had one
            scratch.remove(folder)
    return found


def _finished(workdir: Workdir, settings: Settings) -> Results:
    """Returns the results of the workdir's run, if nothing is left to do for it."""
    run = None if workdir.overwrite else Run.find(workdir.path)
    if not (run and (found := run.results) and page.is_complete(run, found)):
        return {}
    asked = checking.values_of(settings)
    if any(asked[key] or run.config.get(key) for key in _OTHER_INPUTS):
        return {}
    run.verify()
    run.keep_private()
    scratch.remove(run.path)
    log.info("The run %s is already finished.", run.path)
    return found


def _read_tasks(settings: Settings, workdir: Workdir) -> Sequence[Task]:
    """Only the first host reads them, and not if RECORDS are given."""
    if settings.records:
        return ()
    records = f"{workdir.repeat or workdir.folder}/records"
    return hosts.only_on_leader(lambda: preparation.read_tasks(settings, records)) or ()


def _select_and_write(
    settings: Settings,
    start: Model | None,
    tasks: Sequence[Task],
    workdir: Workdir,
    budget: Budget | None,
) -> tuple[Settings, Records | None]:
    """Returns the settings with what these steps have resolved, and the RECORDS, if any."""
    if budget and workdir.overwrite:  # a draft that is continued has made choices
        settings = checking.with_values(settings, workdir.drafted())
    if settings.records:
        return settings, hosts.on_all(lambda: Records(settings.records))
    folders = workdir.data_folders
    if budget:
        settings = timed.size_data(settings, start, tasks, budget)
        if not budget.choices["data"]["has_network"]:
            return settings, None
        if scratch.is_used(settings, budget):
            folders = preparation.DataFolders.below(scratch.folder_for(budget), overwrite=True)
    else:
        top_k = hosts.on_leader(functools.partial(preparation.top_k, settings, tasks))
        settings = checking.with_values(settings, top_k)

    def write() -> str:
        sized = timed.for_data(settings, tasks, budget, folders) if budget else settings
        return preparation.records_for(starting.for_data(sized, start), tasks, folders)

    try:
        path = hosts.on_leader(write)
    except NothingSelectedError as error:
        if not budget:
            raise
        log.warning("%s The network reads only the task.", error)
        alone = {"selection.method": "none"}
        settings = budget.record("data", budget.choices["data"], settings, alone)
        return _select_and_write(settings, start, tasks, workdir, budget)
    return settings, hosts.on_all(lambda: Records(path))


def _fit_others(inputs: FitInputs) -> dict[str, Member | None]:
    """Checks the labels, and fits the members other than the network. One host does it all."""
    if not hosts.is_leader():
        return {}
    suspects.write(inputs.task, inputs.run, inputs.budget)
    return {name: member.class_of(name).fit(inputs) for name in MEMBERS if name != NETWORK}


def _fit_members(inputs: FitInputs) -> dict[str, Member]:
    """Returns those of the members that suit the job, fitted on one task."""
    trainer = inputs.trainer
    fit_others = functools.partial(_fit_others, inputs)
    with trainer.compiling_ahead() if trainer else contextlib.nullcontext():
        if trainer and trainer.on_accelerator:  # it need not wait for the CPU
            with runners.in_background(fit_others) as others:
                network = member.class_of(NETWORK).fit(inputs)
                members = hosts.on_all(others.result)
        else:
            members = hosts.on_all(fit_others)
            network = member.class_of(NETWORK).fit(inputs)
    return {name: fitted for name, fitted in (members | {NETWORK: network}).items() if fitted}


def _familiarity(members: dict[str, Member], inputs: FitInputs) -> Familiarity | None:
    """Only a blend's run stores one. All hosts call this, as it restores the network."""
    network = members.get(NETWORK)
    if inputs.settings.blend and isinstance(network, TrainedNetwork):
        return network.familiarity(inputs)
    return None


def _mix_and_score(
    members: dict[str, Member], familiarity: Familiarity | None, inputs: FitInputs
) -> Results:
    """Chooses on dev between the members and their blend, scores that, and finishes the run."""
    task = inputs.task
    run = inputs.run
    progress.name_phase("mixing")
    outputs = {
        split: {name: its.held_out_outputs(split, inputs) for name, its in members.items()}
        for split in task.held_out
    }
    dev = task.splits["dev"]
    mixes = mixing.candidates(outputs["dev"], dev, task.metric, inputs.settings)
    on_dev = mixing.dev_scores(mixes, outputs["dev"], dev, task.metric)
    choice = mixing.choose(on_dev, mixing.size_of(dev))

    found: Results = results.of_choice(task, outputs, mixes, choice) | {"stages": {}}
    for its in members.values():
        found |= its.facts()
    if "choice" in found:  # a network alone is stored already, as its checkpoint
        own = {name: members[name] for name in on_dev.keys() & members.keys()}
        model = Model(run.path, (task.scheme,), inputs.tokenizer, own, mixes[choice], task.origin)
        familiarity = familiarity if NETWORK in mixes[choice].weights else None
        dataclasses.replace(model, limit=inputs.limit, familiarity=familiarity).save(run)
    results.write_predictions(run, task, outputs, mixes[choice])
    return run.finish(found)


def run(
    asked: Settings,
    workdir: storage.PathLike,
    *,
    overwrite: bool = False,
    repeat: str = "",
    tasks: Sequence[Task] = (),
) -> Results:
    """Runs or continues the job in `workdir`, and returns the content of `results.json`.

    Args:
        asked: the settings, before the workdir has had its say.
        workdir: the RUN folder.
        overwrite: make a new run, which replaces the workdir's once it is finished.
        repeat: a finished run with minutes, whose choices are taken in place of measuring.
        tasks: these, and not the files of `task.path`.
    """
    began = clock.job_began()
    hosts.start(None, None, None)
    if not hosts.is_leader():
        log.setLevel(logging.ERROR)
    place = functools.partial(Workdir, storage.resolve(workdir), asked, overwrite, repeat)
    try:
        return _job(place(), tasks, began)
    except MismatchError:
        if not overwrite:
            raise
    return _job(place(afresh=True), tasks, began)  # an earlier try began the draft on other inputs


@arguments.checked
def train(config: ConfigDict, workdir: storage.PathLike, *, overwrite: bool = False) -> Results:
    """Runs or continues everything from raw text to a scored classifier, in `workdir`.

    Args:
        config: from `load_config` or `default_config`.
        workdir: the RUN folder, local or on `gs://`.
        overwrite: train afresh. The old run, and any data in `workdir` that other inputs made, is
            replaced once the new run is finished.

    Returns:
        The content of `results.json`.
    """
    return run(tracking.as_settings(config), workdir, overwrite=overwrite)
