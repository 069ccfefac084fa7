"""Runs independent pieces of work on this machine's threads, or on Apache Beam's workers."""

import collections
import contextlib
import dataclasses
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tlm_jax.errors import TlmError, import_extra
from tlm_jax.store import storage

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_MEMORY_GB = 2.0
_BASELINE_BYTES = 300 << 20  # the interpreter, the compiler and the libraries
_SWITCH_SECONDS = 2e-4  # Python's 5 ms are as long as a small step on an accelerator


@dataclasses.dataclass(frozen=True)
class Resources:
    """Says what a data step may use. None of it changes the result.

    Attributes:
        threads: 0 for every core.
        memory_gb: the bound on the memory of a process.
        runner: the name of a Beam runner, or empty to work in this process.
        beam_options: Beam's own flags.
    """

    threads: int = 0
    memory_gb: float = DEFAULT_MEMORY_GB
    runner: str = ""
    beam_options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.threads < 0:
            raise TlmError(f"threads must be 0 (every core) or more, not {self.threads}.")
        if not self.memory_gb >= 0.5:
            raise TlmError(f"memory_gb must be at least 0.5, not {self.memory_gb}.")
        if self.beam_options and not self.runner:
            raise TlmError(f"Unknown flags: {' '.join(self.beam_options)}. See --help.")

    @property
    def cores(self) -> int:
        if self.threads:
            return self.threads
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1

    @property
    def spare_bytes(self) -> int:
        """Returns the memory that data may take."""
        return int(self.memory_gb * 1e9) - _BASELINE_BYTES

    def workers(self, bytes_each: int) -> int:
        """Returns how many pieces of work of this size may be under way at once."""
        return max(1, min(self.cores, self.spare_bytes // max(1, bytes_each)))


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 0
) -> Iterator[Result]:
    """Maps on threads, and yields in order. At most `workers + ahead` items are under way."""
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            if len(pending) == workers + ahead:
                yield pending.popleft().result()
            pending.append(pool.submit(function, item))
        while pending:
            yield pending.popleft().result()


@contextlib.contextmanager
def in_background(work: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Does the work on a thread, which hands the interpreter back quickly. Leaving waits for it."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(work)
    finally:
        sys.setswitchinterval(before)


def _report_mistakes(item: Item, function: Callable[[Item], Any], folder: str) -> None:
    # A runner would retry a user's mistake, and then bury the message in its own traceback.
    try:
        function(item)
    except TlmError as error:
        storage.write_json(f"{folder}/{uuid.uuid4().hex}.json", str(error))


def run_on_beam(
    name: str,
    function: Callable[[Item], Any],
    items: Sequence[Item],
    resources: Resources,
    scratch: str,
) -> None:
    """Calls `function` on each item, on Beam's workers. Results come back through storage."""
    if not items:
        return
    beam = import_extra("apache_beam", "beam", "--runner")
    errors = f"{scratch}/errors"
    storage.remove(errors)
    runner = resources.runner
    flags = list(resources.beam_options)
    if runner.lower() in ("direct", "directrunner", "fnapirunner"):
        # Under the name DirectRunner, Beam downloads and starts a separate program.
        runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    try:
        options = beam.options.pipeline_options.PipelineOptions([*flags, f"--runner={runner}"])
        pipeline = beam.Pipeline(options=options)
    except ValueError as error:
        raise TlmError(f"Beam refuses its options: {error}") from error
    with pipeline:
        _ = (
            pipeline
            | beam.Create(items, reshuffle=False)
            | beam.Reshuffle()
            | name >> beam.Map(_report_mistakes, function, errors)
        )
    if messages := sorted(storage.read_json(f"{errors}/{n}") for n in storage.names(errors)):
        raise TlmError(messages[0])
