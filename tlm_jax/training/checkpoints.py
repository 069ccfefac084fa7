"""Orbax checkpoints in `RUN/checkpoints/STAGE/STEP`, saved while training goes on."""

import contextlib
import dataclasses
import functools
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.model.network import Weights
from tlm_jax.training.step import State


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
    latest: int
    best_step: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        newest = sorted(checkpoint.step for checkpoint in checkpoints)[-self.latest :]
        return [checkpoint.step in (*newest, self.best_step) for checkpoint in checkpoints]


@functools.cache
def _silence_abandoned_requests() -> None:
    """After one request fails, each of TensorStore's others would print a traceback."""
    report = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = hook


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    # Orbax logs a traceback from each of its threads, and raises whatever the store did.
    logger = logging.getLogger("absl")
    logger.setLevel(logging.CRITICAL)
    _silence_abandoned_requests()
    try:
        yield
    except Exception as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise TlmError(f"{problem}: {str(error).strip()[:400] or repr(error)}") from error


def _unreadable(path: str) -> contextlib.AbstractContextManager[None]:
    return _explained(f"The checkpoint {path} is damaged, half copied, or of another model")


def folder_of(run: str, stage: str) -> str:
    return f"{run}/checkpoints/{stage}"


def saved_steps(run: str, stage: str) -> list[int]:
    folder = folder_of(run, stage)
    steps = sorted(int(name) for name in storage.names(folder) if name.isdecimal())
    # A local checkpoint gets its name when it is whole, and a remote one a marker.
    marked = (s for s in steps if storage.exists(f"{folder}/{s}/commit_success.txt"))
    return list(marked) if storage.is_remote(run) else steps


def read_weights(run: str, stage: str, step: int, shapes: Weights) -> Weights:
    """A checkpoint's weights: sharded as `shapes` are, or as NumPy arrays if those are not."""
    path = f"{folder_of(run, stage)}/{step}"

    def target(leaf: Any) -> Any:
        return leaf if getattr(leaf, "sharding", None) else np.empty(leaf.shape, leaf.dtype)

    with _unreadable(path), ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        return reader.restore(
            f"{path}/weights", ocp.args.StandardRestore(jax.tree.map(target, shapes))
        )


class Checkpoints:
    """Those of one stage. The latest `keep` and the best are kept."""

    def __init__(self, run: str, stage: str, keep: int) -> None:
        self._folder = folder_of(run, stage)
        self._policy = _LatestAndBest(keep)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy, cleanup_tmp_directories=True
        )
        with self._saving():
            self._manager = ocp.CheckpointManager(self._folder, options=options)

    def _saving(self) -> contextlib.AbstractContextManager[None]:
        return _explained(f"Could not save a checkpoint in {self._folder}. Earlier ones are kept")

    def progress(self) -> StageProgress | None:
        """That of the latest checkpoint."""
        if (step := self._manager.latest_step()) is None:
            return None
        return StageProgress(**storage.read_json(f"{self._folder}/{step}/progress/metadata"))

    def restore(self, step: int, shapes: State) -> State:
        items = {name: ocp.args.StandardRestore(tree) for name, tree in shapes._asdict().items()}
        with _unreadable(f"{self._folder}/{step}"):
            restored = self._manager.restore(step, args=ocp.args.Composite(**items))
        return State(*(restored[name] for name in State._fields))

    def save(self, state: State, progress: StageProgress) -> None:
        """Returns once the state is copied off the devices."""
        self.wait()  # the save before prunes by the best step of its own time
        self._policy.best_step = progress.best_step
        items = {name: ocp.args.StandardSave(tree) for name, tree in state._asdict().items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(dataclasses.asdict(progress)))
        with self._saving():
            self._manager.save(progress.step, args=args, force=True)

    def check(self) -> None:
        """Raises if a save in the background has failed."""
        with self._saving():
            self._manager.check_for_errors()

    def wait(self) -> None:
        with self._saving():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._saving():
            self._manager.close()
