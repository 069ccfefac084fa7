"""Attention that stays within each text of a row, in plain XLA or through a fused kernel."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from tlm_jax.network import cudnn
from tlm_jax.network.dropout import Seed, dropout
from tlm_jax.network.spec import ROW_AXES, Execution

SPLASH_BLOCK = 128  # the length must be a multiple of it


def rotary_frequencies(head_size: int, base: float) -> np.ndarray:
    return (base ** -(np.arange(0, head_size, 2) / head_size)).astype(np.float32)


def rotary_angles(
    positions_BL: jax.Array, head_size: int, base: float
) -> tuple[jax.Array, jax.Array]:
    frequencies = rotary_frequencies(head_size, base)
    angles = np.arange(positions_BL.shape[1], dtype=np.float32)[:, None] * frequencies
    cos = jnp.asarray(np.cos(angles))
    sin = jnp.asarray(np.sin(angles))
    return cos[positions_BL, None], sin[positions_BL, None]


def rotate(x_BLHK: jax.Array, angles: tuple[jax.Array, jax.Array]) -> jax.Array:
    first, second = jnp.split(x_BLHK, 2, axis=-1)
    cos, sin = angles
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.astype(x_BLHK.dtype)


def _visible_B1LL(segments_BL: jax.Array, window: int | None) -> jax.Array:
    # Padding sees padding, so that no row of the softmax is empty.
    visible = segments_BL[:, None, :, None] == segments_BL[:, None, None, :]
    place = jnp.arange(segments_BL.shape[1])
    return visible if window is None else visible & (abs(place[:, None] - place) <= window)


def weights(
    q_BLHK: jax.Array, k_BLHK: jax.Array, segments_BL: jax.Array, window: int | None
) -> jax.Array:
    """float32 [B, H, L queries, L keys]."""
    q_BHLK = q_BLHK.swapaxes(1, 2) * q_BLHK.shape[-1] ** -0.5
    k_BHLK = k_BLHK.swapaxes(1, 2)
    logits = jnp.einsum("bhqk,bhlk->bhql", q_BHLK, k_BHLK, preferred_element_type=jnp.float32)
    return jax.nn.softmax(jnp.where(_visible_B1LL(segments_BL, window), logits, -1e30))


def _splash(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    segments_BL: jax.Array,
    window: int | None,
    interpret: bool,
) -> jax.Array:
    """On one device's share of the rows and heads."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # slow to import

    _, length, heads, size = q.shape
    shape = (length, length)
    mask = (
        splash.FullMask(shape) if window is None else splash.LocalMask(shape, (window, window), 0)
    )
    block = next(n * SPLASH_BLOCK for n in (4, 2, 1) if length % (n * SPLASH_BLOCK) == 0)
    blocks = splash.BlockSizes(
        block_q=block,
        block_kv=block,
        block_q_dkv=block,
        block_kv_dkv=block,
        use_fused_bwd_kernel=True,
    )
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
    )
    q, k, v = (x.swapaxes(1, 2) for x in (q * size**-0.5, k, v))  # the kernel does not scale
    return jax.vmap(kernel)(q, k, v, splash.SegmentIds(segments_BL, segments_BL)).swapaxes(1, 2)


def _cudnn(
    q: jax.Array, k: jax.Array, v: jax.Array, segments_BL: jax.Array, window: int | None
) -> jax.Array:
    """On one device's share of the rows and heads."""
    return cudnn.attend(q, k, v, _visible_B1LL(segments_BL, window))


def _on_each_device(
    kernel: Callable[..., jax.Array], mesh: Mesh | None
) -> Callable[..., jax.Array]:
    """XLA cannot split splash. JAX's rule for splitting cuDNN ties neither k nor the mask to q."""
    if mesh is None:
        return kernel
    split = PartitionSpec(ROW_AXES, None, "tensor")
    specs = (split, split, split, PartitionSpec(ROW_AXES))
    return jax.shard_map(kernel, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)


def attend(
    q_BLHK: jax.Array,
    k_BLHK: jax.Array,
    v_BLHK: jax.Array,
    segments_BL: jax.Array,
    execution: Execution,
    *,
    window: int | None = None,
    rate: float = 0.0,
    seed: Seed = None,
) -> jax.Array:
    """`window` is how far a token sees to either side. Only the plain kernel has dropout."""
    if execution.kernel == "splash":
        kernel = functools.partial(_splash, window=window, interpret=execution.interpret)
        return _on_each_device(kernel, execution.mesh)(q_BLHK, k_BLHK, v_BLHK, segments_BL)
    if execution.kernel == "cudnn":
        kernel = functools.partial(_cudnn, window=window)
        return _on_each_device(kernel, execution.mesh)(q_BLHK, k_BLHK, v_BLHK, segments_BL)
    weights_BHLL = weights(q_BLHK, k_BLHK, segments_BL, window).astype(v_BLHK.dtype)
    return (dropout(weights_BHLL, rate, seed) @ v_BLHK.swapaxes(1, 2)).swapaxes(1, 2)
