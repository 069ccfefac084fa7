"""Runs whichever steps a config asks for and the workdir lacks, in order."""

import contextlib
import logging
from typing import Any

from ml_collections import ConfigDict

from tlm_jax import artifacts, hub, preparation, storage
from tlm_jax.analysis import report
from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.interop import opening
from tlm_jax.progress import log
from tlm_jax.records import vocabulary
from tlm_jax.records.store import Records
from tlm_jax.training import devices, hosts, locking, loop, recipe, runs
from tlm_jax.training import mesh as meshes
from tlm_jax.training.trainer import Trainer


def _check_workdir(settings: Settings, workdir: str, overwrite: bool) -> None:
    """Refuses, before any data step, a workdir that training would refuse."""
    if settings.init_from and not hub.is_hub_id(settings.init_from):
        source = hub.locate(settings.init_from).folder
        if source == workdir or source.startswith((f"{workdir}/tasks/", f"{workdir}/checkpoints/")):
            raise TlmError("--workdir must differ from init_from, which is never changed.")
    stored = artifacts.peek(workdir, runs.FORMAT)
    changes = stored and artifacts.differences(stored.settings, checking.binding_values(settings))
    if stored and changes and not overwrite:
        raise artifacts.mismatch(stored, changes)


def _check_vocabulary(settings: Settings, records: Records) -> None:
    wanted = vocabulary.choose(settings.init_from, settings.vocabulary.name)
    if wanted and wanted.hash != records.vocabulary.hash:
        raise TlmError(
            f"The records {records.path} were made with another vocabulary than that of "
            f"{settings.init_from or settings.vocabulary.name}. Write them again with this config."
        )


def _open_start(settings: Settings) -> runs.Trained | None:
    if not settings.init_from:
        if not settings.joint.steps:
            log.warning(
                "With no init_from and no joint steps, fine-tuning starts from random weights."
            )
        return None
    trains = settings.joint.steps or settings.finetune.steps
    return opening.open_model(settings.init_from, "joint" if trains else "finetune")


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
    settings, workdir = checking.freeze(config), storage.resolve(workdir)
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
    meshes.check_fits(recipe.spec_for(settings, 0, start.spec if start else None), mesh)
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
            lambda: preparation.records_for(settings, workdir, overwrite=overwrite)
        )
        records = hosts.on_all(lambda: Records(settings.records or path))
        hosts.on_all(lambda: _check_vocabulary(settings, records))
        with loop.stop_on_signals() as stop:
            session = loop.Session(mesh, settings.checkpoint, stop, check_lock)
            results = Trainer(settings, records, start, session).run(workdir, overwrite=overwrite)
        report.complete(workdir, results, records)
        return results
