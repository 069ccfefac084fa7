"""Trains a text classifier by task-driven language modelling, from raw text to a test score.

    tlm train --config cpu --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

`python -m tlm_jax.main` is the same job. Run the same command again to continue. With
--config.minutes=N it keeps to that time, and needs no corpus.
"""

from argparse import Namespace
from pathlib import Path

from tlm_jax.cli import console, parsing
from tlm_jax.config import loading
from tlm_jax.network.runtime import allocator


def _default_workdir(config: str) -> str:
    file, _, argument = config.partition(":")
    words = [Path(file).stem, *argument.split(",")]
    return "runs/" + "-".join(filter(None, words))


def add_flags(parser: parsing.Parser) -> None:
    parsing.add_config_flags(parser)
    parser.flag("workdir", "The RUN folder, local or gs://. runs/CONFIG if not given.")
    parser.switch("overwrite", "Train afresh, and replace data that other inputs made.")
    parsing.add_host_flags(parser)


def run(flags: Namespace) -> None:
    settings = loading.load_settings(flags.config, flags.overrides)
    workdir = flags.workdir or _default_workdir(flags.config)

    allocator.keep_freed_memory()
    from tlm_jax.cli import summaries
    from tlm_jax.jobs import job
    from tlm_jax.network.runtime import hosts

    hosts.start(flags.coordinator, flags.num_processes, flags.process_id)
    results = job.run(settings, workdir, overwrite=flags.overwrite)
    if hosts.is_leader():
        console.show(summaries.of_run(results, workdir))
