"""Ends a process whose training has stopped moving, so that a scheduler can start the job again.

JAX notices a host that has died. It does not notice one that is alive and stuck, on a disk or in
a collective, and the others then wait for it inside XLA, where no exception can reach them.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

import jax
from jax.sharding import Mesh

EXIT_STATUS = 75  # EX_TEMPFAIL in sysexits.h: the same command may well succeed
_MORE_MINUTES_IF_SLOW = 60.0
_TICK_SECONDS = 0.25
_SECONDS_TO_PRINT = 5


def _end_process(message: str) -> None:
    # Standard error may be the very thing that is stuck, so the exit does not depend on the write.
    writer = threading.Thread(target=os.write, args=(2, f"\n{message}\n".encode()), daemon=True)
    writer.start()
    writer.join(_SECONDS_TO_PRINT)
    os._exit(EXIT_STATUS)


class Watchdog:
    """Each `expect` says that the work before it is done. There is no limit before the first."""

    def __init__(self, minutes: float = 0.0) -> None:
        self._minutes = minutes
        self._lock = threading.Lock()
        self._work = ""
        self._allowed_minutes = float("inf")
        self._waited_seconds = 0.0

    def expect(self, work: str, *, slow: bool = False) -> None:
        """`slow` work, such as compiling or saving, gets an hour more than a step does."""
        with self._lock:
            self._work = work
            self._allowed_minutes = self._minutes + (_MORE_MINUTES_IF_SLOW if slow else 0.0)
            self._waited_seconds = 0.0

    def _tick(self) -> str | None:
        """What to tell the user, if the wait is now too long.

        Counting ticks, and not reading a clock, leaves out the time that a job spends suspended.
        """
        with self._lock:
            self._waited_seconds += _TICK_SECONDS
            if self._waited_seconds <= 60 * self._allowed_minutes:
                return None
            return (
                f"has waited {self._allowed_minutes:g} minutes for {self._work}, so a host or a "
                "device has stalled. Run the same command to continue from the last checkpoint. "
                "If the work is only slow, raise device.stall_minutes."
            )

    def _watch(self, host: int, finished: threading.Event) -> None:
        while not finished.wait(_TICK_SECONDS):
            if complaint := self._tick():
                _end_process(f"error: Host {host} {complaint}")


@contextlib.contextmanager
def watching(minutes: float, mesh: Mesh) -> Iterator[Watchdog]:
    """It never fires with a limit of 0, or in one process on a CPU, which waits for nobody."""
    watchdog = Watchdog(minutes)
    alone = jax.process_count() == 1 and mesh.devices.flat[0].platform == "cpu"
    finished = threading.Event()
    if minutes and not alone:
        arguments = jax.process_index(), finished
        threading.Thread(target=watchdog._watch, args=arguments, daemon=True).start()
    try:
        yield watchdog
    finally:
        finished.set()
