"""Runs `fit` with sizes and times that a test chooses."""

import contextlib
from unittest import mock

import jax

from tlm_jax.fitting import clock, machine, sizes
from tlm_jax.training import loop


@contextlib.contextmanager
def pretend(step_seconds=5.0, report=False):
    """A tiny network on a machine whose clock stands still, so that no test depends on time."""
    time_steps = loop.StageLoop.time_steps

    def timed(self, weights, seconds):
        return dict.fromkeys(time_steps(self, weights, 0), step_seconds)

    with (
        mock.patch.object(clock.Clock, "spent", lambda self: 0.0),
        mock.patch.object(machine, "measure", lambda: machine.Machine(1.0, 1.0, 1e8)),
        mock.patch.object(sizes, "_SHAPES", (sizes._Shape(0, 2, 32, 48, 4, 384, 6e-3),)),
        mock.patch.object(sizes, "_VECTOR_SIZE", 16),
        mock.patch.object(loop.StageLoop, "time_steps", timed),
        mock.patch("tlm_jax.runtime.devices.find", lambda _: jax.devices()[:1]),
        contextlib.nullcontext() if report else mock.patch("tlm_jax.report.page.complete"),
    ):
        yield
