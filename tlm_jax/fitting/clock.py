"""The time that a job has."""

import time

_AIM = 0.98  # of the time that was given, since to end late is worse than to end early


class Clock:
    def __init__(self, minutes: float, began: float) -> None:
        """`began` is a reading of `time.monotonic`."""
        self.seconds = 60 * minutes
        self._began = began

    def spent(self) -> float:
        return time.monotonic() - self._began

    def left(self) -> float:
        return _AIM * self.seconds - self.spent()

    def set(self, spent: float) -> None:
        """For a job that is continued."""
        self._began = time.monotonic() - spent
