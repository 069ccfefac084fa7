"""Measures in half a second how fast this machine is. Real training steps are timed later."""

import collections
import dataclasses
import timeit
from collections.abc import Callable

import numpy as np
import threadpoolctl

from tlm_jax.network.runtime import allocator
from tlm_jax.store.runners import Resources

_REFERENCE_SECONDS = 0.024  # of `_count_words` on a Zen 3 EPYC, where all our costs were measured
_REFERENCE_CORES = 2
_MOST_CORES = 8  # a small job's steps gain little from more
_MATRIX_SIZE = 512
_CORES_POWER = 0.65  # two cores do 1.6 times the work of one
_SHARE_OF_PEAK = 0.45  # that a training step reaches on one core
_ACCELERATOR_FLOPS = 3e12  # a guess. It sets only the model's shape.


@dataclasses.dataclass(frozen=True)
class Machine:
    """
    Attributes:
        slowness: the time of work on one core, over its time on the reference machine.
        parallel_slowness: the same for work that takes every core.
        flops: those that training may be expected to do in a second.
    """

    slowness: float
    parallel_slowness: float
    flops: float


def _count_words() -> None:
    collections.Counter(str(number * number % 9973) for number in range(100_000))


def _seconds(work: Callable[[], object], times: int) -> float:
    """Takes the mean and not the best, since whatever else runs here will slow the job too."""
    work()
    return timeit.timeit(work, number=times) / times


def _has_accelerator() -> bool:
    if not (allocator.has_tpu() or allocator.gpu_count()):
        return False  # asking JAX would fix its number of CPU devices
    import jax

    return jax.default_backend() != "cpu"


def measure() -> Machine:
    slowness = _seconds(_count_words, 10) / _REFERENCE_SECONDS
    speedup = min(Resources().cores, _MOST_CORES) ** _CORES_POWER
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    with threadpoolctl.threadpool_limits(1):  # on a busy machine, threads wait for each other
        peak = 2 * _MATRIX_SIZE**3 / _seconds(lambda: matrix @ matrix, 60)
    return Machine(
        slowness,
        slowness * _REFERENCE_CORES**_CORES_POWER / speedup,
        _ACCELERATOR_FLOPS if _has_accelerator() else _SHARE_OF_PEAK * peak * speedup,
    )
