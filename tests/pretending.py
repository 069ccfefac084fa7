"""Runs a job that has minutes, with sizes and times that a test chooses."""

import contextlib
from unittest import mock

import jax

from tlm_jax.model.timing import machine, sizes
from tlm_jax.network.training import loop
from tlm_jax.store import clock

SHAPE = sizes.Shape(0, 2, 32, 48, 4, 384, 6e-3)


@contextlib.contextmanager
def pretend(step_seconds=5.0, report=False, now=lambda: 0.0, folds=False):
    """A tiny network on a machine whose clock stands still, so that no test depends on time."""
    time_steps = loop.StageLoop.time_steps

    def timed(self, weights, seconds):
        return dict.fromkeys(time_steps(self, weights, 0), step_seconds)

    with (
        mock.patch.object(clock, "now", now),
        mock.patch.object(machine, "measure", lambda: machine.Machine(1.0, 1.0, 1e9)),
        mock.patch.object(sizes, "_SHAPES", (SHAPE,)),
        mock.patch.object(sizes, "has_time_for_folds", lambda *_: folds),
        mock.patch.object(loop.StageLoop, "time_steps", timed),
        mock.patch("tlm_jax.network.runtime.devices.find", lambda _: jax.devices()[:1]),
        contextlib.nullcontext() if report else mock.patch("tlm_jax.jobs.report.page.complete"),
    ):
        yield


def no_joint_stage():
    return mock.patch.object(sizes, "_FEWEST_JOINT_SECONDS", 1e9)
