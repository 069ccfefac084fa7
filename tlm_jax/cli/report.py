"""Draws a finished run's report.html again.

    tlm report --run RUN

It needs only the RUN.
"""

from argparse import Namespace

from tlm_jax.cli import console, parsing
from tlm_jax.store import artifacts, locking


def add_flags(parser: parsing.Parser) -> None:
    parser.flag("run", "A finished RUN.", required=True)


def run(flags: Namespace) -> None:
    from tlm_jax.jobs.report import page
    from tlm_jax.model.runs.run import FORMAT, Run

    path = artifacts.load(flags.run, FORMAT).path
    with locking.exclusive(path):
        console.show(page.write(Run(path)))
