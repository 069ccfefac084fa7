"""Turns a request to end the process into a flag, so that training can save first."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """SIGTERM or Ctrl-C sets the event. A second Ctrl-C interrupts at once."""
    stop = threading.Event()

    def handle(number: int, _: Any) -> None:
        if number == signal.SIGINT and stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                before = signal.signal(number, handle) or signal.SIG_DFL
                stack.callback(signal.signal, number, before)
        yield stop
