"""Lets a tool run from a checkout in which only `requirements.txt` is installed."""

import sys
from pathlib import Path

_root = Path(__file__).resolve().parents[1]
if (_root / "pyproject.toml").exists():
    sys.path.insert(0, str(_root))
