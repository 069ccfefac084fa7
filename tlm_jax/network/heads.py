"""The masked-language-model head and the task heads."""

import jax
import jax.numpy as jnp
from flax import nnx

from tlm_jax.network.dropout import Seed, dropout
from tlm_jax.network.layers import LayerFactory, gelu
from tlm_jax.network.products import product
from tlm_jax.network.spec import Spec
from tlm_jax.records.packing import Rows

_ACTIVATIONS = {"tanh": jnp.tanh, "gelu": gelu, "relu": jax.nn.relu}
POOLING_EPSILON = 1e-12  # an empty slot's mean is 0


class MlmHead(nnx.Module):
    def __init__(self, factory: LayerFactory) -> None:
        self.execution = factory.execution
        self.dense = factory.linear(factory.spec.width, factory.spec.width)
        self.norm = factory.norm()
        self.bias = nnx.Param(jnp.zeros(factory.spec.vocabulary_size))

    def scores(self, hidden_BPD: jax.Array, embeddings_CD: jax.Array) -> jax.Array:
        """float32 [N = B × P, C]: how well each of C candidates fits, however common it is."""
        x_BPD = self.norm(gelu(self.dense(hidden_BPD)))
        x_ND = x_BPD.reshape(-1, x_BPD.shape[-1])
        return product(x_ND, embeddings_CD.astype(x_ND.dtype).T, self.execution, to_float32=True)


def pool(spec: Spec, hidden_BLD: jax.Array, rows: Rows, slots: int) -> jax.Array:
    """float32 [B, M, D]: a vector for each of a row's first `slots` texts."""
    member_BML = rows.segments[:, None, :] == jnp.arange(1, slots + 1)[:, None]
    if spec.used_pooling == "cls":
        member_BML &= rows.positions[:, None, :] == 0
    total_BMD = jnp.matmul(
        member_BML.astype(hidden_BLD.dtype), hidden_BLD, preferred_element_type=jnp.float32
    )
    return total_BMD / jnp.maximum(1, member_BML.sum(-1, keepdims=True))


class TaskHead(nnx.Module):
    def __init__(self, factory: LayerFactory, outputs: int) -> None:
        spec = factory.spec
        self.spec = spec
        self.dense = factory.linear(spec.width, spec.width)
        if spec.architecture.head_norm:
            self.norm = factory.norm()
        self.out = factory.linear(spec.width, outputs, bias=True)
        self.out.dtype = jnp.float32  # bfloat16 would tie close logits

    def __call__(
        self, hidden_BLD: jax.Array, rows: Rows, slots: int, seed: Seed = None
    ) -> jax.Array:
        """float32 outputs [B, M, C], for each of a row's first `slots` texts."""
        x_BMD = pool(self.spec, hidden_BLD, rows, slots)
        if self.spec.used_pooling == "normed_mean":
            x_BMD = jax.nn.standardize(x_BMD, epsilon=POOLING_EPSILON)
        x_BMD = _ACTIVATIONS[self.spec.used_head_activation](self.dense(x_BMD))
        if self.spec.architecture.head_norm:
            x_BMD = self.norm(x_BMD)
        return self.out(dropout(x_BMD, self.spec.dropout, seed))


class TagHead(nnx.Module):
    """That of the family's token classifier: only ModernBERT's has a hidden layer."""

    def __init__(self, factory: LayerFactory, outputs: int) -> None:
        spec = factory.spec
        self.spec = spec
        if spec.architecture.head_norm:
            self.dense = factory.linear(spec.width, spec.width)
            self.norm = factory.norm()
        self.out = factory.linear(spec.width, outputs, bias=True)
        self.out.dtype = jnp.float32

    def __call__(
        self, hidden_BLD: jax.Array, rows: Rows, slots: int, seed: Seed = None
    ) -> jax.Array:
        """float32 outputs [B, L, C], for each token."""
        if self.spec.architecture.head_norm:
            activation = _ACTIVATIONS[self.spec.used_head_activation]
            hidden_BLD = self.norm(activation(self.dense(hidden_BLD)))
        return self.out(dropout(hidden_BLD, self.spec.dropout, seed))
