"""Draws a finished run's report.html again. It needs only the RUN."""

import _checkout  # noqa: F401

from tlm_jax.commands import cli


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.flag("run", "A finished RUN.", required=True)
    flags = parser.parse_args()

    from tlm_jax.report import page

    cli.show(page.write(flags.run))


if __name__ == "__main__":
    cli.run(main)
