"""A trained model, and how one is found in a RUN."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tlm_jax import kinds
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, notes, storage
from tlm_jax.io.exports import THRESHOLDS_FILE
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.network import Network, Weights
from tlm_jax.model.spec import Spec
from tlm_jax.readers import model_files
from tlm_jax.records import stored_vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.training import calibration, checkpoints, stages


@dataclasses.dataclass(frozen=True)
class Origin:
    """The task that a head was trained on: its hash, columns and metric, and how it was read."""

    fingerprint: str = ""
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    metric: str = ""
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Description:
    """`model.json`: all that is needed, beside a checkpoint, to rebuild a run's model."""

    spec: Spec
    schemes: tuple[Scheme, ...]
    length: int
    vocabulary: str
    origins: tuple[Origin, ...]

    def save(self, run: str) -> None:
        fields = dataclasses.asdict(self) | {"schemes": [s.to_json() for s in self.schemes]}
        notes.write_json(f"{run}/{run_folder.MODEL_FILE}", fields)

    @classmethod
    def load(cls, run: str) -> "Description":
        path = f"{run}/{run_folder.MODEL_FILE}"
        fields = run_folder.read_json(run, run_folder.MODEL_FILE)
        with storage.expecting_keys(path):
            schemes = tuple(map(kinds.from_json, fields["schemes"]))
            origins = tuple(Origin(**origin) for origin in fields["origins"])
            spec = Spec.from_json(fields["spec"])
            return cls(spec, schemes, fields["length"], fields["vocabulary"], origins)

    def network(self, stage: str) -> Network:
        outputs = tuple(scheme.outputs for scheme in self.schemes)
        return Network(self.spec, outputs, stages.STAGES[stage].has_mlm)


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
        config: the run's, by dotted key.
        thresholds: with several labels, those that were chosen for this network alone, if any.
        run: the path of the RUN, if it is one of ours.
    """

    spec: Spec
    identity: str
    weights: Callable[[], Weights]
    vocabulary: Vocabulary | None
    schemes: tuple[Scheme, ...]
    length: int
    origin: Origin = dataclasses.field(default_factory=Origin)
    results: Results = dataclasses.field(default_factory=dict)
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    run: str = ""
    thresholds: tuple[float, ...] = ()


def threshold_files(model: Trained, scheme: Scheme | None) -> dict[str, bytes]:
    """Returns the file that an export of a multi-label classifier has beside its others."""
    if not (scheme and scheme.takes_lists):
        return {}
    return {THRESHOLDS_FILE: storage.json_bytes(model.thresholds or [0.5] * scheme.outputs)}


def _saved(run: str) -> str:
    """The run's checkpoints, for a message."""
    return ", ".join(
        f"{stage}/{step}" for stage in stages.STAGES for step in checkpoints.saved_steps(run, stage)
    )


def _default_stage(folder: artifacts.Folder, encoder: bool) -> str:
    if not folder.finished:
        saved = _saved(folder.path) or "it has none yet"
        raise TlmError(
            f"The run {folder.path} is unfinished. Run its command again, or name one of its "
            f"checkpoints, as RUN/checkpoints/STAGE/STEP ({saved})."
        )
    if not folder.counts["stages"] and "tasks" not in folder.counts:
        raise TlmError(
            f"The run {folder.path} has no network, as its minutes were enough only for the linear "
            "model. Fit it again with more."
        )
    shared = [name for name in folder.counts["stages"] if stages.STAGES[name].shared]
    if encoder and shared:
        return shared[-1]
    if "tasks" in folder.counts:
        names = ", ".join(f"{folder.path}/tasks/{name}" for name in folder.counts["tasks"])
        raise TlmError(f"This run has several tasks. Name one: {names}.")
    return stages.LAST


def _choose_step(folder: artifacts.Folder, stage: str, step: int | None) -> int:
    saved = checkpoints.saved_steps(folder.path, stage)
    if step is None and stage == stages.LAST:
        step = folder.counts.get("best_step")
    if step is None and saved:
        step = saved[-1]
    if step not in saved:
        raise TlmError(
            f"The run {folder.path} has no checkpoint {stage}/{'' if step is None else step}. "
            f"It has {_saved(folder.path) or 'none'}. Was it only partly copied?"
        )
    return step


def open_run(source: str, *, encoder: bool = False) -> Trained:
    """The checkpoint that `source` names, or else the run's best classifier.

    With `encoder`, the default is the last checkpoint of the shared stages, if the run had any.
    The best classifier's weights come calibrated.
    """
    where = model_files.locate(source)
    folder = artifacts.load(where.folder, run_folder.FORMAT, finished=False)
    stage = where.stage or _default_stage(folder, encoder)
    step = _choose_step(folder, stage, where.step)
    is_best = stage == stages.LAST and step == folder.counts.get("best_step")
    description = Description.load(folder.path)
    of_network = folder.counts.get("network") or folder.counts  # `fit` has its blend's on top

    def weights() -> Weights:
        shapes = description.network(stage).shapes
        stored = checkpoints.read_weights(folder.path, stage, step, shapes)
        if is_best and "temperature" in folder.counts:
            return calibration.folded(stored, folder.counts)
        return stored

    return Trained(
        spec=description.spec,
        identity=f"run {folder.fingerprint}, {stage} step {step}",
        weights=weights,
        vocabulary=stored_vocabulary.load(folder, description.vocabulary),
        schemes=description.schemes,
        length=description.length,
        origin=description.origins[0],
        results=folder.counts if is_best else {},
        config=run_folder.stored_config(folder.path),
        run=folder.path,
        thresholds=tuple(of_network.get("thresholds", ())) if is_best else (),
    )
