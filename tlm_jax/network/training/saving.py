"""When a stage saves: by the first host's clock, unless `checkpoint.every` counts the steps."""

import contextlib
import math
from collections.abc import Iterator

from tlm_jax.network.runtime import hosts
from tlm_jax.store import clock

_FEWEST_SECONDS = 60.0
_MOST_SECONDS = 1800.0
_TRAINING_OVER_SAVING = 50


class SaveTimes:
    """Every host must make the same calls. They meet only at the few steps where the clock is read.

    Each reading names the step of the next, at most twice as far from the last save.
    """

    def __init__(self, every: int | None, step: int) -> None:
        self._every = every
        self._restart(step, _FEWEST_SECONDS)

    def _restart(self, step: int, seconds: float) -> None:
        self._saved = step
        self._next_reading = step + 1
        self._began = clock.now()
        self._seconds = seconds

    def is_due(self, done: int) -> bool:
        if self._every:
            return done % self._every == 0
        if done < self._next_reading:
            return False
        taken = done - self._saved
        spent = max(1e-9, clock.now() - self._began)
        ahead = hosts.gather(min(taken, math.ceil(taken * (self._seconds / spent - 1))))[0]
        self._next_reading = done + ahead
        return ahead <= 0

    @contextlib.contextmanager
    def saving(self, step: int) -> Iterator[None]:
        """The longer that a save holds training up, the later the next one comes."""
        began = clock.now()
        yield
        seconds = _TRAINING_OVER_SAVING * (clock.now() - began)
        self._restart(step, min(_MOST_SECONDS, max(_FEWEST_SECONDS, seconds)))
