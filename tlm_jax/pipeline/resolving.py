"""Settles what a config leaves to the model of `init_from` and to the records."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tlm_jax.config import checking
from tlm_jax.config.schema import ModelOptions, Settings, TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.io.progress import log
from tlm_jax.model.spec import Spec
from tlm_jax.pipeline import sizing, vocabulary_source
from tlm_jax.readers import model_files
from tlm_jax.records import windows
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.tasks import reading
from tlm_jax.training.trained import Trained


def open_start(settings: Settings) -> Trained | None:
    """The model of `init_from`: its encoder to train from, or with no steps its classifier."""
    if not settings.init_from:
        if not (settings.joint.steps or settings.uses_vectors):
            log.warning(
                "With no init_from and no joint steps, fine-tuning starts from random weights."
            )
        return None
    start = model_loading.open_model(settings.init_from, encoder=settings.trains)
    for key in ("arch", "layers", "width", "heads", "mlp_width"):
        asked = getattr(settings.model, key)
        found = getattr(start.spec, key)
        if asked not in (found, getattr(ModelOptions(), key)):
            log.warning("model.%s=%s is not used: that of init_from is %s.", key, asked, found)
    return start


def spec_for(settings: Settings, vocabulary_size: int, start: Trained | None) -> Spec:
    """A model to start from sets the architecture. The config sets dropout and new heads."""
    model = settings.model
    if start is None:
        longest = max(settings.rows.task_length, settings.rows.external_length)
        spec = Spec.of(model, vocabulary_size, longest)
        if not settings.vectors.size:
            return spec
        free_pieces = min(settings.vectors.free_pieces, vocabulary_size)
        return dataclasses.replace(spec, vector_size=settings.vectors.size, free_pieces=free_pieces)
    spec = start.spec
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
    """3e-4 for BERT-Tiny, and 2e-5 for BERT-Base."""
    return float(f"{3e-4 * min(1, 128 / width) ** 1.5:.0e}")


def with_tuning(settings: Settings, start: Trained | None) -> Settings:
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
        rate = _rate_for_width(start.spec.width if start else settings.model.width)
    return checking.with_values(
        settings, {"finetune.optimizer": optimizer, "finetune.learning_rate": rate}
    )


def with_rho1(settings: Settings, tasks: Sequence[TaskRecords], stored: int | None) -> Settings:
    """`stored` is the ρ1 of the run that is being continued."""
    if settings.joint.rho1 is None and stored is not None:
        return checking.with_values(settings, {"joint.rho1": stored})
    length = settings.rows.task_length
    sizes = np.concatenate([task.splits["train"].lengths for task in tasks])
    read = length * (windows.MOST if settings.rows.windows else 1)
    rows = np.minimum(sizes, read).sum() / length if settings.rows.packed else len(sizes)
    return sizing.with_rho1(settings, rows)


def metrics_of(options: TaskOptions, tasks: Sequence[TaskRecords]) -> list[str]:
    asked = reading.metrics_for(options, len(tasks))
    return [
        reading.resolve_metric(metric, task.scheme)
        for metric, task in zip(asked, tasks, strict=True)
    ]


def check_vocabulary(settings: Settings, records: Records) -> None:
    try:
        wanted = vocabulary_source.choose(settings)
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
