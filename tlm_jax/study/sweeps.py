"""Runs the cells of a study, sharing all that their runs have in common.

data/KIND-HASH           indexes, selections and records, named after their settings
runs/JOINT/FINETUNE      ordinary runs. Those in one folder train their joint stage once.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.jobs import job, preparation
from tlm_jax.jobs.report import findings
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.network.training import checkpoints
from tlm_jax.store import storage
from tlm_jax.store.progress import log
from tlm_jax.study import sweep_folders
from tlm_jax.study.studies import Cell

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


def _donor(family: str, own: str) -> Run | None:
    """Returns a finished run with the same joint stage, unless this one has begun its own."""
    started = Run.find(own)
    if started and started.folder.settings["joint.steps"]:
        return None
    runs = sweep_folders.runs_in(family)
    return next((run for run in runs if "joint" in run.results.get("stages", ())), None)


def _earlier_machines(workdir: str) -> list[Machine]:
    machines = []
    for run in sweep_folders.all_runs(workdir):
        machine = {key: value for key, value in run.config.items() if key in _OF_THE_MACHINE}
        if machine not in machines:
            machines.append(machine)
    return machines


def _place(settings: Settings, workdir: str, machines: Sequence[Machine]) -> tuple[str, str]:
    """Returns the run's family and path, where an earlier machine has begun them, if one has."""
    named = [
        sweep_folders.run_name(checking.with_values(settings, keys), workdir)
        for keys in ({}, *machines)
    ]
    families = list(dict.fromkeys(family for family, _ in named if storage.exists(family)))
    for family in families:
        for _, name in named:
            if storage.exists(f"{family}/{name}"):
                return family, f"{family}/{name}"
    family, name = named[0]
    family = families[0] if families else family
    return family, f"{family}/{name}"


def _shared_records(settings: Settings, workdir: str) -> str:
    """Runs the data steps in folders named after their settings, so that runs share them."""
    settings = preparation.with_published_data(settings)
    tasks = preparation.read_tasks(settings)
    settings = checking.with_values(settings, preparation.top_k(settings, tasks))
    return preparation.records_for(settings, tasks, sweep_folders.data_folders(settings, workdir))


def _run(settings: Settings, workdir: str, machines: Sequence[Machine]) -> Results:
    """Returns a run's results, whose `flops` count the joint stage, whichever run trained that."""
    family, path = _place(settings, workdir, machines)
    values: dict[str, Any] = {"records": settings.records or _shared_records(settings, workdir)}
    joint_flops = 0.0
    if donor := _donor(family, path):
        values |= {"init_from": checkpoints.folder_of(donor.path, "joint"), "joint.steps": 0}
        joint_flops = donor.results["stages"]["joint"]["flops"]
    results = job.run(checking.giving(settings, values), path)
    jax.clear_caches()  # or the compiled steps of every run would stay in memory
    return results | {"run": path, "flops": results["flops"] + joint_flops}


def _seeded(settings: Settings, offset: int, whole: bool) -> Settings:
    finetune = dataclasses.replace(settings.finetune, seed=settings.finetune_seed + offset)
    seed = settings.seed + offset if whole else settings.seed
    return dataclasses.replace(settings, seed=seed, finetune=finetune)


def run(cells: Sequence[Cell], workdir: str, *, seeds: int, whole_seeds: bool) -> Iterator[Outcome]:
    """Yields each cell's outcome as it arrives. Test scores play no part in a choice."""
    machines = _earlier_machines(workdir)
    for number, cell in enumerate(cells, 1):
        log.info("\nCell %d of %d: %s %s", number, len(cells), cell.row, cell.column)
        tried = {
            choice: [
                _run(_seeded(settings, n, whole_seeds), workdir, machines) for n in range(seeds)
            ]
            for choice, settings in cell.choices.items()
        }
        best = max(tried, key=lambda choice: statistics.fmean(r["dev"] for r in tried[choice]))
        yield Outcome(cell, best, tried[best], findings.read(Run(tried[best][0]["run"])))
