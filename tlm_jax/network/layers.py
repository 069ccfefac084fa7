"""The linear layers and norms that the encoder and the heads are made of."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from tlm_jax.network.products import product
from tlm_jax.network.spec import Execution, Spec

INIT_DEVIATION = 0.02


def gelu(x: jax.Array) -> jax.Array:
    """The exact one, as in BERT. XLA's `erf` is much cheaper than the `erfc` in `jax.nn.gelu`."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


@dataclasses.dataclass(frozen=True)
class LayerFactory:
    """Makes layers with an architecture's biases and norms, in an execution's precision."""

    spec: Spec
    execution: Execution
    rngs: nnx.Rngs

    def linear(
        self, inputs: int, outputs: int, *, scale: float = 1.0, bias: bool = False
    ) -> nnx.Linear:
        execution = self.execution
        return nnx.Linear(
            inputs,
            outputs,
            use_bias=bias or self.spec.architecture.biases,
            dtype=jnp.dtype(self.execution.dtype),
            dot_general=lambda x, kernel, *_, **__: product(x, kernel, execution),
            kernel_init=nnx.initializers.normal(INIT_DEVIATION * scale),
            rngs=self.rngs,
        )

    def table(self, entries: int) -> nnx.Embed:
        normal = nnx.initializers.normal(INIT_DEVIATION)
        return nnx.Embed(entries, self.spec.width, embedding_init=normal, rngs=self.rngs)

    def norm(self) -> nnx.LayerNorm:
        return nnx.LayerNorm(
            self.spec.width,
            epsilon=self.spec.norm_epsilon,
            use_bias=self.spec.architecture.biases,
            dtype=jnp.dtype(self.execution.dtype),
            rngs=self.rngs,
        )
