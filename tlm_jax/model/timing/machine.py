"""Measures in a second how fast this machine is. Real training steps are timed later."""

import collections
import dataclasses
import timeit
from collections.abc import Callable

import numpy as np
import threadpoolctl
from jax.sharding import Mesh

from tlm_jax.network.runtime import hardware, hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.store.runners import Resources

_REFERENCE_SECONDS = 0.024  # of `_count_words` on a Zen 3 EPYC, where all our costs were measured
_REFERENCE_CORES = 2
_MOST_CORES = 8  # a small job's steps gain little from more
_MATRIX_SIZE = 512
_CORES_POWER = 0.65  # two cores do 1.6 times the work of one
_SHARE_OF_PEAK = 0.45  # that a training step reaches on one core
# Assumed, of the measured peak. If it is off by a factor of two, the width is off by a tenth.
_SHARE_OF_ACCELERATOR = 0.2


@dataclasses.dataclass(frozen=True)
class Machine:
    """
    Attributes:
        slowness: the time of work on one core, over its time on the reference machine.
        parallel_slowness: the same for work that takes every core.
        flops: those that training may be expected to do in a second, on all of the devices.
        row_shards: the ways that a batch is split.
    """

    slowness: float
    parallel_slowness: float
    flops: float
    on_accelerator: bool = False
    row_shards: int = 1


def _count_words() -> None:
    collections.Counter(str(number * number % 9973) for number in range(100_000))


def _seconds(work: Callable[[], object], times: int) -> float:
    """Takes the mean and not the best, since whatever else runs here will slow the job too."""
    work()
    return timeit.timeit(work, number=times) / times


def _cpu_flops(speedup: float) -> float:
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    with threadpoolctl.threadpool_limits(1):  # on a busy machine, threads wait for each other
        peak = 2 * _MATRIX_SIZE**3 / _seconds(lambda: matrix @ matrix, 60)
    return _SHARE_OF_PEAK * peak * speedup * hosts.count()


def measure(mesh: Mesh, dtype: str) -> Machine:
    """Measures this host's cores and one of its devices, and takes the others to be alike."""
    slowness = _seconds(_count_words, 10) / _REFERENCE_SECONDS
    speedup = min(Resources().cores, _MOST_CORES) ** _CORES_POWER
    on_accelerator = meshes.is_accelerator(mesh)
    if on_accelerator:
        flops = _SHARE_OF_ACCELERATOR * hardware.measure_peak(mesh, dtype)
    else:
        flops = _cpu_flops(speedup)
    parallel_slowness = slowness * _REFERENCE_CORES**_CORES_POWER / speedup
    return Machine(slowness, parallel_slowness, flops, on_accelerator, meshes.row_shards(mesh))
