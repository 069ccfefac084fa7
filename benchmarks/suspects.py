"""Flips some of a task's training labels at random, and counts those among the top suspects."""

import argparse
import csv
import io
import time

import numpy as np
import sklearn.feature_extraction.text
import sklearn.svm  # noqa: F401  so that no time counts the imports

from tlm_jax.config import schema
from tlm_jax.model.linear import suspects
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.read.tasks import reading
from tlm_jax.records import originals


def measure(task: reading.Task, share: float, seed: int) -> str:
    rng = np.random.default_rng(seed)
    table = originals.of(task, "train")
    assert table is not None
    true = TaskData.of_task(task, task.scheme.metrics[0]).splits["train"].truth
    flipped = rng.choice(len(true), round(share * len(true)), replace=False)
    noisy = true.copy()
    classes = task.scheme.outputs
    noisy[flipped] = (true[flipped] + rng.integers(1, classes, len(flipped))) % classes
    began = time.process_time()
    rows = suspects.rows_in(task.scheme, table)
    data = suspects.as_csv(task.scheme, table, noisy[:, None].tolist(), rows) or b""
    seconds = time.process_time() - began
    labels = {(r["file"], str(r["line"])): r["label"] for r in table.take(flipped).to_pylist()}
    top = list(csv.DictReader(io.StringIO(data.decode())))[: len(flipped)]
    hits = [row for row in top if (row["file"], row["line"]) in labels]
    mended = sum(row["proposed"] == labels[row["file"], row["line"]] for row in hits)
    return (
        f"seed {seed}: {len(hits) / len(flipped):.1%} of the top {len(flipped):,} were flipped, "
        f"and {mended / max(1, len(hits)):.1%} of those get their label back. "
        f"{rows:,} rows took {seconds:.1f} s of CPU."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="A task with one class for each text.")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    task = reading.read_task(flags.task, schema.TaskOptions())
    for seed in range(flags.seeds):
        print(measure(task, flags.share, seed), flush=True)


if __name__ == "__main__":
    main()
