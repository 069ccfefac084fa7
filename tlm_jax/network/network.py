"""An encoder with its heads, and the view of it as a pure function of a tree of weights."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.network.embedding import FIXED
from tlm_jax.network.encoder import Encoder
from tlm_jax.network.heads import MlmHead, TagHead, TaskHead
from tlm_jax.network.layers import LayerFactory
from tlm_jax.network.spec import Execution, Spec

Weights = dict[str, Any]  # nested, under `encoder`, `mlm` and `heads`; this is what is stored


def head_name(task: int) -> str:
    return f"task_{task}"


def trainable(weights: Weights) -> Weights:
    return {
        name: trainable(part) if isinstance(part, dict) else part
        for name, part in weights.items()
        if name != FIXED
    }


def merged(weights: Weights, changes: Weights) -> Weights:
    """`weights`, with those of its arrays replaced that `changes` has too."""
    result = dict(weights)
    for name in weights.keys() & changes.keys():
        part = changes[name]
        result[name] = merged(weights[name], part) if isinstance(part, dict) else part
    return result


class Transformer(nnx.Module):
    def __init__(self, network: "Network", rngs: nnx.Rngs) -> None:
        factory = LayerFactory(network.spec, network.execution, rngs)
        self.encoder = Encoder(network.spec, network.execution, rngs)
        if network.mlm:
            self.mlm = MlmHead(factory)
        self.heads = nnx.Dict(
            {
                head_name(i): (TagHead if i in network.tagging else TaskHead)(factory, n)
                for i, n in enumerate(network.outputs)
            }
        )

    def mlm_logits(self, hidden_BPD: jax.Array) -> jax.Array:
        """float32 [N = B × P, V], tied to the token embeddings."""
        tokens = self.encoder.tokens
        spec = self.encoder.spec
        table_VD = (
            tokens(jnp.arange(spec.vocabulary_size)) if spec.vector_size else tokens.embedding[...]
        )
        return self.mlm.scores(hidden_BPD, table_VD) + self.mlm.bias[...]


@dataclasses.dataclass(frozen=True)
class Network:
    """`outputs` has the size of each task's head, and `mlm` says if there is an MLM head.

    `tagging` has the numbers of the heads that give outputs for each token.
    """

    spec: Spec
    outputs: tuple[int, ...]
    mlm: bool = False
    execution: Execution = dataclasses.field(default_factory=Execution)
    tagging: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, spec: Spec, schemes: Sequence[Scheme], mlm: bool, execution: Execution | None = None
    ) -> Self:
        """Returns the network with a head for each of the schemes."""
        outputs = tuple(scheme.outputs for scheme in schemes)
        tagging = tuple(i for i, scheme in enumerate(schemes) if scheme.marks_spans)
        return cls(spec, outputs, mlm, execution or Execution(), tagging)

    def initialise(self, key: jax.Array) -> Weights:
        return nnx.to_pure_dict(nnx.state(Transformer(self, nnx.Rngs(key))))

    @functools.cached_property
    def _abstract(self) -> tuple[nnx.GraphDef, Any]:
        return nnx.split(nnx.eval_shape(lambda: Transformer(self, nnx.Rngs(0))))

    @property
    def shapes(self) -> Weights:
        return nnx.to_pure_dict(self._abstract[1])

    @property
    def parameters(self) -> int:
        """Those that are trained."""
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(trainable(self.shapes)))

    def bind(self, weights: Weights) -> Transformer:
        graph, state = self._abstract
        structure = jax.tree.structure(state)
        return nnx.merge(graph, jax.tree.unflatten(structure, jax.tree.leaves(weights)))
