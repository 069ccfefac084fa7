"""Runs whichever steps a config asks for and the workdir lacks, in order."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import jax
from ml_collections import ConfigDict

from tlm_jax.config import checking, tracking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.io import artifacts, locking, storage
from tlm_jax.io.progress import log
from tlm_jax.pipeline import preparation, resolving
from tlm_jax.readers import model_files
from tlm_jax.records import vocabulary
from tlm_jax.records.store import Records
from tlm_jax.report import page
from tlm_jax.runtime import devices, hosts, watchdog
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training import checkpoints, loop, trained
from tlm_jax.training.trainer import Trainer


def _check_source_is_safe(init_from: str, workdir: str) -> None:
    if not init_from or model_files.is_hub_id(init_from):
        return
    source = model_files.locate(init_from).folder
    if model_files.same_folder(source, workdir) or any(
        model_files.contains(f"{run}/{part}", other)
        for run, other in ((source, workdir), (workdir, source))
        for part in ("tasks", "checkpoints")
    ):
        raise TlmError(
            "--workdir must differ from init_from, which is never changed, and be no part of it."
        )


def _way_to_keep_joint(stored: artifacts.Folder, changes: list[str]) -> str:
    """Advice, if only fine-tuning has changed: `--overwrite` would repeat the long stage too."""
    trained = stored.settings.get("joint.steps") in checkpoints.saved_steps(stored.path, "joint")
    if not trained or not all(change.startswith(("finetune.", "task.")) for change in changes):
        return ""
    return (
        "To keep its joint stage, fine-tune in a new workdir with "
        f"--config.init_from={checkpoints.folder_of(stored.path, 'joint')} --config.joint.steps=0. "
    )


def _check_workdir(settings: Settings, workdir: str, overwrite: bool) -> None:
    """Refuses, before any data step, a workdir that training would refuse."""
    if set(workdir) & set("[*?"):
        raise TlmError(
            f"The workdir {workdir} has [, * or ? in its path. Orbax takes those for a pattern, "
            "and writes checkpoints that cannot be read. Choose another, or name it by a link."
        )
    _check_source_is_safe(settings.init_from, workdir)
    stored = artifacts.peek(workdir, trained.FORMAT)
    if stored is None:
        artifacts.replaceable(workdir, trained.FORMAT, stored)
        return
    changes = stored.changes(checking.binding_values(settings))
    if changes and not overwrite:
        raise artifacts.mismatch(stored, changes, _way_to_keep_joint(stored, changes))


def _remembering(request: Request, workdir: str) -> Request:
    if stored := artifacts.peek(workdir, trained.FORMAT):
        request = request.remembering(trained.remembered_values(stored), stored.recipe, workdir)
    return preparation.remembering_data(request, workdir)


def _check_vocabulary(settings: Settings, records: Records) -> None:
    try:
        wanted = vocabulary.choose(settings.init_from, settings.vocabulary.name)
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


def _open_start(settings: Settings) -> trained.Trained | None:
    if not settings.init_from:
        if not settings.joint.steps:
            log.warning(
                "With no init_from and no joint steps, fine-tuning starts from random weights."
            )
        return None
    trains = settings.joint.steps or settings.finetune.steps
    start = model_loading.open_model(settings.init_from, "joint" if trains else "finetune")
    for key in ("arch", "layers", "width", "heads", "mlp_width"):
        asked, found = getattr(settings.model, key), getattr(start.spec, key)
        if asked not in (found, getattr(Settings().model, key)):
            log.warning("model.%s=%s is not used: that of init_from is %s.", key, asked, found)
    return start


@contextlib.contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise TlmError(
            "A step does not fit in a device's memory. Raise joint.accumulation, "
            "finetune.accumulation or mesh.fsdp, or set device.remat: the run continues with any "
            f"of those. {str(error).splitlines()[0][:300]}"
        ) from error


def train(
    config: ConfigDict, workdir: storage.PathLike, *, overwrite: bool = False
) -> dict[str, Any]:
    """Runs or continues everything from raw text to a scored classifier, in `workdir`.

    Args:
        config: from `load_config` or `default_config`.
        workdir: the RUN folder, local or on `gs://`.
        overwrite: train afresh, and replace any data in `workdir` that other inputs made.

    Returns:
        The content of `results.json`.
    """
    workdir = storage.resolve(workdir)
    request = tracking.as_request(config)
    settings = request.settings if overwrite else _remembering(request, workdir).settings
    devices.prepare()
    hosts.start(None, None, None)
    devices.split_cpu(settings)
    if settings.device.compilation_cache:
        devices.enable_compilation_cache()
    mesh = meshes.build(settings, devices.find(settings.device))
    if not hosts.is_leader():
        log.setLevel(logging.ERROR)
    own, first = (binding := checking.binding_values(settings)), hosts.gather(binding)[0]
    for changes in filter(None, hosts.gather(artifacts.differences(first, own))):
        raise TlmError(f"The hosts were given different configs: {'; '.join(changes)}.")
    start = hosts.on_all(lambda: _open_start(settings))
    settings = resolving.with_tuning(settings, start)
    meshes.check_fits(resolving.spec_for(settings, 0, start.spec if start else None), mesh)
    hosts.on_leader(lambda: _check_workdir(settings, workdir, overwrite))
    with contextlib.ExitStack() as stack:
        lock = (
            locking.exclusive(workdir)
            if hosts.is_leader()
            else contextlib.nullcontext(lambda: None)
        )
        check_lock = hosts.on_all(lambda: stack.enter_context(lock))
        hosts.check_shared(workdir)
        path = hosts.on_leader(
            lambda: preparation.records_for(
                settings, workdir, recipe=request.recipe, overwrite=overwrite
            )
        )
        records = hosts.on_all(lambda: Records(settings.records or path))
        hosts.on_all(lambda: _check_vocabulary(settings, records))
        watching = watchdog.watching(settings.device.stall_minutes, mesh)
        with loop.stop_on_signals() as stop, watching as guard, _memory_explained():
            session = loop.Session(mesh, settings.checkpoint, stop, check_lock, guard)
            results = Trainer(settings, records, start, session).run(workdir, overwrite=overwrite)
        page.complete(workdir, results, records)
        return results
