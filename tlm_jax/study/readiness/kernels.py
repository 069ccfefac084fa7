"""Compares each attention kernel's outputs and gradients with plain attention in float32."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config.schema import DeviceOptions
from tlm_jax.errors import TlmError
from tlm_jax.network import attention
from tlm_jax.network.runtime import devices
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.spec import Execution, Spec

# With no TPU, splash runs in an interpreter, which shows that this JAX can still build it.
BY_PLATFORM = {"tpu": ("plain", "splash"), "gpu": ("plain", "cudnn"), "cpu": ("plain", "splash")}

# Of the rows in any recipe, and of those that `fit` may choose. A kernel may fail at only one.
LENGTHS = (64, 96, 128, 160, 192, 224, 256, 512)
_LENGTHS_ON_A_CPU = (256,)  # which trains with the plain kernel, whatever the length

_ROWS_A_DEVICE = 2
_HEADS = 2
_HEAD_SIZE = 64
_WINDOW = 16
_SPEC = Spec("modern", 64, 1, _HEADS * _HEAD_SIZE, _HEADS, 64, max(LENGTHS), 1e-5)
_TOLERANCE = 0.02  # bfloat16 alone is off by about 0.005, and a wrong mask by over 0.3


def _inputs(mesh: Mesh, length: int) -> Any:
    """Queries, keys, values and the outputs' slope, for rows of two texts and some padding."""
    size = _ROWS_A_DEVICE * meshes.row_shards(mesh)
    own = meshes.own_rows(mesh, size)
    random = np.random.default_rng(own.tolist())
    arrays = random.standard_normal((4, len(own), length, _HEADS, _HEAD_SIZE), np.float32)
    first_end_B1 = random.integers(length // 12, 3 * length // 4, (len(own), 1))
    place_L = np.arange(length)
    ends = [place_L < first_end_B1, place_L < length - length // 16]
    segments_BL = np.select(ends, [1, 2], 0).astype(np.int32)
    return meshes.put_rows((tuple(arrays), segments_BL), mesh, size)


def _outputs_and_gradients(
    execution: Execution, arrays: Any, segments_BL: jax.Array, window: int | None
) -> list[jax.Array]:
    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        q, k, v = (x.astype(execution.dtype) for x in (q, k, v))
        return attention.attend(q, k, v, segments_BL, execution, window=window).astype(jnp.float32)

    q, k, v, slope = arrays
    outputs, backward = jax.vjp(attend, q, k, v)
    return [outputs, *backward(slope)]


def _errors(execution: Execution, mesh: Mesh, length: int) -> np.ndarray:
    """[2 windows, the outputs and 3 gradients]: the norm of the difference, over the true norm."""
    reference = dataclasses.replace(execution, dtype="float32", kernel="plain")

    def compare(arrays: Any, segments_BL: jax.Array, window: int | None) -> jax.Array:
        found = _outputs_and_gradients(execution, arrays, segments_BL, window)
        with jax.default_matmul_precision("highest"):
            wanted = _outputs_and_gradients(reference, arrays, segments_BL, window)
        pairs = zip(found, wanted, strict=True)
        return jnp.sqrt(jnp.array([((x - y) ** 2).sum() / (y**2).sum() for x, y in pairs]))

    compiled = jax.jit(compare, static_argnums=2, out_shardings=meshes.replicated(mesh))
    arrays, segments_BL = _inputs(mesh, length)
    return np.array([compiled(arrays, segments_BL, window) for window in (None, _WINDOW)])


def _described(errors: np.ndarray) -> str:
    outputs, gradients = errors[:, 0].max(), errors[:, 1:].max()
    return f"in bfloat16, outputs are off by {outputs:.1e} and gradients by {gradients:.1e}"


def check(kernel: str, mesh: Mesh, lengths: Sequence[int] = ()) -> dict[str, Any]:
    """A length that the kernel cannot take is no fault, as training then takes the plain one."""
    options = DeviceOptions(dtype="bfloat16", attention=kernel)
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    by_length = {}
    for length in lengths or (_LENGTHS_ON_A_CPU if on_cpu else LENGTHS):
        try:
            execution, _ = devices.choose_execution(
                options, _SPEC, mesh, [length], [_ROWS_A_DEVICE]
            )
        except TlmError as error:
            refusal = error
            continue
        errors = by_length[length] = _errors(execution, mesh, length)
        if not (errors < _TOLERANCE).all():
            raise TlmError(
                f"at {length} tokens {_described(errors)}, where {_TOLERANCE} is allowed."
            )
    if not by_length:
        return {"detail": f"not used here: {refusal}"}
    errors = np.concatenate(list(by_length.values()))
    detail = f"at {', '.join(map(str, by_length))} tokens {_described(errors)}"
    return {
        "detail": f"{detail} (interpreted)" if execution.interpret else detail,
        "output_error": float(errors[:, 0].max()),
        "gradient_error": float(errors[:, 1:].max()),
    }
