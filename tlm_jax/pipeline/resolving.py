"""What the settings make of a model and its data: the shapes, the mix and the objectives."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.model.network import Weights
from tlm_jax.model.spec import Spec
from tlm_jax.records.store import TaskRecords
from tlm_jax.tasks.labels import Scheme
from tlm_jax.training.objective import Mix
from tlm_jax.training.trained import Trained


def spec_for(settings: Settings, vocabulary_size: int, start: Spec | None) -> Spec:
    """A model to start from sets the architecture. The config sets dropout and new heads."""
    if start is None:
        return Spec.of(settings, vocabulary_size)
    if vocabulary_size > start.vocabulary_size:
        raise TlmError(
            f"The vocabulary has {vocabulary_size:,} pieces, but the model of init_from has "
            f"embeddings for only {start.vocabulary_size:,}. They do not belong together."
        )
    for key in ("task_length", "external_length")[: 1 + settings.uses_external]:
        if getattr(settings.rows, key) > start.max_positions:
            raise TlmError(
                f"rows.{key} is {getattr(settings.rows, key)}, but the model of init_from has only "
                f"{start.max_positions} positions."
            )
    model, trains = settings.model, settings.joint.steps or settings.finetune.steps
    return dataclasses.replace(
        start,
        dropout=model.dropout,
        attention_dropout=model.attention_dropout,
        head_activation=model.head_activation if trains else start.head_activation,
    )


def with_tuning(settings: Settings, start: Trained | None) -> Settings:
    """Settles the optimiser and the rate of fine-tuning, where the config leaves them open.

    The fast recipe's encoders want a much higher rate than a published one of their width, so a
    run's own is kept. The rule for the others gives BERT-Tiny 3e-4 and BERT-Base 2e-5.
    """
    stage, stored = settings.finetune, start.tuning if start else {}
    optimizer = stored.get("optimizer", "adamw") if stage.optimizer == "auto" else stage.optimizer
    inherited = stored.get("learning_rate") if stored.get("optimizer") == optimizer else None
    width = start.spec.width if start else settings.model.width
    rate = stage.learning_rate or inherited or float(f"{3e-4 * min(1, 128 / width) ** 1.5:.0e}")
    stage = dataclasses.replace(stage, optimizer=optimizer, learning_rate=rate)
    return dataclasses.replace(settings, finetune=stage)


def has_heads_for(start: Trained | None, tasks: Sequence[TaskRecords]) -> bool:
    found = [(scheme.kind, scheme.labels) for scheme in start.schemes] if start else []
    return found == [(task.scheme.kind, task.scheme.labels) for task in tasks]


def keeps_heads(settings: Settings, start: Trained | None, tasks: Sequence[TaskRecords]) -> bool:
    """Whether the second stage starts from the heads before it. With no steps it must."""
    if not settings.finetune.steps:
        return True
    same_task = start is not None and start.origin.fingerprint == tasks[0].fingerprint
    trained = settings.joint.steps > 0 or (same_task and has_heads_for(start, tasks))
    return settings.finetune.keep_head and trained and not settings.joint.external_only


def head_in_units(head: Weights, old: Scheme, new: Scheme) -> Weights:
    """A regression's head works in its scheme's standard deviations. This gives the same values."""
    scale, shift = old.deviation / new.deviation, (old.mean - new.mean) / new.deviation
    out = head["out"]
    return head | {"out": {"kernel": out["kernel"] * scale, "bias": out["bias"] * scale + shift}}


def joint_mix(settings: Settings, tasks: int) -> Mix:
    joint = settings.joint
    assert joint.rho1 is not None
    return Mix(joint.rho1 if settings.uses_external else 0, 0 if joint.external_only else tasks)


def task_rows(settings: Settings, tasks: Sequence[TaskRecords]) -> float:
    """About how many rows one pass over the tasks' training texts takes."""
    length = settings.rows.task_length
    sizes = np.concatenate([task.splits["train"].lengths for task in tasks])
    return np.minimum(sizes, length).sum() / length if settings.rows.packed else len(sizes)


def lengths(settings: Settings) -> list[int]:
    """The row lengths that a run computes with."""
    return [settings.rows.task_length, *[settings.rows.external_length] * settings.uses_external]


def class_weights(kind: str, counts: Sequence[int], examples: int) -> tuple[float, ...]:
    """Each class weighs as much in all as any other. Of a multi-label class, as its absence."""
    if kind == "multilabel":
        return tuple(max(1, examples - count) / count for count in counts)
    return tuple(examples / (len(counts) * count) for count in counts)
