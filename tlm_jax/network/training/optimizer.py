"""AdamW, or Muon for the layers' matrices with AdamW for the rest, on a linear schedule."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tlm_jax.config.schema import StageOptions
from tlm_jax.network.network import Weights

_MUON_RMS = 0.2  # scales Muon's updates to the size of AdamW's, so that one rate serves both
# The Newton-Schulz coefficients, by `muon_steps`. Three are the Polar Express iteration's first.
_COEFFICIENTS: dict[int, Any] = {
    5: "standard",
    3: ((8.2051, -22.9019, 16.4607), (4.0669, -2.8612, 0.5184), (3.9096, -2.8234, 0.5250)),
}


class Schedule(NamedTuple):
    """A stage's length and warm-up, in steps. They are data, so one compiled step serves any."""

    steps: Any
    warmup: Any

    @classmethod
    def of(cls, stage: StageOptions) -> "Schedule":
        return cls(np.int32(stage.steps), np.int32(round(stage.warmup * stage.steps)))

    def share(self, step: Any, numpy: Any) -> Any:
        """Of the peak rate: up to 1 over the warm-up, then down to 0. `step` counts from 0."""
        rise = (step + 1) / numpy.maximum(1, self.warmup)
        fall = (self.steps - step) / numpy.maximum(1, self.steps - self.warmup)
        return numpy.minimum(1.0, numpy.minimum(rise, fall))


def learning_rate(stage: StageOptions, step: Any) -> Any:
    return stage.learning_rate * Schedule.of(stage).share(step, np)


def _decayed(weights: Weights) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key in ("kernel", "embedding"), weights)


def _rule(weights: Weights) -> Any:
    def name(path: Any, _: Any) -> str:
        return "muon" if path[1].key == "layers" and path[-1].key == "kernel" else "adamw"

    return jax.tree.map_with_path(name, weights)


def _shared_out(inner: optax.GradientTransformation, mesh: Mesh) -> optax.GradientTransformation:
    """Gives each replica some of the layers to orthogonalise, where all would do every one."""
    others = [PartitionSpec.UNCONSTRAINED] * 2
    by_layer = NamedSharding(mesh, PartitionSpec("data", *others))

    def split(tree: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.lax.with_sharding_constraint(x, by_layer) if x.ndim == 3 else x, tree
        )

    def update(*arguments: Any) -> Any:
        return split(inner.update(*split(arguments)))

    return optax.GradientTransformation(inner.init, update) if mesh.shape["data"] > 1 else inner


def _centred(path: Any, update: jax.Array) -> jax.Array:
    """The softmax pushes all rare tokens one way, and Adam makes that small push a full step.

    It changes no prediction, but the drift drowns what tells the tied input embeddings apart.
    """
    return (
        update - update.mean(0)
        if path[1].key == "tokens" and path[-1].key == "embedding"
        else update
    )


def build(
    stage: StageOptions, mesh: Mesh, schedule: Schedule | None = None
) -> optax.GradientTransformation:
    def rate(step: jax.Array) -> jax.Array:
        return stage.learning_rate * (schedule or Schedule.of(stage)).share(step, jax.numpy)

    rules = [optax.scale_by_adam(b2=stage.beta2, eps=stage.epsilon)]
    if stage.centre_embeddings:
        rules.append(optax.stateless(lambda updates, _: jax.tree.map_with_path(_centred, updates)))
    rules.append(optax.add_decayed_weights(stage.weight_decay, _decayed))
    rules.append(optax.scale_by_learning_rate(rate))
    update = optax.chain(*rules)
    if stage.optimizer == "muon":
        stacked = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
        muon = optax.contrib.muon(
            rate,
            ns_coeffs=_COEFFICIENTS[stage.muon_steps],
            weight_decay=stage.weight_decay,
            consistent_rms=_MUON_RMS,
            muon_weight_dimension_numbers=lambda weights: jax.tree.map(lambda _: stacked, weights),
        )
        update = optax.partition({"muon": _shared_out(muon, mesh), "adamw": update}, _rule)
    clip = optax.clip_by_global_norm(stage.clip_norm) if stage.clip_norm else optax.identity()
    return optax.chain(clip, update)
