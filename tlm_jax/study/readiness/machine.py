"""What a bug report needs to say of a machine."""

import collections
import importlib.metadata
import os
import platform
import re
from typing import Any

import jax
from jax.sharding import Mesh

from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import allocator
from tlm_jax.store.runners import Resources

_PACKAGES = re.compile(
    r"tlm.jax|jax|jaxlib|jax.cuda\d+.plugin|nvidia.(cudnn|nccl).*|libtpu|flax|optax"
    r"|orbax.checkpoint|numpy|numba|tokenizers"
)
_VARIABLES = ("XLA_FLAGS", "JAX_PLATFORMS", "LIBTPU_INIT_ARGS", "CUDA_VISIBLE_DEVICES")


def software() -> dict[str, Any]:
    installed = {found.name or "": found.version for found in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in sorted(installed) if _PACKAGES.fullmatch(name)}
    return {
        "system": f"{platform.platform()}, {Resources().cores} cores",
        "versions": {"python": platform.python_version(), **versions},
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def hardware(mesh: Mesh) -> dict[str, Any]:
    return {
        "platform": mesh.devices.flat[0].platform,
        "devices": dict(collections.Counter(device.device_kind for device in mesh.devices.flat)),
        "hosts": jax.process_count(),
        "mesh": dict(mesh.shape),
    }


def check_no_accelerator_is_idle(mesh: Mesh) -> None:
    """JAX falls back on the CPU with no more than a warning."""
    if mesh.devices.flat[0].platform != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return
    if allocator.has_tpu():
        raise TlmError("This machine has a TPU that JAX does not find. Install the tpu extra.")
    if allocator.gpu_count():
        raise TlmError("This machine has a GPU that JAX does not find. Install the cuda extra.")
