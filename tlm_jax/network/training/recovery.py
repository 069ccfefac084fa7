"""Which checkpoint a stage continues from, and the spare ones that give it a choice."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.network.runtime import hosts
from tlm_jax.network.training import checkpoints
from tlm_jax.network.training.checkpoints import StageProgress
from tlm_jax.store import storage
from tlm_jax.store.checksums import DamageError
from tlm_jax.store.progress import log


def _verified(folder: str, step: int, steps: int) -> StageProgress:
    """The progress at `step`, if all that the rest of the run will read of this stage is sound."""
    path = f"{folder}/{step}"
    progress = checkpoints.read_progress(path)
    if step < steps:
        checkpoints.verify(path, ["weights", "optimizer"])
    handed_on = step if progress.best_step is None else progress.best_step
    if not storage.exists(f"{folder}/{handed_on}"):
        raise DamageError(f"The best checkpoint, {folder}/{handed_on}, is missing.")
    if step == steps or handed_on != step:
        checkpoints.verify(f"{folder}/{handed_on}", ["weights"])
    return progress


def _remove(path: str) -> None:
    storage.remove(f"{path}/progress")  # first, so that what a kill leaves is never continued from
    storage.remove(path)


def _discard_after(run: str, stage: str, step: int) -> None:
    """The log is cut back to `step` too, so the later stages are trained again."""
    for later in STAGE_NAMES[STAGE_NAMES.index(stage) :][::-1]:
        for saved in checkpoints.saved_steps(run, later):
            if later != stage or saved > step:
                _remove(f"{checkpoints.folder_of(run, later)}/{saved}")


def _latest_sound(run: str, stage: str, steps: int) -> dict[str, Any] | None:
    folder = checkpoints.folder_of(run, stage)
    damage = ""
    for step in reversed(checkpoints.saved_steps(run, stage)):
        try:
            progress = _verified(folder, step, steps)
        except DamageError as error:
            damage = damage or str(error).strip()
            continue
        if damage:
            log.warning(
                "%s Falling back on the checkpoint before, %s step %d.", damage, stage, step
            )
            _discard_after(run, stage, step)
        return dataclasses.asdict(progress)
    if damage:
        raise DamageError(
            f"{damage} There is no sound one before it. Restore it from a copy, or delete {folder} "
            "to train that stage from its start."
        )
    return None


def resume_point(run: str, stage: str, steps: int) -> StageProgress | None:
    """The latest sound checkpoint of a stage of so many `steps`. Every host must call it.

    Those after it are deleted. If none is sound, none is deleted, and that is an error.
    """
    found = hosts.on_leader(lambda: _latest_sound(run, stage, steps))
    return StageProgress(**found) if found else None


def not_finite(run: str, stage: str, step: int) -> DamageError:
    return DamageError(
        f"The checkpoint {checkpoints.folder_of(run, stage)}/{step} is damaged: it holds NaN or "
        "infinite values. Restore it from a copy, or delete it and run the command again."
    )


def drop_spares(run: str, keep: int, tasks: Iterable[str] = (), *, lean: bool = False) -> None:
    """Leaves each stage of a finished run, and of its `tasks`, the latest `keep` and the best.

    With `lean`, those lose their optimiser's state, which only a run that goes on can use.
    """
    for stage in STAGE_NAMES:
        folder = checkpoints.folder_of(run, stage)
        saved = checkpoints.saved_steps(run, stage)
        if len(saved) > keep:
            with contextlib.suppress(DamageError):  # then the spare ones may yet be of use
                best_step = checkpoints.read_progress(f"{folder}/{saved[-1]}").best_step
                for step in set(saved[:-keep]) - {best_step}:
                    _remove(f"{folder}/{step}")
        for step in saved if lean else ():
            storage.remove(f"{folder}/{step}/optimizer")
    for task in tasks:
        drop_spares(f"{run}/tasks/{task}", keep, lean=lean)
