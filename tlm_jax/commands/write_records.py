"""Tokenizes a task and its selection into TFRecords.

The config says which vocabulary to use, and takes --config.KEY=VALUE flags.
"""

import sys

import _checkout  # noqa: F401

from tlm_jax.commands import cli
from tlm_jax.config import loading
from tlm_jax.io import artifacts
from tlm_jax.pipeline import data_steps
from tlm_jax.records import store, writing


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.paths("selection", "A SELECTION, or files of selected text. None for the task alone.")
    parser.flag("top_k", "Keep only the passages ranked within this K.")
    parser.paths("task", "A folder of splits, or one file.", required=True)
    parser.flag("config", "A config file, or the name of a shipped one.", required=True)
    parser.flag("out", "The RECORDS folder.", required=True)
    cli.add_task_flags(parser)
    cli.add_work_flags(parser, threads=False)
    overrides, arguments = loading.split_overrides(sys.argv[1:])
    flags, beam_options = parser.parse_known_args(arguments)
    overrides |= {f"task.{name}": value for name, value in cli.task_options(flags).items()}
    data_steps.write_records(
        flags.task,
        loading.load_config(flags.config, overrides),
        flags.out,
        selection=flags.selection or overrides.get("selection.path"),
        top_k=flags.top_k or overrides.get("selection.top_k"),
        overwrite=flags.overwrite,
        runner=flags.runner,
        beam_options=beam_options,
    )
    cli.show(writing.summary(artifacts.load(flags.out, store.FORMAT)))


if __name__ == "__main__":
    cli.run(main)
