"""Runs a job that has minutes, with sizes and times that a test chooses."""

import contextlib
from unittest import mock

import jax

from tlm_jax.config import scaling
from tlm_jax.model.timing import costs, machine
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training import loop
from tlm_jax.store import clock


class _Tiny(scaling.Sizes):
    mlp_width = 48


_CHANGES = {"width": 32, "joint_batch": 4, "finetune_batch": 4}
_CHANGES |= {"joint_rate": 6e-3, "finetune_rate": 0.75 * 6e-3}
TINY = _Tiny(**vars(scaling.sizes_for(scaling.QUICK_FLOPS)) | _CHANGES)


@contextlib.contextmanager
def pretend(step_seconds=5.0, report=False, now=lambda: 0.0, folds=False, devices=1):
    """A tiny network on a machine whose clock stands still, so that no test depends on time."""
    time_steps = loop.StageLoop.time_steps

    def timed(self, weights, seconds):
        return dict.fromkeys(time_steps(self, weights, 0), step_seconds)

    def measure(mesh, dtype):
        return machine.Machine(1.0, 1.0, 1e9, meshes.is_accelerator(mesh), meshes.row_shards(mesh))

    with (
        mock.patch.object(clock, "now", now),
        mock.patch.object(machine, "measure", measure),
        mock.patch.object(costs, "rule_for", lambda *_: TINY),
        mock.patch.object(costs, "has_time_for_folds", lambda *_: folds),
        mock.patch.object(loop.StageLoop, "time_steps", timed),
        mock.patch("tlm_jax.network.runtime.devices.find", lambda _: jax.devices()[:devices]),
        contextlib.nullcontext() if report else mock.patch("tlm_jax.jobs.report.page.complete"),
    ):
        yield


def no_joint_stage():
    return mock.patch.object(costs, "_FEWEST_JOINT_SECONDS", 1e9)
