"""Finds the devices, and chooses how to compute on them."""

import contextlib
import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from tlm_jax.config.schema import DeviceOptions, Settings, StageOptions
from tlm_jax.errors import TlmError
from tlm_jax.network import attention
from tlm_jax.network.runtime import allocator
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.store import storage
from tlm_jax.store.runners import Resources

_CPU_DEVICES = 4  # each device holds and updates all of the weights
_MAX_SPLIT_WIDTH = 256
_FUSED_KERNELS = {"tpu": "splash", "gpu": "cudnn"}


def keep_libtpu_offline() -> None:
    """Where libtpu is installed only to compile, stops it from calling a cloud metadata server."""
    switches = {
        "TPU_SKIP_MDS_QUERY": "1",
        "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_WORKER_ID": "0",
        "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    }
    for name, value in switches.items():
        os.environ.setdefault(name, value)


def prepare() -> None:
    """What must be set before JAX starts its backends."""
    if not allocator.has_tpu():
        keep_libtpu_offline()


def split_cpu(width: int, stages: Iterable[StageOptions]) -> None:
    """Makes up to four devices of four cores or more, unless the user has chosen a count.

    A small model's operations are too short to share among many cores, and its rows are not. Two
    cores do better on one device, as two devices keep waiting for each other.
    """
    by_flag = "device_count" in os.environ.get("XLA_FLAGS", "")
    chosen = by_flag or jax.config.values["jax_num_cpu_devices"] > 0
    if chosen or width > _MAX_SPLIT_WIDTH or jax.distributed.is_initialized():
        return
    rows = (stage.batch_size // stage.accumulation for stage in stages if stage.steps)
    cores = Resources().cores
    count = math.gcd(cores, _CPU_DEVICES, *rows) if cores >= _CPU_DEVICES else 1
    with contextlib.suppress(RuntimeError):  # the caller has used JAX already
        jax.config.update("jax_num_cpu_devices", count)


def enable_compilation_cache() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_dir("xla")))


def find(options: DeviceOptions) -> list[Any]:
    """Every device of the run, or an error if they are not of the kind that was asked for."""
    wanted = options.platform
    try:
        devices = jax.devices("cpu" if wanted == "cpu" else None)
    except RuntimeError as error:
        raise TlmError(f"JAX cannot start its devices: {error}") from error
    found = devices[0].platform
    if wanted not in ("auto", found) and (wanted != "accelerator" or found == "cpu"):
        extra = {"gpu": "cuda", "tpu": "tpu"}.get(wanted, "tpu or cuda")
        raise TlmError(
            f"device.platform is {wanted}, but JAX finds only a {found.upper()}. Install the "
            f"{extra} extra of tlm-jax, or pass --config.device.platform={found} to run here."
        )
    return devices


def start(settings: Settings) -> Mesh:
    """Starts JAX's backends, and lays out the devices. Join the other hosts first.

    Until a job has called this, nothing in it may ask JAX for a device, as that fixes them all.
    """
    if settings.mesh == Settings().mesh and not settings.init_from:
        split_cpu(settings.model.width, settings.stages.values())
    if settings.device.compilation_cache:
        enable_compilation_cache()
    return meshes.build(settings.mesh, settings.model, find(settings.device))


def dtype_for(options: DeviceOptions, mesh: Mesh) -> str:
    if options.dtype != "auto":
        return options.dtype
    return "bfloat16" if meshes.is_accelerator(mesh) else "float32"


def _cudnn_failure(shape_BLHK: tuple[int, ...]) -> str | None:
    """Only compiling shows whether this cuDNN, on this GPU, takes one device's share of a pass."""
    x = jax.ShapeDtypeStruct(shape_BLHK, jnp.bfloat16)
    segments = jax.ShapeDtypeStruct(shape_BLHK[:2], jnp.int32)

    def total(q: jax.Array, k: jax.Array, v: jax.Array, segments: jax.Array) -> jax.Array:
        return attention.attend(q, k, v, segments, Execution(kernel="cudnn")).sum()

    try:
        jax.jit(jax.grad(total, argnums=(0, 1, 2))).lower(x, x, x, segments).compile()
    except Exception as error:  # its checks raise half a dozen kinds
        reason = str(error).strip().partition("\n")[0] or repr(error)
        return f"cuDNN refuses it ({reason})"
    return None


def _obstacle(
    kernel: str, spec: Spec, dtype: str, mesh: Mesh, lengths: Sequence[int], rows: Sequence[int]
) -> str | None:
    if spec.attention_dropout:
        return f"the {kernel} kernel has no attention dropout"
    if kernel == "splash":
        if any(length % attention.SPLASH_BLOCK for length in lengths):
            return f"splash needs lengths that are multiples of {attention.SPLASH_BLOCK}"
        return None
    if dtype != "bfloat16":
        return "cuDNN needs bfloat16"
    heads = spec.heads // mesh.shape["tensor"]
    for count, length in sorted(set(itertools.product(rows, lengths))):
        if failure := _cudnn_failure((count, length, heads, spec.head_size)):
            return failure
    return None


def choose_execution(
    options: DeviceOptions,
    spec: Spec,
    mesh: Mesh,
    lengths: Sequence[int],
    rows: Sequence[int] = (1,),
) -> tuple[Execution, str]:
    """How to compute on the mesh's devices, and a phrase that says why that attention kernel.

    `rows` are the numbers of rows that one device will compute at once, from `mesh.rows_a_pass`.
    cuDNN is tried with each, so with none the choice needs no real device.
    """
    kind = mesh.devices.flat[0].platform
    dtype = dtype_for(options, mesh)
    plain = Execution(dtype, remat=options.remat, scan=kind != "cpu", mesh=mesh)
    asked = options.attention != "auto"
    kernel: Any = options.attention if asked else _FUSED_KERNELS.get(kind, "plain")
    if kernel == "plain":
        return plain, "device.attention asks for it" if asked else "a CPU has no fused kernel"
    if obstacle := _obstacle(kernel, spec, dtype, mesh, lengths, rows):
        if asked:
            raise TlmError(f"device.attention={kernel} cannot be used: {obstacle}.")
        return plain, obstacle
    interpret = kernel == "splash" and kind != "tpu"
    allowed = f"this is a {kind.upper()} and the recipe allows it"
    why = "device.attention asks for it" if asked else allowed
    return dataclasses.replace(plain, kernel=kernel, interpret=interpret), why
