"""Draws a finished run's report.html again.

    tlm report --run RUN

It needs only the RUN.
"""

from argparse import Namespace

from tlm_jax.commands import cli, console
from tlm_jax.io import artifacts, locking


def add_flags(parser: cli.Parser) -> None:
    parser.flag("run", "A finished RUN.", required=True)


def run(flags: Namespace) -> None:
    from tlm_jax.report import page
    from tlm_jax.runs import run_folder

    path = artifacts.load(flags.run, run_folder.FORMAT).path
    with locking.exclusive(path):
        console.show(page.write(path))
