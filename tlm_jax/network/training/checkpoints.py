"""Orbax checkpoints in `RUN/checkpoints/STAGE/STEP`, saved while training goes on."""

import contextlib
import dataclasses
import functools
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tlm_jax.config.schema import CheckpointOptions
from tlm_jax.errors import TlmError
from tlm_jax.network.network import Weights, trainable
from tlm_jax.network.runtime import hosts
from tlm_jax.network.training import fixed_weights
from tlm_jax.network.training.saving import SaveTimes
from tlm_jax.network.training.step import State
from tlm_jax.store import checksums, runners, storage

CHECKSUMS_FILE = "checksums.json"
FEWEST_KEPT = 2  # until the run is finished, so that a damaged one has another before it

_MARKER = "commit_success.txt"
_ITEMS = (*State._fields, "progress")
_REMEDY = "Restore it from a copy, name another checkpoint, or train again with --overwrite."


@dataclasses.dataclass(frozen=True)
class StageProgress:
    """How far a stage has come. It is saved with the weights, so the two always agree."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss: float | None = None
    best_step: int | None = None
    best_score: float | None = None


@dataclasses.dataclass
class _LatestAndBest:
    """`best_steps` are the best as of the last two checkpoints: either may be continued from."""

    latest: int
    best_steps: tuple[int | None, int | None]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        newest = sorted(checkpoint.step for checkpoint in checkpoints)[-self.latest :]
        return [checkpoint.step in (*newest, *self.best_steps) for checkpoint in checkpoints]


@functools.cache
def _silence_abandoned_requests() -> None:
    """After one request fails, each of TensorStore's others would print a traceback."""
    report = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = hook


@contextlib.contextmanager
def _explained(problem: str, remedy: str = "") -> Iterator[None]:
    # Orbax logs a traceback from each of its threads, and raises whatever the store did.
    logger = logging.getLogger("absl")
    logger.setLevel(logging.CRITICAL)
    _silence_abandoned_requests()
    try:
        yield
    except Exception as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        cause = str(error).strip()[:400] or repr(error)
        raise TlmError(f"{problem}: {cause} {remedy}".rstrip()) from error


def folder_of(run: str, stage: str) -> str:
    return f"{run}/checkpoints/{stage}"


def saved_steps(run: str, stage: str) -> list[int]:
    folder = folder_of(run, stage)
    steps = sorted(int(name) for name in storage.names(folder) if name.isdecimal())
    # A local checkpoint gets its name when it is whole, and a remote one a marker.
    marked = (s for s in steps if storage.exists(f"{folder}/{s}/{_MARKER}"))
    return list(marked) if storage.is_remote(run) else steps


def _empty_markers(folder: str) -> None:
    """Orbax writes the absolute path into the markers in each subfolder, and never reads it."""
    if not storage.is_remote(folder) and hosts.is_leader():
        for marker in Path(folder).glob(f"*/{_MARKER}"):
            os.truncate(marker, 0)


def _had_checksums(path: str) -> bool:
    """Its progress is sealed as a mark of that, so that it cannot pass for an older one."""
    progress = f"{path}/progress/metadata"
    return storage.exists(progress) and checksums.KEY.encode() in storage.read_bytes(progress)


def verify(path: str, items: Sequence[str], remedy: str = "") -> None:
    """Those items of the checkpoint at `path`. One of format 2 or lower has no checksums."""
    if not (storage.exists(f"{path}/{CHECKSUMS_FILE}") or _had_checksums(path)):
        return
    content = checksums.read_json(f"{path}/{CHECKSUMS_FILE}", remedy)
    listed = content["files"]
    if "weights" in items and "table" in content:
        table = fixed_weights.path_beside(path)
        if problem := checksums.problem(table, content["table"]):
            raise checksums.DamageError(f"{table}, which {path} needs, {problem}. {remedy}")

    def check(name: str) -> None:
        if problem := checksums.problem(f"{path}/{name}", listed[name]):
            raise checksums.DamageError(
                f"The checkpoint {path} is damaged or half copied: {name} {problem}. {remedy}"
            )

    names = (name for name in listed if name.partition("/")[0] in items)
    for _ in runners.map_threads(check, names, checksums.THREADS):
        pass


def read_progress(path: str) -> StageProgress:
    verify(path, ["progress"])
    file = f"{path}/progress/metadata"
    try:
        return StageProgress(**checksums.read_json(file, "", optional=True))
    except TypeError as error:
        raise checksums.DamageError(f"{file} is damaged: {error}.") from error


def _restore(path: str, item: str, target: Any) -> Any:
    problem = f"The checkpoint {path} is damaged, half copied, or of another model"
    with _explained(problem, _REMEDY), ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        return reader.restore(f"{path}/{item}", ocp.args.StandardRestore(target))


def _restore_weights(path: str, target: Weights) -> Weights:
    """Adds the run's fixed weights, unless the checkpoint is so old as to have its own."""
    listing = f"{path}/{CHECKSUMS_FILE}"
    if not (storage.exists(listing) and "table" in checksums.read_json(listing)):
        return _restore(path, "weights", target)
    weights = _restore(path, "weights", trainable(target))
    return fixed_weights.added(weights, fixed_weights.path_beside(path), target)


def read_weights(run: str, stage: str, step: int, shapes: Weights) -> Weights:
    """A checkpoint's weights: sharded as `shapes` are, or as NumPy arrays if those are not."""
    path = f"{folder_of(run, stage)}/{step}"

    def target(leaf: Any) -> Any:
        return leaf if getattr(leaf, "sharding", None) else np.empty(leaf.shape, leaf.dtype)

    # All hosts take part in a restore, so all must learn of damage that only one of them sees.
    hosts.on_all(lambda: verify(path, ["weights"], _REMEDY))
    return _restore_weights(path, jax.tree.map(target, shapes))


class Checkpoints:
    """Those of one stage, which goes on from `start`. The latest and the best are kept."""

    def __init__(self, run: str, stage: str, when: CheckpointOptions, start: StageProgress) -> None:
        self.times = SaveTimes(when.every, start.step)
        self._folder = folder_of(run, stage)
        self._policy = _LatestAndBest(max(when.keep, FEWEST_KEPT), (None, start.best_step))
        self._step = 0  # of the save that is under way
        self._table: str | None = None  # the checksum of the run's fixed weights, once it is known
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            cleanup_tmp_directories=True,
            lightweight_initialize=True,  # or it would read files of its own that have no checksum
            async_options=ocp.AsyncOptions(post_finalization_callback=self._write_checksums),
        )
        with self._saving():
            self._manager = ocp.CheckpointManager(self._folder, options=options)

    def _saving(self) -> contextlib.AbstractContextManager[None]:
        return _explained(f"Could not save a checkpoint in {self._folder}. Earlier ones are kept")

    def _write_checksums(self) -> None:
        """Orbax calls this on the first host, once all have written and before it commits."""
        step = str(self._step)
        # On a disk, the folder has a suffix until it is committed.
        (name,) = (name for name in storage.names(self._folder) if name.partition(".")[0] == step)
        path = f"{self._folder}/{name}"
        _empty_markers(path)
        files = (file for file in storage.files_below(path) if file.partition("/")[0] in _ITEMS)
        table = {"table": self._table} if self._table else {}
        content = {"files": checksums.of_files(path, files), **table}
        checksums.write_json(f"{path}/{CHECKSUMS_FILE}", content)

    def restore(self, step: int, shapes: State) -> State:
        """`step` is one that `recovery.resume_point` has verified."""
        path = f"{self._folder}/{step}"
        weights = _restore_weights(path, shapes.weights)
        return State(weights, _restore(path, "optimizer", shapes.optimizer))

    def save(self, state: State, progress: StageProgress) -> None:
        """Returns once the state is copied off the devices."""
        self.wait()  # the save before prunes by the best step of its own time
        self._policy.best_steps = (self._policy.best_steps[-1], progress.best_step)
        self._step = progress.step
        if self._table is None:
            self._table = fixed_weights.store(state.weights, f"{self._folder}/{progress.step}")
        state = state._replace(weights=trainable(state.weights))
        items = {name: ocp.args.StandardSave(tree) for name, tree in state._asdict().items()}
        sealed = checksums.sealed(dataclasses.asdict(progress))
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(sealed))
        with self._saving():
            self._manager.save(progress.step, args=args, force=True)

    def check(self) -> None:
        """Raises if a save in the background has failed."""
        with self._saving():
            self._manager.check_for_errors()

    def wait(self) -> None:
        with self._saving():
            self._manager.wait_until_finished()
            _empty_markers(self._folder)

    def close(self) -> None:
        with self._saving():
            self._manager.close()
            _empty_markers(self._folder)
