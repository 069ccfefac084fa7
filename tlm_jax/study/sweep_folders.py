"""A sweep's workdir: the names of its folders, and the defaults that it was begun with.

The folders are named after their settings, so under other defaults none would be found again.
"""

import dataclasses
import math
import re
from typing import Any

from tlm_jax.config import checking, loading, settling
from tlm_jax.config.schema import Settings
from tlm_jax.jobs import preparation, remembering
from tlm_jax.model.runs.run import Run
from tlm_jax.network.training import stages
from tlm_jax.store import checksums, migrations, privacy, storage

FILE = "sweep.json"
_OURS = (FILE, "data/*/manifest.json", "runs/*/*/manifest.json")
_OUR_FOLDER = re.compile(r"(\w+-)?[0-9a-f]{16}")
_UNNAMED = ("corpus.sheet", "task.sheet", "task.score_trained_on", "device.stall_minutes")
_OF_EACH_TASK = [name for name, stage in stages.STAGES.items() if not stage.shared]
_NOT_OF_THE_JOINT_STAGE = (*_OF_EACH_TASK, "mesh", "checkpoint", "memory_gb")


def _naming_values(settings: Settings) -> dict[str, Any]:
    """Returns the nested values that names are hashed from, which no new key may change.

    So a key or a stage that was added counts only where it does something new.
    """
    added = migrations.ADDED_KEYS
    values = checking.values_of(settings)
    values["task.reader_version"] = values.pop("task.rules")  # as it was first hashed
    idle = tuple(
        f"{s}." for s in settings.stages if added.get(f"{s}.steps") == values[f"{s}.steps"]
    )
    return checking.nested(
        {
            key: value
            for key, value in values.items()
            if not (key in _UNNAMED or key.startswith(idle) or (key, value) in added.items())
        }
    )


def data_folders(settings: Settings, workdir: str) -> preparation.DataFolders:
    keys = _naming_values(settings)
    seed = settings.seed if settings.selection.method == "random" else None
    index = [keys["corpus"]]
    selection = [*index, keys["index"], keys["task"], keys["selection"], seed]
    if settings.task.rules > 2 and Run.behind(settings.init_from):
        selection.append(keys["init_from"])  # whose rows keep their splits
    records = [*selection, keys["vocabulary"], keys["init_from"], settings.uses_external]
    if settings.vectors.size:
        records.append(settings.vectors.size)
        records += [settings.vectors.selected_mb] if settings.vectors.selected_mb else []
    return preparation.DataFolders(
        f"{workdir}/data/index-{storage.digest(index)}",
        f"{workdir}/data/selection-{storage.digest(selection)}",
        f"{workdir}/data/records-{storage.digest(records)}",
    )


def run_name(settings: Settings, workdir: str) -> tuple[str, str]:
    """Returns the folder of the runs with this joint stage, and this run's name in it."""
    keys = _naming_values(settings)
    joint_keys = {key: value for key, value in keys.items() if key not in _NOT_OF_THE_JOINT_STAGE}
    name = "-".join(storage.digest(keys[s]) for s in _OF_EACH_TASK if s in keys)
    return f"{workdir}/runs/{storage.digest(joint_keys)}", name


def runs_in(folder: str) -> list[Run]:
    """Returns the runs in one folder of `runs/`."""
    found = (Run.find(f"{folder}/{name}") for name in storage.names(folder))
    return [run for run in found if run]


def all_runs(workdir: str) -> list[Run]:
    names = filter(_OUR_FOLDER.fullmatch, storage.names(f"{workdir}/runs"))
    return [run for name in names for run in runs_in(f"{workdir}/runs/{name}")]


def _of_earliest_run(workdir: str) -> dict[str, Any]:
    """Returns the settings of the first run, in a sweep from before there was a `sweep.json`."""
    runs = all_runs(workdir)
    if not runs:
        return {}
    run = min(runs, key=lambda run: next((row["time"] for row in run.logs()), math.inf))
    values = run.config | run.folder.settings  # the manifest has ρ1 as open as it was asked for
    return {k: v for k, v in values.items() if k not in ("records", "finetune.seed")}


@dataclasses.dataclass
class SweepDefaults:
    """The content of `sweep.json`: for each recipe that the workdir has used, every key's value."""

    workdir: str

    def __post_init__(self) -> None:
        path = f"{self.workdir}/{FILE}"
        self._by_recipe: dict[str, dict[str, Any]] = {}
        if storage.exists(path):
            remedy = "Restore it from a copy, or sweep in a new workdir."
            content = checksums.read_json(path, remedy, optional=True)
            with storage.expecting_keys(path):
                self._by_recipe = migrations.of_file(path, content)["defaults"]

    def settle(self, settings: Settings) -> Settings:
        """Gives a cell the workdir's defaults, or today's if its recipe is new here."""
        recipe = settings.recipe
        if recipe not in self._by_recipe:
            today = Settings() if recipe == Settings.recipe else loading.load_settings(recipe)
            begun = {} if self._by_recipe else _of_earliest_run(self.workdir)
            kept = {key: value for key, value in begun.items() if key not in settings.given}
            self._by_recipe[recipe] = checking.values_of(today) | kept
        defaults = migrations.migrated("settings", 1, self._by_recipe[recipe])
        settings = settling.continued(settings, defaults, self.workdir)
        return settling.settled(remembering.given_records(settings))

    def save(self) -> None:
        privacy.writes(self.workdir, _OURS)
        content = {"format_version": migrations.version_of(FILE), "defaults": self._by_recipe}
        checksums.write_json(f"{self.workdir}/{FILE}", content)
