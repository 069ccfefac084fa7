"""Compares each attention kernel's outputs and gradients with plain attention in float32."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config.schema import DeviceOptions
from tlm_jax.errors import TlmError
from tlm_jax.model import attention
from tlm_jax.model.spec import Execution, Spec
from tlm_jax.runtime import devices
from tlm_jax.runtime import mesh as meshes

# With no TPU, splash runs in an interpreter, which shows that this JAX can still build it.
BY_PLATFORM = {"tpu": ("plain", "splash"), "gpu": ("plain", "cudnn"), "cpu": ("plain", "splash")}

_ROWS_A_DEVICE = 2
_LENGTH = 256
_HEADS = 2
_HEAD_SIZE = 64
_WINDOW = 16
_SPEC = Spec("modern", 64, 1, _HEADS * _HEAD_SIZE, _HEADS, 64, _LENGTH, 1e-5)
_TOLERANCE = 0.02  # bfloat16 alone is off by about 0.005, and a wrong mask by over 0.3


def _inputs(mesh: Mesh) -> Any:
    """Queries, keys, values and the outputs' slope, for rows of two texts and some padding."""
    size = _ROWS_A_DEVICE * meshes.row_shards(mesh)
    own = meshes.own_rows(mesh, size)
    random = np.random.default_rng(own.tolist())
    arrays = random.standard_normal((4, len(own), _LENGTH, _HEADS, _HEAD_SIZE), np.float32)
    first_end_B1 = random.integers(20, 200, (len(own), 1))
    place_L = np.arange(_LENGTH)
    segments_BL = np.select([place_L < first_end_B1, place_L < 240], [1, 2], 0).astype(np.int32)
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


def _errors(execution: Execution, mesh: Mesh) -> np.ndarray:
    """[2 windows, the outputs and 3 gradients]: the norm of the difference, over the true norm."""
    reference = dataclasses.replace(execution, dtype="float32", kernel="plain")

    def compare(arrays: Any, segments_BL: jax.Array, window: int | None) -> jax.Array:
        found = _outputs_and_gradients(execution, arrays, segments_BL, window)
        with jax.default_matmul_precision("highest"):
            wanted = _outputs_and_gradients(reference, arrays, segments_BL, window)
        pairs = zip(found, wanted, strict=True)
        return jnp.sqrt(jnp.array([((x - y) ** 2).sum() / (y**2).sum() for x, y in pairs]))

    compiled = jax.jit(compare, static_argnums=2, out_shardings=meshes.replicated(mesh))
    arrays, segments_BL = _inputs(mesh)
    return np.array([compiled(arrays, segments_BL, window) for window in (None, _WINDOW)])


def check(kernel: str, mesh: Mesh) -> dict[str, Any]:
    """A kernel that this machine cannot use is no fault, as training then takes the plain one."""
    options = DeviceOptions(dtype="bfloat16", attention=kernel)
    try:
        execution, _ = devices.choose_execution(options, _SPEC, mesh, [_LENGTH], [_ROWS_A_DEVICE])
    except TlmError as error:
        return {"detail": f"not used here: {error}"}
    errors = _errors(execution, mesh)
    outputs = float(errors[:, 0].max())
    gradients = float(errors[:, 1:].max())
    detail = f"in bfloat16, outputs are off by {outputs:.1e} and gradients by {gradients:.1e}"
    if not (errors < _TOLERANCE).all():
        raise TlmError(f"{detail}, where {_TOLERANCE} is allowed.")
    if execution.interpret:
        detail += " (interpreted)"
    return {"detail": detail, "output_error": outputs, "gradient_error": gradients}
