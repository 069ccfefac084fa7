"""Runs a table of settings over several seeds, and writes it as Markdown, CSV and a plot.

    tlm sweep --config cpu --workdir SWEEP --task TASK --config.corpus.path='GLOB' \\
        --grid joint.rho1 3 19 99 --tune finetune.learning_rate 1e-3 3e-3

Sweeps in one workdir share their data and their runs. Run the same command again to continue.
"""

from argparse import Namespace
from pathlib import Path

from tlm_jax.cli import console, parsing
from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import allocator
from tlm_jax.store import locking, storage


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_config_flags(parser, default="cpu")
    parser.flag("workdir", "The folder for the data, the runs and the tables.", required=True)
    parser.paths("task", "A column for each. task.metric may have a value for each.")
    parser.flag("study", "Named rows: a TOML file, or the name of a shipped one.", default="")
    values = {"nargs": "+", "action": "append", "metavar": ("KEY", "VALUE")}
    parser.flag("grid", "A row for each of these values.", **values)
    parser.flag("tune", "In every cell, the best of these values by dev.", **values)
    parser.flag("pretrained", "Add a row that fine-tunes this model.", default="")
    parser.flag("seeds", "Fine-tuning seeds for each setting.", type=int, default=3)
    parser.switch("whole_seeds", "Give each seed its own joint stage too.")
    parser.flag("name", "Of the tables' files. The study's, or else `results`.")


def run(flags: Namespace) -> None:
    if flags.seeds < 1:
        raise TlmError("--seeds must be at least 1.")

    allocator.keep_freed_memory()
    workdir = storage.resolve(flags.workdir)
    with locking.exclusive(workdir):
        console.show(_sweep(flags, workdir).rstrip())


def _sweep(flags: Namespace, workdir: str) -> str:
    """Returns the table."""
    from tlm_jax.study import studies, sweep_tables, sweeps
    from tlm_jax.study.sweep_folders import SweepDefaults

    defaults = SweepDefaults(workdir)
    cells = studies.plan(
        flags.config,
        flags.overrides,
        tasks=flags.task or (),
        study=flags.study,
        grid=flags.grid or (),
        tune=flags.tune or (),
        pretrained=flags.pretrained,
        settle=defaults.settle,
    )
    defaults.save()
    name = flags.name or Path(flags.study).stem
    outcomes = []
    for outcome in sweeps.run(cells, workdir, seeds=flags.seeds, whole_seeds=flags.whole_seeds):
        outcomes.append(outcome)
        table = sweep_tables.write(outcomes, workdir, name or "results")
    return table
