"""Loads a real `tlm serve` process with many clients, and reports its errors, memory and speed.

Each client keeps one connection, and sends one text as soon as its last is answered. The clients
share the machine with the server. The exit status is 1 if any request failed.
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import numpy as np
import psutil

from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading

TOOL = Path(__file__).parents[1] / "tools" / "serve.py"
PERIODS = 6


class Load:
    """Holds the seconds that each answer took, and counts the errors by their cause."""

    def __init__(self, url: str, bodies: Iterator[bytes]) -> None:
        self.url = url
        self.bodies = bodies
        self.latencies: list[float] = []
        self.errors: Counter[str] = Counter()

    async def client(self, deadline: float) -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)) as session:
            while (start := time.perf_counter()) < deadline:
                try:
                    async with session.post(self.url, data=next(self.bodies)) as response:
                        await response.read()
                except (aiohttp.ClientError, TimeoutError) as error:
                    self.errors[type(error).__name__] += 1
                    continue
                if response.status == 200:
                    self.latencies.append(time.perf_counter() - start)
                else:
                    self.errors[f"status {response.status}"] += 1


async def measure(load: Load, server: psutil.Process, clients: int, seconds: float) -> float:
    """Prints the server's memory as the clients run, and returns the seconds that they took."""
    timing.print_header("seconds", "answers", "errors", "resident MB")
    start = time.perf_counter()
    running = asyncio.gather(*(load.client(start + seconds) for _ in range(clients)))
    for period in range(PERIODS + 1):
        await asyncio.sleep(start + seconds * period / PERIODS - time.perf_counter())
        elapsed = f"{time.perf_counter() - start:.1f}"
        megabytes = f"{server.memory_info().rss / 1e6:.0f}"
        timing.print_row([elapsed, len(load.latencies), load.errors.total(), megabytes])
    await running
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a run or an ONNX folder")
    parser.add_argument("--task", required=True, help="its training texts are sent")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    flags = parser.parse_args()
    examples = reading.read_task(flags.task, schema.TaskOptions()).splits["train"]
    texts = [row.text if row.pair is None else [row.text, row.pair] for row in examples]
    bodies = itertools.cycle([json.dumps({"text": text}).encode() for text in texts])

    command = [sys.executable, str(TOOL), flags.model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = server.stdout.readline() if server.stdout else ""
            if not ready:
                raise SystemExit("The server did not start.")
            load = Load(f"{ready.split()[-1]}/predict", bodies)
            process = psutil.Process(server.pid)
            seconds = asyncio.run(measure(load, process, flags.clients, flags.seconds))
        finally:
            server.terminate()

    if load.latencies:
        median, p99 = np.percentile(load.latencies, [50, 99]) * 1000
        rate = f"{len(load.latencies) / seconds:,.0f}"
        print()
        timing.print_header("clients", "errors", "requests/s", "median ms", "99th percentile ms")
        timing.print_row([flags.clients, load.errors.total(), rate, f"{median:.1f}", f"{p99:.1f}"])
    if load.errors or server.returncode:
        raise SystemExit(f"Errors: {dict(load.errors)}. The server's status: {server.returncode}.")


if __name__ == "__main__":
    main()
