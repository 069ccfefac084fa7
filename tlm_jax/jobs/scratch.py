"""The folder in the cache where an unfinished `fit` has its data steps.

They are several times the size of the model, and a finished run needs none of them.
"""

import contextlib
import socket
from pathlib import Path

from tlm_jax.config.schema import FIT_RECIPE, Settings
from tlm_jax.model.runs.run import BUDGET_FILE
from tlm_jax.model.timing.budget import Budget
from tlm_jax.network.runtime import hosts
from tlm_jax.store import storage

_OWNER_FILE = "workdir.txt"


def _folder_of(workdir: str) -> Path:
    """Machines may share a cache, and then a path means something else to each."""
    return storage.cache_dir("fits") / storage.digest([socket.gethostname(), workdir])


def is_used(settings: Settings, budget: Budget | None) -> bool:
    """They are in the workdir on several hosts, and if the `fit` was begun in format 2 or lower."""
    if budget is None or settings.recipe != FIT_RECIPE or hosts.count() > 1:
        return False
    return not budget.choices.get("data", {}).get("in_workdir")


def remove(workdir: str) -> None:
    storage.remove(str(_folder_of(workdir)))


def _remove_abandoned() -> None:
    """Removes the folders of this machine's jobs that were stopped, and whose workdirs are gone."""
    for owner in storage.cache_dir("fits").glob(f"*/{_OWNER_FILE}"):
        with contextlib.suppress(FileNotFoundError):  # its job has just ended
            workdir = owner.read_text(encoding="utf-8")
            if not (storage.is_remote(workdir) or storage.exists(f"{workdir}/{BUDGET_FILE}")):
                remove(workdir)


def folder_for(budget: Budget) -> str:
    """Returns the job's folder. Another job in the same workdir finds nothing of this one's."""
    _remove_abandoned()
    folder = _folder_of(budget.run.path)
    storage.write_bytes(str(folder / _OWNER_FILE), budget.run.path.encode())
    return str(folder / storage.digest([budget.inputs, budget.choices["data"]]))
