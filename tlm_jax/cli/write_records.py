"""Tokenizes a task and its selection into TFRecords.

    tlm write-records --selection SELECTION --task TASK --config cpu --out RECORDS

The config says which vocabulary to use. Word vectors are counted in --config.index=INDEX.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.config import loading, tracking
from tlm_jax.jobs import data_steps
from tlm_jax.records import store, writing
from tlm_jax.store import artifacts


def add_flags(parser: parsing.Parser) -> None:
    parser.paths("selection", "A SELECTION, or files of selected text. None for the task alone.")
    parser.flag("top_k", "Keep only the passages ranked within this K.")
    parser.paths("task", "A folder of splits, or one file.", required=True)
    parsing.add_config_flags(parser)
    parser.flag("out", "The RECORDS folder.", required=True)
    parsing.add_task_flags(parser)
    parsing.add_work_flags(parser, threads=False)


def run(flags: Namespace) -> None:
    task_keys = {f"task.{name}": value for name, value in parsing.given_task_flags(flags).items()}
    overrides = flags.overrides | task_keys
    data_steps.write_records(
        flags.task,
        tracking.as_config(loading.load_settings(flags.config, overrides)),
        flags.out,
        selection=flags.selection or overrides.get("selection.path"),
        top_k=flags.top_k or overrides.get("selection.top_k"),
        overwrite=flags.overwrite,
        runner=flags.runner,
        beam_options=flags.beam_options,
    )
    console.show(writing.summary(artifacts.load(flags.out, store.FORMAT)))
