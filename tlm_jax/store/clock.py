"""The time that a job's minutes are measured in."""

import contextlib
import time
from collections.abc import Iterator

_command_began: list[float] = []  # one reading, if this process is a command


def now() -> float:
    return time.monotonic()


@contextlib.contextmanager
def of_command() -> Iterator[None]:
    """Makes a job's minutes count from now, so that they include the command's slow imports."""
    _command_began[:] = [now()]
    try:
        yield
    finally:
        _command_began.clear()


def job_began() -> float:
    """Returns when the command began, for its first job, and otherwise the time now."""
    return _command_began.pop() if _command_began else now()
