"""Shows notices and progress bars on standard error."""

import contextlib
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

log = logging.getLogger("tlm_jax")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_whole_job: list[tqdm] = []  # the bar of `one_bar`, while there is one


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def excerpt(text: str, width: int = 80) -> str:
    """Returns the start of a text, on one line."""
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(printable(prefix + record.getMessage()), file=sys.stderr)


def show() -> None:
    """Turns notices and bars on. Library users get them by setting the logger's level to INFO."""
    log.handlers = [_AboveBars()]
    log.setLevel(logging.INFO)
    log.propagate = False


def bar(name: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """Returns a progress bar with the time remaining. It redraws rarely if it goes to a file."""
    name_phase(name)
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=name,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=sys.stderr.isatty(),
        disable=bool(_whole_job) or not log.isEnabledFor(logging.INFO),
    )


def name_phase(name: str) -> None:
    """Says on the bar of `one_bar`, if there is one, what the job is doing now."""
    for whole in _whole_job:
        whole.set_description_str(name, refresh=False)


@contextlib.contextmanager
def one_bar(seconds: float, spent: Callable[[], float]) -> Iterator[None]:
    """Takes the place of every other bar, in a job that is to take so many seconds."""
    whole = tqdm(
        total=seconds,
        desc="starting",
        bar_format="{desc:<12}{percentage:3.0f}%|{bar}|{postfix}",
        dynamic_ncols=sys.stderr.isatty(),
        leave=False,
        disable=not log.isEnabledFor(logging.INFO),
    )
    ended = threading.Event()

    def redraw() -> None:
        while not ended.wait(0.5 if sys.stderr.isatty() else 15):
            whole.n = min(seconds, spent())
            whole.set_postfix_str(f"{tqdm.format_interval(seconds - whole.n)} left")

    drawer = threading.Thread(target=redraw, daemon=True)
    drawer.start()
    _whole_job.append(whole)
    try:
        yield
    finally:
        _whole_job.pop()
        ended.set()
        drawer.join()
        whole.close()
