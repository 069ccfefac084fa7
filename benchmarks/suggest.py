"""Labels a task in rounds that `tlm suggest` picks, beside the same numbers of random rows.

The task's training split is the pool, and its labels stand in for the user's. Each fit is the real
`fit`, with the task's own dev and test. With the default minutes it keeps the linear model.
"""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import orjson

import tlm_jax
from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading
from tlm_jax.read.tasks.reading import Example, Task
from tlm_jax.study import suggesting

ROUNDS = (200, 300, 400, 500, 600, 700, 750)
RANDOM = (750, 1000)


def _fit(task: Task, train: list[Example], folder: Path, minutes: float) -> dict[str, Any]:
    folder.mkdir()
    for name, examples in (task.splits | {"train": train}).items():
        rows = (orjson.dumps({"text": e.text, "label": e.label}) + b"\n" for e in examples)
        (folder / f"{name}.jsonl").write_bytes(b"".join(rows))
    return tlm_jax.fit(folder, minutes=minutes, metric="accuracy", workdir=f"{folder}-run")


def _one_seed(task: Task, seed: int, minutes: float, scratch: Path) -> dict[str, Any]:
    pool = [
        task.splits["train"][n]
        for n in np.random.default_rng(seed).permutation(len(task.splits["train"]))
    ]
    by_text = {example.text: example for example in pool}
    found = {}
    train = pool[: ROUNDS[0]]
    for rows, following in zip(ROUNDS, [*ROUNDS[1:], 0], strict=True):
        results = found[f"{rows} suggested"] = _fit(task, train, scratch / f"s{rows}", minutes)
        if following:
            chosen = suggesting.choose(tlm_jax.load(results["workdir"]), by_text, following - rows)
            train = train + [by_text[str(candidate.text)] for candidate in chosen]
    for rows in RANDOM:
        found[f"{rows} random"] = _fit(task, pool[:rows], scratch / f"r{rows}", minutes)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=0.6)
    flags = parser.parse_args()
    logging.getLogger("tlm_jax").setLevel(logging.ERROR)
    timing.print_header("task", "labelled rows", "dev", "test", "kept")
    for source in flags.tasks:
        task = reading.read_task(source, schema.TaskOptions())
        seeds = []
        for seed in range(flags.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                seeds.append(_one_seed(task, seed, flags.minutes, Path(scratch)))
        for name in seeds[0]:
            scores = ([found[name][split] for found in seeds] for split in ("dev", "test"))
            cells = [f"{np.mean(its):.1f} ± {np.std(its):.1f}" for its in scores]
            timing.print_row([task.name, name, *cells, seeds[0][name]["choice"]])


if __name__ == "__main__":
    main()
