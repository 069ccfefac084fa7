"""The model of `init_from`, and what a config leaves to it: the architecture and the rates."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.model import loading
from tlm_jax.model.model import Model
from tlm_jax.model.runs import opening, stored_paths
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import MODEL_FILE, Run
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hosts
from tlm_jax.network.spec import Spec
from tlm_jax.network.training import inheriting, stages
from tlm_jax.records.store import TaskRecords
from tlm_jax.store.progress import log

_SHORT_RUN = 2  # times the usual rate


def spec_of(start: Model | None) -> Spec | None:
    return start.network.spec if start else None


def open_start(settings: Settings) -> Model | None:
    """Opens `init_from`: its encoder to train from, or with no steps its classifier."""
    if not settings.init_from:
        if not (settings.joint.steps or settings.uses_vectors or settings.minutes):
            log.warning(
                "With no init_from and no joint steps, fine-tuning starts from random weights."
            )
        return None
    start = loading.open_model(settings.init_from, network=True, encoder=settings.trains)
    for key in ("arch", "layers", "width", "heads", "mlp_width"):
        found = getattr(start.network.spec, key)
        if (asked := settings.given.get(f"model.{key}", found)) != found:
            log.warning("model.%s=%s is not used: that of init_from is %s.", key, asked, found)
    return start


def _begun(workdir: str) -> Run | None:
    """Returns the workdir's run, if it has described its network."""
    run = Run.find(workdir) if workdir else None
    return run if run and run.has(MODEL_FILE) else None


def _remembered(init_from: str, workdir: str, failure: str) -> Model:
    """Returns all of `init_from` but the weights, which only a run with no checkpoint needs."""
    run = _begun(workdir)
    if not (run and stored_paths.stands_for(run.config.get("init_from", ""), init_from)):
        raise TlmError(failure)

    def read() -> Weights:
        raise TlmError(f"The run {workdir} still needs the weights of init_from. {failure}")

    model = opening.of_checkpoint(workdir, run, stages.LAST, -1)
    model.network.identity = run.folder.inputs["init_from"]
    model.network.read = read
    return model


def find(settings: Settings, workdir: str) -> Model | None:
    """Returns the model to start from. `workdir` is the run that is continued, if any is."""
    try:
        start = hosts.on_all(lambda: open_start(settings))
    except TlmError as error:
        failure = str(error)
        start = hosts.on_all(lambda: _remembered(settings.init_from, workdir, failure))
        log.warning("init_from cannot be opened, so the run goes on with what it has. %s", failure)
    if start is None:
        return None
    network = start.network

    def pooling() -> str:
        """A run keeps the pooling that it began with, whatever the model says of itself now."""
        run = _begun(workdir)
        return (Description.load(run) if run else network).spec.pooling

    network.spec = dataclasses.replace(network.spec, pooling=hosts.on_leader(pooling))
    return start


def for_data(settings: Settings, start: Model | None) -> Settings:
    """Returns settings whose `init_from` says where the start's vocabulary and splits are."""
    return dataclasses.replace(settings, init_from=start.source) if start else settings


def spec_for(settings: Settings, vocabulary_size: int, start: Model | None) -> Spec:
    """A model to start from sets the architecture. The config sets dropout and new heads."""
    model = settings.model
    if start is None:
        longest = max(settings.rows.task_length, settings.rows.external_length)
        spec = Spec.of(model, vocabulary_size, longest)
        if not settings.vectors.size:
            return spec
        free_pieces = min(settings.vectors.free_pieces, vocabulary_size)
        return dataclasses.replace(spec, vector_size=settings.vectors.size, free_pieces=free_pieces)
    spec = start.network.spec
    if vocabulary_size > spec.vocabulary_size:
        raise TlmError(
            f"The vocabulary has {vocabulary_size:,} pieces, but the model of init_from has "
            f"embeddings for only {spec.vocabulary_size:,}. They do not belong together."
        )
    for key, length in settings.lengths.items():
        if length > spec.max_positions:
            raise TlmError(
                f"{key} is {length}, but the model of init_from has only {spec.max_positions} "
                "positions."
            )
    return dataclasses.replace(
        spec,
        dropout=model.dropout,
        attention_dropout=model.attention_dropout,
        head_activation=model.head_activation if settings.trains else spec.head_activation,
    )


def _rate_for_width(width: int) -> float:
    """Returns 3e-4 for BERT-Tiny, and 2e-5 for BERT-Base."""
    return float(f"{3e-4 * min(1, 128 / width) ** 1.5:.0e}")


def with_tuning(settings: Settings, start: Model | None) -> Settings:
    """Settles the optimiser and the rate of fine-tuning, where the config leaves them open.

    The fast recipe's encoders want a much higher rate than a published one of their width, so a
    run's own is kept.
    """
    stored = start.config if start else {}
    optimizer = settings.finetune.optimizer
    if optimizer == "auto":
        optimizer = stored.get("finetune.optimizer", "adamw")
    rate = settings.finetune.learning_rate
    if rate is None and optimizer == stored.get("finetune.optimizer"):
        rate = stored.get("finetune.learning_rate")
    if rate is None:
        rate = _rate_for_width((spec_of(start) or settings.model).width)
    values = {"finetune.optimizer": optimizer, "finetune.learning_rate": rate}
    if "finetune.steps" in settings.given and "finetune.passes" not in settings.given:
        values["finetune.passes"] = 0.0  # stored, so that the steps hold when the run is continued
    return checking.with_values(settings, values)


def for_minutes(settings: Settings, start: Model | None) -> dict[str, Any]:
    """Returns the values with which a short job tunes a published model, where none is given.

    Those of the recipe are for a new network. A joint stage does no better than more fine-tuning.
    """
    if start is None or start.run or not settings.is_shaped_by_minutes:
        return {}
    values = {
        "joint.steps": 0,
        "model.dropout": 0.1,
        "finetune.optimizer": "adamw",
        "finetune.learning_rate": _SHORT_RUN * _rate_for_width(start.network.spec.width),
        "finetune.adversarial": 0.0,
        "finetune.embedding_dropout": 0.0,
    }
    return {key: value for key, value in values.items() if key not in settings.given}


def adds_classes(settings: Settings, start: Model | None, tasks: Sequence[TaskRecords]) -> bool:
    """Returns whether the task has most of the classes of the model's head, and some more."""
    if not (settings.finetune.keep_classes and settings.trains and start):
        return False
    if len(start.schemes) != 1 or len(tasks) != 1:
        return False
    if settings.joint.steps and (settings.joint.external_only or not settings.finetune.keep_head):
        return False  # fine-tuning would not take the head over from the joint stage
    old = start.schemes[0]
    new = tasks[0].scheme
    activation = spec_for(settings, 0, start).used_head_activation
    is_alike = (old.kind, start.network.spec.used_head_activation) == (new.kind, activation)
    shared = len(inheriting.shared_classes(old, new))
    return is_alike and len(old.labels) / 2 < shared < len(new.labels)


def for_tasks(
    settings: Settings, start: Model | None, tasks: Sequence[TaskRecords]
) -> Model | None:
    """To add classes, fine-tuning goes on from a run's classifier, and not from its joint stage."""
    if start and start.run and not settings.joint.steps and adds_classes(settings, start, tasks):
        return hosts.on_all(lambda: loading.open_model(settings.init_from, network=True))
    return start
