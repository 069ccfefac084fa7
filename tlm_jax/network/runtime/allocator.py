"""Stops glibc from unmapping XLA's scratch memory after every step on a CPU.

Faulting it in again can take a third of a step. Only glibc's main arena can hold on to a block of
that size, and any thread that starts first makes another. Importing PyArrow starts one, so this
module imports nothing heavy and must be called before it.
"""

import ctypes
import glob
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def has_tpu() -> bool:
    """Whether a TPU's device files are here. Asking JAX would start its backends."""
    return bool(glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*"))


def gpu_count() -> int:
    """The NVIDIA GPUs whose device files are here."""
    return len(glob.glob("/dev/nvidia[0-9]*"))


def keep_freed_memory() -> None:
    """Does nothing beside an accelerator, whose host's many threads would queue for one arena."""
    if platform.libc_ver()[0] == "glibc" and not (has_tpu() or gpu_count()):
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
            mallopt(option, value)
