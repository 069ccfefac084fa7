"""The product of activations and a kernel, in the form that is fastest on the device."""

import jax
import jax.numpy as jnp

from tlm_jax.network.spec import Execution


@jax.custom_vjp
def _on_cpu(x_NI: jax.Array, kernel_IO: jax.Array) -> jax.Array:
    return x_NI @ kernel_IO


def _on_cpu_backward(saved: tuple[jax.Array, ...], slope_NO: jax.Array) -> tuple[jax.Array, ...]:
    # XLA hands a product with a transposed left side to a slower library. So the narrower side is
    # transposed in memory, and barriers keep that from being folded back into the product.
    x_NI, kernel_IO = saved
    keep = jax.lax.optimization_barrier
    if x_NI.shape[1] <= slope_NO.shape[1]:
        return slope_NO @ kernel_IO.T, keep(keep(x_NI.T) @ slope_NO)
    return slope_NO @ kernel_IO.T, keep(keep(slope_NO.T) @ x_NI).T


_on_cpu.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _on_cpu_backward)


def product(
    x: jax.Array, kernel_IO: jax.Array, execution: Execution, *, to_float32: bool = False
) -> jax.Array:
    """`x @ kernel`, computed on two axes whatever the shape of `x`."""
    x_NI = x.reshape(-1, x.shape[-1])
    if execution.on_cpu and x.dtype == jnp.float32:
        y_NO = _on_cpu(x_NI, kernel_IO)
    else:
        dtype = jnp.float32 if to_float32 else x.dtype
        y_NO = jnp.matmul(x_NI, kernel_IO, preferred_element_type=dtype)
    return y_NO.reshape(*x.shape[:-1], -1)
