"""Draws a finished run's report.html again.

    tlm report --run RUN

It needs only the RUN.
"""

from argparse import Namespace

from tlm_jax.commands import cli, console


def add_flags(parser: cli.Parser) -> None:
    parser.flag("run", "A finished RUN.", required=True)


def run(flags: Namespace) -> None:
    from tlm_jax.report import page

    console.show(page.write(flags.run))
