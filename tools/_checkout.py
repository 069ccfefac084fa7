"""Lets a tool run from a checkout in which only `requirements.txt` is installed."""

import sys
from pathlib import Path


def main(command: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tlm_jax.cli import launcher

    launcher.main(command)
