"""cuDNN's fused attention, with a mask that costs no gradient."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.cudnn import fused_attention_stablehlo


@contextlib.contextmanager
def _no_gradient_for_the_mask() -> Iterator[None]:
    """JAX hands cuDNN a mask as a bias, and jax 0.10 then asks for that bias's gradient.

    It would be a [B, 1, L, L] sum over the heads in every layer, which nothing reads and not every
    cuDNN can make. No argument declines it. jax 0.12 does not ask, and lacks this function.
    """
    module: Any = fused_attention_stablehlo
    original = getattr(module, "should_export_dbias", None)
    if original is None:
        yield
        return
    module.should_export_dbias = lambda *_: False
    try:
        yield
    finally:
        module.should_export_dbias = original


def attend(
    q_BLHK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, visible_B1LL: jax.Array
) -> jax.Array:
    with _no_gradient_for_the_mask():
        return jax.nn.dot_product_attention(
            q_BLHK, k_BLHK, v_BLHK, mask=visible_B1LL, implementation="cudnn"
        )
