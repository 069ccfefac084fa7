"""Scores `tlm fit` and its peers on tasks of entities, each in the same minutes.

    python -m benchmarks.spans TASK… --minutes 10 --corpus 'corpus/*.jsonl.zst'

A TASK is a folder with train.conll, dev.conll and test.conll: a word, a tab and an IOB2 tag on
each line. The peers need the extra `peers`. seqeval scores them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from seqeval.metrics.sequence_labeling import get_entities

from benchmarks import span_peers


def _sentences(path: str) -> list[span_peers.Sentence]:
    blocks = Path(path).read_text().strip().split("\n\n")
    lines = ([line.split("\t") for line in block.split("\n")] for block in blocks)
    return [([word for word, _ in its], [tag for _, tag in its]) for its in lines]


def _of_peer(name: str, task: str, minutes: float) -> dict[str, object]:
    splits = {split: _sentences(f"{task}/{split}.conll") for split in ("train", "dev", "test")}
    tagger = span_peers.PEERS[name](splits, 60 * minutes)
    return {split: span_peers.f1(tagger, splits[split]) for split in ("dev", "test")}


def calibration_error(run: str, task: str) -> float:
    """Returns the mean gap between confidence and accuracy on test, in ten bins."""
    lines = Path(run, "test_predictions.jsonl").read_text().splitlines()
    gaps = np.zeros(10)
    count = 0
    for line, (words, tags) in zip(lines, _sentences(f"{task}/test.conll"), strict=True):
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        true = {(starts[a], starts[b + 1] - 1, label) for label, a, b in get_entities(tags)}
        for span in json.loads(line)["spans"]:
            is_right = (span["start"], span["end"], span["label"]) in true
            gaps[int(10 * span["confidence"])] += span["confidence"] - is_right
            count += 1
    return 100 * abs(gaps).sum() / max(1, count)


def _of_fit(task: str, flags: argparse.Namespace) -> dict[str, object]:
    """An empty cache makes it compile, and count its vectors, within the minutes."""
    with tempfile.TemporaryDirectory() as folder:
        run = f"{flags.out or folder}/{Path(task).name}"
        command = [sys.executable, "tools/fit.py", task, f"--minutes={flags.minutes}"]
        command += [f"--workdir={run}", *(f"--corpus={corpus}" for corpus in flags.corpus)]
        environment = os.environ | {"TLM_CACHE": f"{folder}/cache"}
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment)
        results = json.loads(Path(run, "results.json").read_text())
        results["calibration_error"] = calibration_error(run, task)
    keys = "dev", "test", "test_as_published", "choice", "baseline", "network", "calibration_error"
    return {key: results.get(key) for key in keys}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    systems = ["fit", *span_peers.PEERS]
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--corpus", action="append", default=[])
    parser.add_argument("--out", help="A folder to keep the runs of fit in.")
    flags = parser.parse_args()
    for task in flags.tasks:
        for name in flags.systems:
            began = time.monotonic()
            found = _of_fit(task, flags) if name == "fit" else _of_peer(name, task, flags.minutes)
            facts = {"task": Path(task).name, "system": name, "seconds": time.monotonic() - began}
            print(json.dumps(facts | found), flush=True)


if __name__ == "__main__":
    main()
