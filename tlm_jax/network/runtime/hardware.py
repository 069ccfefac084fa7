"""How fast the devices can multiply matrices, which utilisation is a share of."""

import dataclasses
import time

import jax
import numpy as np
from jax.sharding import Mesh

_GIVE_UP_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Chip:
    """The maker's figures: dense bfloat16 FLOP/s and memory. JAX calls it by one of `kinds`."""

    peak_flops: float
    memory_gib: int
    kinds: tuple[str, ...]


TPUS = {
    "v4": Chip(275e12, 32, ("TPU v4",)),
    "v5e": Chip(197e12, 16, ("TPU v5 lite", "TPU v5e")),
    "v5p": Chip(459e12, 95, ("TPU v5", "TPU v5p")),
    "v6e": Chip(918e12, 32, ("TPU v6 lite", "TPU v6e")),
}
GPUS = {
    "A100": Chip(312e12, 80, ("NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-40GB")),
    "H100": Chip(989e12, 80, ("NVIDIA H100 80GB HBM3",)),
}


@jax.jit
def _square(x: jax.Array) -> jax.Array:
    return x @ x


def measure_peak(mesh: Mesh, dtype: str) -> float:
    """FLOP/s of the mesh, from the best of a few large products on one of this host's devices."""
    device = mesh.local_devices[0]
    on_cpu = device.platform == "cpu"
    size = 1536 if on_cpu else 8192
    x = jax.device_put(np.random.default_rng(0).random((size, size), np.float32), device).astype(
        dtype
    )
    _square(x).block_until_ready()
    times: list[float] = []
    while len(times) < 8 and sum(times) < _GIVE_UP_SECONDS:
        start = time.perf_counter()
        _square(x).block_until_ready()
        times.append(time.perf_counter() - start)
    # A product on one CPU device already takes all of its host's cores.
    return 2 * size**3 / min(times) * (jax.process_count() if on_cpu else mesh.size)


def peak_flops(mesh: Mesh, dtype: str) -> float:
    """The maker's figure for a chip that we know, and otherwise a measured one."""
    for chip in (TPUS | GPUS).values():
        if mesh.local_devices[0].device_kind in chip.kinds:
            return chip.peak_flops * mesh.size
    return measure_peak(mesh, dtype)
