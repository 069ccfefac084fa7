"""The one training step, for every objective in every stage, and the state that it updates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from tlm_jax.config.schema import StageOptions
from tlm_jax.network.dropout import branch
from tlm_jax.network.network import Network, Weights, merged, trainable
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training import optimizer
from tlm_jax.network.training.objective import Inputs, Objective, StepCount, Terms
from tlm_jax.network.training.optimizer import Schedule
from tlm_jax.records.packing import Batch

Metrics = dict[str, jax.Array]


class State(NamedTuple):
    weights: Weights
    optimizer: Any


def gradients(
    network: Network,
    objective: Objective,
    weights: Weights,
    batch: Batch,
    key: jax.Array,
    when: StepCount,
    passes: int = 1,
    empty_rows: int = 0,
) -> tuple[Weights, Terms]:
    """Masks and counts are those of the whole batch, so `passes` changes only the rounding."""
    mask_key, dropout_key = jax.random.split(key)
    seed = jax.random.bits(dropout_key, dtype=jnp.uint32)
    inputs = objective.prepare(mask_key, batch, empty_rows)

    def one_pass(rows: Inputs, number: Any) -> tuple[Weights, Terms]:
        def loss(trained: Weights) -> tuple[jax.Array, Terms]:
            terms = objective.terms(
                network.bind(merged(weights, trained)), rows, branch(seed, number), when
            )
            return terms["loss"], terms

        return jax.grad(loss, has_aux=True)(trainable(weights))

    if passes == 1:
        return one_pass(inputs, 0)

    def add_pass(number: jax.Array, total: Any) -> Any:
        def share(x: jax.Array) -> jax.Array:  # every n-th row, so that none changes device
            by_pass = x.reshape(len(x) // passes, passes, *x.shape[1:])
            return network.execution.by_rows(by_pass[:, number])

        rows = jax.tree.map(share, inputs)._replace(whole=inputs.whole)
        return jax.tree.map(jnp.add, total, one_pass(rows, number))

    zeros = optax.tree.zeros_like(jax.eval_shape(one_pass, inputs, 0))
    return jax.lax.fori_loop(0, passes, add_pass, zeros)


class Stepper:
    """The compiled functions of one stage."""

    def __init__(self, network: Network, options: StageOptions, mesh: Mesh) -> None:
        self.network = network
        self._options = options
        self._mesh = mesh
        self._optimizer = optimizer.build(options, mesh)
        shapes = State(
            network.shapes, jax.eval_shape(self._optimizer.init, trainable(network.shapes))
        )
        self.shapes: State = meshes.placed_shapes(shapes, mesh)
        self._shardings = meshes.shardings(shapes, mesh)
        quickly = {"xla_backend_optimization_level": 1} if network.execution.on_cpu else None
        self.start = jax.jit(self._start, out_shardings=self._shardings, compiler_options=quickly)
        self.step = jax.jit(
            self._step,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(self._shardings, meshes.replicated(mesh)),
        )

    def _start(self, key: Any, given: Weights) -> State:
        """A first state, made in its shards. Parts of the model that are not `given` are new."""
        weights = merged(self.network.initialise(jax.random.fold_in(key, 2**31 - 1)), given)
        return State(weights, self._optimizer.init(trainable(weights)))

    def _step(
        self,
        objective: Objective,
        state: State,
        batch: Batch,
        stop_B: jax.Array,
        key: Any,
        number: Any,
        schedule: Schedule | None = None,
    ) -> tuple[State, Metrics]:
        """`stop_B` rides along with the rows, so all hosts learn of a signal at the same step."""
        options = self._options
        schedule = schedule or Schedule.of(options)
        rule = optimizer.build(options, self._mesh, schedule)
        trained = trainable(state.weights)
        with self.network.execution.precision():
            grads, metrics = gradients(
                self.network,
                objective,
                state.weights,
                batch,
                jax.random.fold_in(key, number),
                StepCount(number, schedule.steps),
                passes=options.accumulation,
                empty_rows=max(0, len(stop_B) - options.batch_size),
            )
            updates, optimizer_state = rule.update(grads, state.optimizer, trained)
        metrics |= {"gradient_norm": optax.tree.norm(grads), "stop": stop_B.any()}
        weights = merged(state.weights, optax.apply_updates(trained, updates))
        return State(weights, optimizer_state), metrics
