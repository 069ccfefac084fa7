"""The main job: whichever steps a config asks for and the workdir lacks, in order."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from tlm_jax.config import arguments, checking, tracking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.io import artifacts, locking, replacing, storage
from tlm_jax.io.checksums import DamageError
from tlm_jax.io.progress import log
from tlm_jax.pipeline import (
    overwriting,
    preparation,
    remembering,
    resolving,
    stage_setup,
    starting,
    workdirs,
)
from tlm_jax.records.store import Records
from tlm_jax.report import page
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import devices, hosts, signals, watchdog
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training import recovery, stages
from tlm_jax.training.loop import Session
from tlm_jax.training.run_starter import RunStarter
from tlm_jax.training.trainer import Guide, Trainer


def start_devices(settings: Settings) -> Mesh:
    """Lays out the devices of all the hosts that have been joined."""
    if settings.mesh == Settings().mesh and not settings.init_from:
        devices.split_cpu(settings.model.width, settings.stages.values())
    if settings.device.compilation_cache:
        devices.enable_compilation_cache()
    return meshes.build(settings.mesh, settings.model, devices.find(settings.device))


def _remembering(request: Request, workdir: str, overwrite: bool) -> Settings:
    """Only the first host reads the workdir, as the others are not yet known to share it."""

    def changes() -> dict[str, Any]:
        today = checking.values_of(request.settings)
        fitted = request if overwrite else workdirs.remembering(request, workdir)
        kept = checking.values_of(remembering.given_records(fitted).settings)
        return {name: value for name, value in kept.items() if value != today[name]}

    # A lone host must not start its devices yet, because the settings decide how many it has.
    found = hosts.on_leader(changes) if jax.distributed.is_initialized() else changes()
    return checking.with_values(request.settings, found)


def _check_hosts_agree(settings: Settings) -> None:
    own = checking.binding_values(settings)
    first = hosts.gather(own)[0]
    changes = next(filter(None, hosts.gather(artifacts.differences(first, own))), None)
    if changes:
        raise TlmError(f"The hosts were given different configs: {'; '.join(changes)}.")


@contextlib.contextmanager
def _locked(workdir: str) -> Iterator[Callable[[], None]]:
    """The first host holds the lock. Gives a function that raises once it is lost."""
    with contextlib.ExitStack() as stack:

        def lock() -> Callable[[], None]:
            if hosts.is_leader():
                return stack.enter_context(locking.exclusive(workdir))
            return lambda: None

        check_lock = hosts.on_all(lock)
        hosts.check_shared(workdir)
        yield check_lock


@contextlib.contextmanager
def _session(settings: Settings, mesh: Mesh, check_lock: Callable[[], None]) -> Iterator[Session]:
    try:
        with (
            signals.stop_on_signals() as stop,
            watchdog.watching(settings.device.stall_minutes, mesh) as guard,
        ):
            yield Session(mesh, settings.checkpoint, stop, check_lock, guard)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise TlmError(
            "A step does not fit in a device's memory. Raise joint.accumulation, "
            "finetune.accumulation or mesh.fsdp, or set device.remat: the run continues with any "
            f"of those. {str(error).splitlines()[0][:300]}"
        ) from error


def _begin(starter: RunStarter, workdir: str) -> Results:
    """Returns the results if the run is finished already."""
    finished = starter.start(workdir, range(len(starter.records.tasks)))
    if not finished:
        starter.records.verify()
    return finished


def _begin_draft(starter: RunStarter, draft: str) -> Results:
    """Like `_begin`, but starts afresh where the draft holds anything other than this run."""
    tasks = starter.records.tasks
    if len(tasks) > 1:
        overwriting.check_task_folders(replacing.after_swap(draft), (task.name for task in tasks))
    starter.records.verify()
    numbers = range(len(tasks))
    names = storage.names(draft)
    if artifacts.MANIFEST in names and overwriting.PLAN_FILE not in names:
        with contextlib.suppress(MismatchError, DamageError):
            return starter.start(draft, numbers)
    overwriting.clear(draft)
    return starter.start(draft, numbers)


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
    return run(tracking.as_request(config).or_as_released(), storage.resolve(workdir), overwrite)


def run(request: Request, workdir: str, overwrite: bool, guide: Guide | None = None) -> Results:
    devices.prepare()
    hosts.start(None, None, None)
    asked = checking.consistent(_remembering(request, workdir, overwrite))
    mesh = start_devices(asked)
    if not hosts.is_leader():
        log.setLevel(logging.ERROR)
    _check_hosts_agree(asked)
    start, source = starting.find(asked, workdir, overwrite)
    asked = resolving.with_tuning(asked, start)
    for_data = dataclasses.replace(asked, init_from=source)
    meshes.check_fits(resolving.spec_for(asked, 0, start), mesh)
    hosts.on_leader(lambda: workdirs.check(asked, workdir, overwrite))
    run_folder.keep_private(replacing.draft_of(workdir) if overwrite else workdir)
    with _locked(workdir) as check_lock:
        out = workdir
        if overwrite:
            out = hosts.on_leader(
                lambda: overwriting.open_draft(workdir, workdirs.own_steps(asked))
            )
        path = hosts.on_leader(
            lambda: preparation.records_for(for_data, out, request.recipe, overwrite)
        )
        records = hosts.on_all(lambda: Records(asked.records or path))
        hosts.on_all(lambda: resolving.check_vocabulary(for_data, records))
        tasks = hosts.on_all(lambda: records.tasks)
        start = starting.for_tasks(asked, start, tasks)
        stored_rho1 = None if overwrite else hosts.on_leader(lambda: workdirs.rho1_of(workdir))
        settings = resolving.with_rho1(asked, tasks, stored_rho1)
        setup, why_kernel = stage_setup.for_records(settings, records, start, mesh)
        starter = RunStarter(
            recipe=request.recipe,
            binding=checking.binding_values(asked),  # with ρ1 open, as a rerun has it
            config=dataclasses.asdict(settings) | {"records": replacing.after_swap(asked.records)},
            records=records,
            init_from=start,
            spec=setup.spec,
            length=settings.rows.task_length,
            metrics=resolving.metrics_of(settings.task, tasks),
        )
        results = hosts.on_leader(lambda: (_begin_draft if overwrite else _begin)(starter, out))
        if results:
            log.info("The run %s is already finished.", out)
        else:
            stage_setup.announce(settings, setup, why_kernel, tasks)
            with _session(settings, mesh, check_lock) as session:
                trainer = Trainer(stages.of(settings, setup), starter, session, guide)
                results = trainer.train(out)
            names = list(results.get("tasks", ()))
            hosts.on_leader(lambda: recovery.drop_spares(out, settings.checkpoint.keep, names))
        with watchdog.watching(settings.device.stall_minutes, mesh) as guard:
            guard.expect("the report", slow=True)
            page.complete(out, results, records)
        if overwrite:
            hosts.on_all(check_lock)  # and no host is still reading the draft
            hosts.on_leader(lambda: overwriting.swap(workdir))
        return results
