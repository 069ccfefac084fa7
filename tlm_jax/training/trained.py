"""What a RUN folder holds, and how a model is found in it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tlm_jax.config import checking, history
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.model.network import Network, Weights
from tlm_jax.model.spec import Spec
from tlm_jax.readers import model_files
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.runs import logs
from tlm_jax.tasks.labels import Scheme
from tlm_jax.training import checkpoints

CONFIG_FILE, MODEL_FILE = "config.json", "model.json"
RESULTS_FILE, FINDINGS_FILE, REPORT_FILE = "results.json", "findings.json", "report.html"


def predictions_file(split: str) -> str:
    return f"{split}_predictions.jsonl"


FORMAT = artifacts.Format(
    "run",
    1,
    (
        *("checkpoints", "tasks", logs.EVENTS_FOLDER, logs.METRICS_FILE, vocabulary.FILE),
        *(CONFIG_FILE, MODEL_FILE, RESULTS_FILE, FINDINGS_FILE, REPORT_FILE),
        *map(predictions_file, ("dev", "test")),
    ),
    {name: value for name, value in history.added_keys().items() if checking.is_binding(name)},
)


def remembered_values(folder: artifacts.Folder) -> dict[str, Any]:
    """The keys that a run keeps when it is continued, by dotted name."""
    path = f"{folder.path}/{CONFIG_FILE}"
    config = checking.flatten(storage.read_json(path)) if storage.exists(path) else {}
    values = history.added_keys() | config | folder.settings
    return {k: v for k, v in values.items() if k in checking.KEYS and checking.is_remembered(k)}


def settled_rho1(run: str) -> int | None:
    """The ρ1 that a run has begun with, which a later release might size otherwise."""
    return _configured(run, "joint", "rho1").get("rho1")


@dataclasses.dataclass(frozen=True)
class Origin:
    """The task that a head was trained on: its hash, its columns' names, and its metric."""

    fingerprint: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    metric: str = ""


@dataclasses.dataclass(frozen=True)
class Description:
    """`model.json`: all that is needed, beside a checkpoint, to rebuild a run's model."""

    spec: Spec
    schemes: tuple[Scheme, ...]
    length: int
    vocabulary: str
    origins: tuple[Origin, ...]

    def save(self, run: str) -> None:
        storage.write_json(f"{run}/{MODEL_FILE}", dataclasses.asdict(self))

    @classmethod
    def load(cls, run: str) -> "Description":
        fields = storage.read_json(f"{run}/{MODEL_FILE}")
        try:
            schemes = tuple(map(Scheme.from_json, fields["schemes"]))
            origins = tuple(Origin(**origin) for origin in fields["origins"])
            spec = Spec.from_json(fields["spec"])
            return cls(spec, schemes, fields["length"], fields["vocabulary"], origins)
        except (KeyError, TypeError) as error:
            raise TlmError(f"{run}/{MODEL_FILE} is damaged: {error!r}.") from error

    def network(self, stage: str) -> Network:
        return Network(
            self.spec, tuple(scheme.outputs for scheme in self.schemes), stage == "joint"
        )


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model to start from or to predict with: one of our checkpoints, or an imported one.

    Attributes:
        identity: changes when the weights do, and not when they move.
        weights: reads NumPy arrays under `encoder`, and under `mlm` and `heads` if it has them.
        vocabulary: None if the model came without one.
        schemes: one for each head.
        length: the most tokens that its texts had.
        results: the run's, if they are this checkpoint's.
        reading: the keys of the run's `task` section that decide a file's labels and splits.
        tuning: the optimiser and the rate of the run's `finetune` section.
    """

    spec: Spec
    identity: str
    weights: Callable[[], Weights]
    vocabulary: Vocabulary | None
    schemes: tuple[Scheme, ...]
    length: int
    origin: Origin = dataclasses.field(default_factory=Origin)
    results: dict[str, Any] = dataclasses.field(default_factory=dict)
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    tuning: dict[str, Any] = dataclasses.field(default_factory=dict)


def _configured(run: str, section: str, *keys: str) -> dict[str, Any]:
    path = f"{run}/{CONFIG_FILE}"
    values = storage.read_json(path).get(section, {}) if storage.exists(path) else {}
    return {key: values[key] for key in keys if key in values}


def _choose(folder: artifacts.Folder, where: model_files.Location, prefer: str) -> tuple[str, int]:
    saved = {stage: checkpoints.saved_steps(folder.path, stage) for stage in ("joint", "finetune")}
    listed = ", ".join(f"{stage}/{step}" for stage, steps in saved.items() for step in steps)
    stage, step = where.stage, where.step
    if stage is None:
        if not folder.finished:
            raise TlmError(
                f"The run {folder.path} is unfinished. Run its command again, or name one of its "
                f"checkpoints, as RUN/checkpoints/STAGE/STEP ({listed or 'it has none yet'})."
            )
        results = folder.counts
        stage = prefer if "joint" in results["stages"] else "finetune"
        if stage == "finetune" and "tasks" in results:
            names = ", ".join(f"{folder.path}/tasks/{name}" for name in results["tasks"])
            raise TlmError(f"This run has several tasks. Name one: {names}.")
    if step is None and stage == "finetune":
        step = folder.counts.get("best_step")
    if step is None and saved[stage]:
        step = saved[stage][-1]
    if step not in saved[stage]:
        raise TlmError(
            f"The run {folder.path} has no checkpoint {stage}/{'' if step is None else step}. "
            f"It has {listed or 'none'}. Was it only partly copied?"
        )
    return stage, step


def open_trained(source: str, prefer: str) -> Trained:
    """A run's model. Unless `source` names a checkpoint, it is that of the stage to `prefer`.

    That is the last checkpoint of the joint stage, or the best of fine-tuning.
    """
    where = model_files.locate(source)
    folder = artifacts.load(where.folder, FORMAT, finished=False)
    stage, step = _choose(folder, where, prefer)
    description = Description.load(folder.path)

    def weights() -> Any:
        return checkpoints.read_weights(folder.path, stage, step, description.network(stage).shapes)

    return Trained(
        description.spec,
        f"run {folder.fingerprint}, {stage} step {step}",
        weights,
        vocabulary.load_stored(folder.path, description.vocabulary),
        description.schemes,
        description.length,
        description.origins[0],
        folder.counts if (stage, step) == ("finetune", folder.counts.get("best_step")) else {},
        _configured(folder.path, "task", "label_separator", "split_seed"),
        _configured(folder.path, "finetune", "optimizer", "learning_rate"),
    )
