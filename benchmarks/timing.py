"""Timing on a noisy machine, and tables of the results."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def take_turns(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The median seconds of each. They alternate, so that a slow minute falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(0.2)  # the threads of the one before spin for a while
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(names)
    print_row(["---"] * len(names))
