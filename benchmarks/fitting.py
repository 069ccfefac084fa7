"""`tlm fit` beside the linear model and the peers of `peers.py`: test scores and times.

Each result is stored in --out as it arrives, so the same command continues after a kill.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

import tlm_jax
from benchmarks import peers, timing
from tlm_jax.config import schema
from tlm_jax.model.scoring import evaluating
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.read.tasks import reading
from tlm_jax.store import storage

Result = dict[str, Any]


def _remembered(path: Path, measure: Callable[[], Result]) -> Result:
    if not path.exists():
        began = time.monotonic()
        storage.write_json(str(path), measure() | {"wall": time.monotonic() - began})
    return storage.read_json(str(path))


def _with_few_rows(source: str, rows: int, seed: int, folder: Path) -> str:
    """Writes a random sample of train, an eighth as many rows of dev, and the whole of test."""
    task = reading.read_task(source, schema.TaskOptions())
    random = np.random.default_rng(seed)
    for name, examples in task.splits.items():
        most = {"train": rows, "dev": rows // 8}.get(name, len(examples))
        lines = []
        for row in sorted(random.permutation(len(examples))[:most]):
            text, pair, label = examples[row]
            fields = {"text": text, "label": label} | ({"text_pair": pair} if pair else {})
            lines.append(orjson.dumps(fields) + b"\n")
        storage.write_bytes(str(folder / f"{name}.jsonl"), b"".join(lines))
    return str(folder)


def _ours(source: str, metric: str, flags: argparse.Namespace, workdir: Path) -> Result:
    """The whole command, with nothing left in its cache from the task before.

    With `--rows` it is given one file of so many rows, and is then scored on the task's own test.
    """
    task = f"{source}/train.jsonl" if flags.rows else source
    command = [sys.executable, Path(__file__).parents[1] / "tools/fit.py", task, "--overwrite"]
    command += ["--metric", metric, "--minutes", str(flags.minutes), "--workdir", workdir]
    command += [f"--corpus={source}" for source in flags.corpus]
    command += ["--init_from", flags.init_from] if flags.init_from else []
    storage.remove(str(workdir))
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(
            command, check=True, stdout=sys.stderr, env=os.environ | {"TLM_CACHE": cache}
        )
    results = storage.read_json(str(workdir / "results.json"))
    if not flags.rows:
        return results
    model = tlm_jax.load(workdir)
    scored = evaluating.evaluate(model, f"{source}/test.jsonl", None, schema.TaskOptions())
    intervals = {"score": scored["interval"]}
    return results | {"test": scored["scores"][metric], "intervals": intervals, "baseline": None}


def _peer(name: str, source: str, metric: str, flags: argparse.Namespace) -> Result:
    task = TaskData.of_task(reading.read_task(source, schema.TaskOptions(), metric), metric)
    splits = task.marked(task.sketch("train"), as_published=False).splits
    guess = peers.PEERS[name](splits, metric, flags)
    return {"test": None if guess is None else splits["test"].scores(guess)[metric]}


def _cell(result: Result) -> str:
    return "" if result["test"] is None else f"{result['test']:.1f} ({result['wall']:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", required=True, metavar="TASK,METRIC")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--corpus", nargs="*", default=[])
    parser.add_argument("--init_from", default="")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rows", type=int, default=0, help="of train; 0 takes all")
    parser.add_argument("--sample", type=int, default=0, help="seeds the choice of those rows")
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--autotune_seconds", type=int, default=300, help="fastText's own default")
    parser.add_argument("--static_model", default="minishlab/potion-base-8M", help="model2vec's")
    flags = parser.parse_args()
    timing.print_header("task", "metric", "linear", "tlm fit", "95% interval", "kept", *flags.peers)
    for source, metric in (task.rsplit(",", 1) for task in flags.tasks):
        name = Path(source).name
        folder = flags.out / f"{name}-{metric}-{flags.rows or 'all'}-{flags.sample}"
        if flags.rows:
            source = _with_few_rows(source, flags.rows, flags.sample, folder / name)
        case = f"{flags.minutes:g}-minutes-{storage.digest([*flags.corpus, flags.init_from])}"
        ours = _remembered(
            folder / f"{case}.json", functools.partial(_ours, source, metric, flags, folder / case)
        )
        setup = storage.digest([flags.autotune_seconds, flags.static_model, flags.minutes])
        others = [
            _remembered(
                folder / f"{peer}-{setup}.json",
                functools.partial(_peer, peer, source, metric, flags),
            )
            for peer in flags.peers
        ]
        interval = "{:.1f} to {:.1f}".format(*ours["intervals"]["score"])
        linear = f"{ours['baseline']['test']:.1f}" if ours["baseline"] else ""
        timing.print_row(
            [name, metric, linear, _cell(ours), interval, ours["choice"], *map(_cell, others)]
        )


if __name__ == "__main__":
    main()
