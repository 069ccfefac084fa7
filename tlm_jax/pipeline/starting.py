"""The model that a run starts from, or what the run remembers of it once it is gone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.model.network import Weights
from tlm_jax.pipeline import resolving
from tlm_jax.records import stored_vocabulary
from tlm_jax.records.store import TaskRecords
from tlm_jax.runs import run_folder, stored_paths
from tlm_jax.runtime import hosts
from tlm_jax.training import inheriting
from tlm_jax.training.trained import Description, Trained


class Start(NamedTuple):
    """`source` is where the model's vocabulary is: `init_from`, or else the workdir."""

    model: Trained | None
    source: str


def _remembered(init_from: str, workdir: str, failure: str) -> Trained:
    """All but the weights, which a run needs only until its first checkpoint."""
    config = run_folder.stored_config(workdir)
    has_model = storage.exists(f"{workdir}/{run_folder.MODEL_FILE}")
    if not has_model or not stored_paths.stands_for(config.get("init_from", ""), init_from):
        raise TlmError(failure)
    folder = artifacts.load(workdir, run_folder.FORMAT, finished=False)
    description = Description.load(workdir)

    def weights() -> Weights:
        raise TlmError(f"The run {workdir} still needs the weights of init_from. {failure}")

    return Trained(
        spec=description.spec,
        identity=folder.inputs["init_from"],
        weights=weights,
        vocabulary=stored_vocabulary.load(folder, description.vocabulary),
        schemes=description.schemes,
        length=description.length,
        config=config,
        run=workdir,
    )


def _pooling_as_begun(model: Trained, workdir: str) -> Trained:
    """The first release pooled every BERT at [CLS], whatever sentence-transformers said."""

    def stored() -> str:
        has_begun = artifacts.kind_of(workdir) and storage.exists(
            f"{workdir}/{run_folder.MODEL_FILE}"
        )
        return (Description.load(workdir) if has_begun else model).spec.pooling

    spec = dataclasses.replace(model.spec, pooling=hosts.on_leader(stored))
    return dataclasses.replace(model, spec=spec)


def find(settings: Settings, workdir: str, overwrite: bool) -> Start:
    """Every host must call it."""
    try:
        model = hosts.on_all(lambda: resolving.open_start(settings))
        if model and not overwrite:
            model = _pooling_as_begun(model, workdir)
        return Start(model, settings.init_from)
    except TlmError as error:
        if overwrite:
            raise
        failure = str(error)
    model = hosts.on_all(lambda: _remembered(settings.init_from, workdir, failure))
    log.warning("init_from cannot be opened, so the run goes on with what it has. %s", failure)
    return Start(model, workdir)


def adds_classes(settings: Settings, start: Trained | None, tasks: Sequence[TaskRecords]) -> bool:
    """Whether the task has most of the classes of the model's head, and some more."""
    if not (settings.finetune.keep_classes and settings.trains and start):
        return False
    if len(start.schemes) != 1 or len(tasks) != 1:
        return False
    if settings.joint.steps and (settings.joint.external_only or not settings.finetune.keep_head):
        return False  # fine-tuning would not take the head over from the joint stage
    old = start.schemes[0]
    new = tasks[0].scheme
    activation = resolving.spec_for(settings, 0, start).used_head_activation
    is_alike = (old.kind, start.spec.used_head_activation) == (new.kind, activation)
    shared = len(inheriting.shared_classes(old, new))
    return is_alike and len(old.labels) / 2 < shared < len(new.labels)


def for_tasks(
    settings: Settings, start: Trained | None, tasks: Sequence[TaskRecords]
) -> Trained | None:
    """To add classes, fine-tuning goes on from a run's classifier, and not from its joint stage."""
    is_a_run = start is not None and bool(start.config)
    if is_a_run and not settings.joint.steps and adds_classes(settings, start, tasks):
        return hosts.on_all(lambda: model_loading.open_model(settings.init_from))
    return start
