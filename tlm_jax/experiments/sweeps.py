"""Runs the cells of a study, sharing all that their runs have in common.

data/KIND-HASH           indexes, selections and records, named after their settings
runs/JOINT/FINETUNE      ordinary runs. Those in one folder train their joint stage once.
"""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from tlm_jax.config import checking, history
from tlm_jax.config.schema import Settings
from tlm_jax.experiments.studies import Cell
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.pipeline import preparation
from tlm_jax.report import findings
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.training import checkpoints, stages

Train = Callable[[ConfigDict, str], Results]

_OF_EACH_TASK = [name for name, stage in stages.STAGES.items() if not stage.shared]
_NOT_OF_THE_JOINT_STAGE = (*_OF_EACH_TASK, "mesh", "checkpoint", "memory_gb")
# These are part of a run's name, but change only how its updates are fitted to the devices.
_OF_THE_MACHINE = [
    name
    for name in checking.KEYS
    if not checking.is_binding(name) and (name.startswith("device.") or "accumulation" in name)
]

Machine = dict[str, Any]  # the values of those keys


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The choice that did best on dev, with its results for each seed and the first's findings."""

    cell: Cell
    choice: str
    results: list[Results]
    findings: findings.Findings


def _donor(family: str, own: str) -> artifacts.Folder | None:
    """A finished run with the same joint stage, unless this one has begun its own."""
    started = artifacts.peek(own, run_folder.FORMAT)
    if started and started.settings["joint.steps"]:
        return None
    folders = (
        artifacts.peek(f"{family}/{name}", run_folder.FORMAT) for name in storage.names(family)
    )
    return next((f for f in folders if f and "joint" in f.counts.get("stages", ())), None)


def _earlier_machines(workdir: str) -> list[Machine]:
    machines = []
    for family in storage.names(f"{workdir}/runs"):
        for name in storage.names(f"{workdir}/runs/{family}"):
            config = run_folder.stored_config(f"{workdir}/runs/{family}/{name}")
            machine = {key: config[key] for key in _OF_THE_MACHINE if key in config}
            if machine not in machines:
                machines.append(machine)
    return machines


def _named(settings: Settings, workdir: str) -> tuple[str, str]:
    """The folder of the runs with this joint stage, and this run's name in it."""
    keys = history.naming_values(settings)
    joint_keys = {key: value for key, value in keys.items() if key not in _NOT_OF_THE_JOINT_STAGE}
    name = "-".join(storage.digest(keys[s]) for s in _OF_EACH_TASK if s in keys)
    return f"{workdir}/runs/{storage.digest(joint_keys)}", name


def _place(settings: Settings, workdir: str, machines: Sequence[Machine]) -> tuple[str, str]:
    """The run's family and its path: where an earlier machine has begun them, if one has."""
    named = [_named(checking.with_values(settings, keys), workdir) for keys in ({}, *machines)]
    families = list(dict.fromkeys(family for family, _ in named if storage.exists(family)))
    for family in families:
        for _, name in named:
            if storage.exists(f"{family}/{name}"):
                return family, f"{family}/{name}"
    family, name = named[0]
    family = families[0] if families else family
    return family, f"{family}/{name}"


def _run(settings: Settings, workdir: str, machines: Sequence[Machine], train: Train) -> Results:
    """Its `flops` count the joint stage, whichever run trained that."""
    family, path = _place(settings, workdir, machines)
    config = ConfigDict(dataclasses.asdict(settings))
    joint_flops = 0.0
    config.records = preparation.shared_records(settings, f"{workdir}/data")
    if donor := _donor(family, path):
        config.init_from = checkpoints.folder_of(donor.path, "joint")
        config.joint.steps = 0
        joint_flops = donor.counts["stages"]["joint"]["flops"]
    results = train(config, path)
    jax.clear_caches()  # or the compiled steps of every run would stay in memory
    return results | {"run": path, "flops": results["flops"] + joint_flops}


def _seeded(settings: Settings, offset: int, whole: bool) -> Settings:
    finetune = dataclasses.replace(settings.finetune, seed=settings.finetune_seed + offset)
    seed = settings.seed + offset if whole else settings.seed
    return dataclasses.replace(settings, seed=seed, finetune=finetune)


def run(
    cells: Sequence[Cell], workdir: str, train: Train, *, seeds: int, whole_seeds: bool
) -> Iterator[Outcome]:
    """Each cell's outcome as it arrives. Test scores play no part in a choice."""
    machines = _earlier_machines(workdir)
    for number, cell in enumerate(cells, 1):
        log.info("\nCell %d of %d: %s %s", number, len(cells), cell.row, cell.column)
        tried = {
            choice: [
                _run(_seeded(settings, n, whole_seeds), workdir, machines, train)
                for n in range(seeds)
            ]
            for choice, settings in cell.choices.items()
        }
        best = max(tried, key=lambda choice: statistics.fmean(r["dev"] for r in tried[choice]))
        yield Outcome(cell, best, tried[best], findings.read(tried[best][0]["run"]))
