"""The rule of sizes at several budgets, and at some of them the shapes on either side of its own.

Each run is a folder in --out, so the same command continues after a kill. Any --config.KEY=VALUE
flags go to every run.
"""

import argparse
import dataclasses
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import timing
from tlm_jax.config import scaling
from tlm_jax.config.scaling import Sizes
from tlm_jax.store import storage

_STRIDE = 1.1


def neighbours(sizes: Sizes) -> list[Sizes]:
    """The same budget, spent on the shapes that the rule gives next below and above its own."""
    own = sizes.layers, sizes.width
    budgets = (sizes.flops * _STRIDE**power for power in range(-50, 50))
    others = (scaling.sizes_for(flops, sizes.on_accelerator) for flops in budgets)
    shapes = {(other.layers, other.width) for other in others}
    below = max((shape for shape in shapes if shape < own), default=(own[0], own[1] // 2))
    above = min(shape for shape in shapes if shape > own)
    return [dataclasses.replace(sizes, layers=n, width=width) for n, width in (below, above)]


def _results(sizes: Sizes, task: str, out: Path, overrides: list[str]) -> dict[str, Any]:
    source, metric = task.rsplit(",", 1)
    name = f"{Path(source).name}-{sizes.flops:.2g}-{sizes.layers}x{sizes.width}"
    workdir = out / f"{name}-{storage.digest(overrides)}"
    if not (workdir / "results.json").exists():
        values = sizes.values() | {"task.path": source, "task.metric": metric}
        command = [sys.executable, "-m", "tlm_jax.main", "--config=quick", f"--workdir={workdir}"]
        command += [f"--config.{key}={value}" for key, value in values.items()]
        subprocess.run([*command, *overrides], check=True, stdout=sys.stderr)
    return storage.read_json(str(workdir / "results.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", required=True, metavar="TASK,METRIC")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--flops", nargs="*", type=float, default=[6e11, 2.5e12, 1e13, 7e13])
    parser.add_argument("--neighbours_at", nargs="*", type=float, default=[2.5e12, 1e13])
    parser.add_argument("--accelerator", action="store_true", help="take an accelerator's sizes")
    flags, overrides = parser.parse_known_args()
    names = [Path(task.rsplit(",", 1)[0]).name for task in flags.tasks]
    scores = (f"{name} {column}" for name in names for column in ("dev", "test", "seconds"))
    timing.print_header("FLOPs", "shape", "the rule's", *scores)
    for flops in flags.flops:
        own = scaling.sizes_for(flops, flags.accelerator)
        for sizes in [own, *(neighbours(own) if flops in flags.neighbours_at else ())]:
            cells = [f"{flops:.2g}", f"{sizes.layers} × {sizes.width}", "yes" * (sizes == own)]
            for task in flags.tasks:
                found = _results(sizes, task, flags.out, overrides)
                cells += [f"{found['dev']:.1f}", f"{found['test']:.1f}", f"{found['seconds']:.0f}"]
            timing.print_row(cells)


if __name__ == "__main__":
    main()
