"""What verifying an index costs, beside a search of it, in CPU seconds with its files in cache.

A process verifies each file once. A search reads the postings, and a selection the passages too.
"""

import argparse
import functools
import time
from collections.abc import Callable

from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading
from tlm_jax.select import index, search, shards
from tlm_jax.store import artifacts, storage


def least_cpu_seconds(work: Callable[[], object], rounds: int) -> str:
    seconds = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return f"{min(seconds):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", required=True)
    parser.add_argument("--task", required=True)
    parser.add_argument("--top_k", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    folder = artifacts.load(flags.index, index.FORMAT)
    task = reading.read_task(flags.task, schema.TaskOptions())
    texts = [example.text for example in task.splits["train"]]
    timing.print_header("work", "CPU seconds")
    for suffix in shards.SUFFIXES:
        names = [name for name in folder.checksums if name.endswith(suffix)]
        megabytes = sum(storage.size(f"{folder.path}/{name}") for name in names) / 1e6
        seconds = least_cpu_seconds(functools.partial(folder.verify, names), flags.rounds)
        timing.print_row([f"verify {megabytes:,.0f} MB of {suffix}", seconds])
    opened = index.Index(flags.index)
    search.top_k(opened, texts[:2], flags.top_k, 1)  # compiles, and verifies
    find = functools.partial(search.top_k, opened, texts, flags.top_k, 1)
    timing.print_row([f"search {len(texts):,} queries", least_cpu_seconds(find, flags.rounds)])


if __name__ == "__main__":
    main()
