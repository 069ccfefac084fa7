"""How fast one thread builds training batches, beside the first release in the same run.

    git worktree add RELEASE 0bac638
    python -m benchmarks.feeding --release RELEASE --records RECORDS [RECORDS ...]

Each version runs in a process of its own, and the two take turns on the same steps. It fails if
any batch differs. Every RECORDS folder gives its selected text, if it has any, and its tasks.
"""

import argparse
import hashlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


class Case(NamedTuple):
    """A stream, and the first of `hosts` equal shares of each batch of `size` rows."""

    name: str
    records: str
    task: int | None
    packed: bool
    size: int
    length: int
    hosts: int


_streams: dict[Case, Any] = {}  # of a worker


def use_checkout(path: str) -> None:
    """Makes a worker import `tlm_jax` from there."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "tlm_jax"]:
        del sys.modules[name]
    sys.path.insert(0, path)


def open_stream(case: Case) -> Any:
    from tlm_jax.records import packing, store, streams

    records = store.Records(case.records)
    if case.task is None:
        examples = records.external
        scheme = None
    else:
        examples = records.tasks[case.task].splits["train"]
        scheme = records.tasks[case.task].scheme
    tokens = records.vocabulary
    layout = packing.Layout(case.length, case.packed, tokens.pad or 0, tokens.sep, scheme)
    return streams.stream(examples, layout, (0, 0))


def feed(case: Case, steps: range, clock: str) -> tuple[float, str]:
    """The seconds that a worker spends in `stream.batch`, and a hash of the batches."""
    if case not in _streams:
        _streams.clear()
        _streams[case] = open_stream(case)
    stream = _streams[case]
    now = CLOCKS[clock]
    seconds = 0.0
    digest = hashlib.sha256()
    for step in steps:
        rows = (step * case.size + np.arange(case.size // case.hosts)).tolist()
        start = now()
        batch = stream.batch(rows)
        seconds += now() - start
        for array in (*batch.rows, batch.examples, batch.targets):
            digest.update(f"{array.dtype} {array.shape}".encode())
            digest.update(array)
    return seconds, digest.hexdigest()


def cases(path: str) -> Iterator[Case]:
    """The shapes of `tpu.py`, which packs, and of `paper.py`, which does not."""
    from tlm_jax.records.store import Records

    records = Records(path)
    sources: dict[int | None, str] = {}
    if records.counts["external"]["records"]:
        sources[None] = "selected text"
    for number, task in enumerate(records.tasks):
        sources[number] = (
            f"{task.name}: {task.scheme.kind}{', pairs' if task.scheme.paired else ''}"
        )
    for task_number, name in sources.items():
        for packed, length in ((True, 256), (False, 128)):
            for hosts in (1, 8):
                yield Case(name, path, task_number, packed, 256, length, hosts)


def compare(
    case: Case, workers: list[ProcessPoolExecutor], steps: int, rounds: int, clock: str
) -> list[float]:
    """Each worker's median seconds for a batch, after a round that is not counted."""
    seconds: list[list[float]] = [[] for _ in workers]
    for first in range(0, (rounds + 1) * steps, steps):
        digests = set()
        for worker, times in zip(workers, seconds, strict=True):
            spent, digest = worker.submit(feed, case, range(first, first + steps), clock).result()
            times.append(spent / steps)
            digests.add(digest)
        if len(digests) > 1:
            sys.exit(f"The batches differ in steps {first} to {first + steps - 1} of {case}.")
    return [statistics.median(times[1:]) for times in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", required=True, type=Path, help="a checkout of the release")
    parser.add_argument("--records", required=True, nargs="+")
    parser.add_argument("--steps", type=int, default=32, help="in a round, times the hosts")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    flags = parser.parse_args()
    if not (flags.release / "tlm_jax" / "records" / "streams.py").is_file():
        parser.error(f"{flags.release} is not a checkout of tlm-jax.")
    spawn = multiprocessing.get_context("spawn")
    workers = [
        ProcessPoolExecutor(1, spawn, use_checkout, (str(checkout.resolve()),))
        for checkout in (flags.release, Path(__file__).parents[1])
    ]
    timing.print_header("stream", "batch", "hosts", "release, ms", "now, ms", "ratio")
    for path in flags.records:
        for case in cases(path):
            old, new = compare(case, workers, flags.steps * case.hosts, flags.rounds, flags.clock)
            shape = f"{case.size} × {case.length}{', packed' if case.packed else ''}"
            figures = [f"{old * 1e3:.2f}", f"{new * 1e3:.3f}", f"{old / new:.1f}×"]
            timing.print_row([case.name, shape, case.hosts, *figures])


if __name__ == "__main__":
    main()
