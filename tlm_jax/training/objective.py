"""TLM's objective, `ρ1·E_S[mlm] + E_T[ρ2·mlm + task]`.

ρ1 is a ratio of batches, which `Mix` sets. ρ2 is a weight within a batch of the task.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from tlm_jax.model.dropout import Seed, branch
from tlm_jax.model.encoder import at_places
from tlm_jax.model.network import Model, head_name
from tlm_jax.records.packing import Batch
from tlm_jax.training.masking import Masked, Masking


@dataclasses.dataclass(frozen=True)
class Mix:
    """ρ1 batches of the selected text S, then one of a task T. Several tasks take turns."""

    rho1: int
    tasks: int  # 0 for "external only"

    def at(self, step: int) -> tuple[int | None, int]:
        """The task of a step (None for S), and how many batches of that source came before."""
        if not self.tasks:
            return None, step
        cycle, place = divmod(step, self.rho1 + 1)
        return (
            (None, step - cycle) if place < self.rho1 else (cycle % self.tasks, cycle // self.tasks)
        )

    def task_steps(self, steps: int) -> int:
        return steps // (self.rho1 + 1) if self.tasks else 0


@jax.custom_jvp
def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@_cross_entropy.defjvp
def _cross_entropy_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # softmax - one_hot is one pass over the logits. Autodiff would scatter into a copy of them.
    logits, labels = primals
    slope = jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[-1])
    return _cross_entropy(logits, labels), (slope * tangents[0]).sum(-1)


class Totals(NamedTuple):
    """What each sum is divided by: counts over the whole batch, however that is split."""

    masked: jax.Array
    examples: jax.Array


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss on one kind of batch: S has no `task`, and fine-tuning has no `masking`."""

    task: int | None
    masking: Masking | None
    rho2: float = 0.0
    kind: str = "classification"
    class_weights: tuple[float, ...] = ()
    adversarial: float = 0.0

    def combine(self, mlm: jax.Array, task: jax.Array) -> jax.Array:
        if self.task is None:
            return mlm
        return (self.rho2 * mlm + task) / (self.rho2 + 1)

    def _example_weights(self, batch: Batch) -> jax.Array:
        present_BM = jnp.asarray(batch.examples >= 0, jnp.float32)
        if self.class_weights and self.kind == "classification":
            return present_BM * jnp.array(self.class_weights)[batch.targets]
        return present_BM

    def totals(self, batch: Batch, masked: Masked | None) -> Totals:
        sums = (
            jnp.zeros(()) if masked is None else masked.weights.sum(),
            self._example_weights(batch).sum(),
        )
        return Totals(*(jnp.where(total > 0, total, 1) for total in sums))

    def _task_losses(self, outputs_BMC: jax.Array, targets: jax.Array) -> jax.Array:
        if self.kind == "regression":
            return (outputs_BMC[..., 0] - targets) ** 2
        if self.kind == "multilabel":
            weights = jnp.where(targets > 0, jnp.array(self.class_weights or 1.0), 1.0)
            return (weights * optax.sigmoid_binary_cross_entropy(outputs_BMC, targets)).mean(-1)
        return _cross_entropy(outputs_BMC, targets)

    def __call__(
        self,
        model: Model,
        batch: Batch,
        masked: Masked | None,
        totals: Totals,
        seed: Seed,
        nudge_BLD: jax.Array | None = None,
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """These rows' share of the batch's float32 loss, and of its terms."""
        only_BP = masked.places if masked is not None and self.task is None else None
        hidden = model.encoder(batch.rows, branch(seed, 0), only_BP, nudge_BLD)
        mlm = task = jnp.zeros(())
        terms = {}
        if masked is not None:
            hidden_BPD = at_places(hidden, masked.places) if only_BP is None else hidden
            losses_N = _cross_entropy(model.mlm_logits(hidden_BPD), masked.originals.ravel())
            mlm = (losses_N * masked.weights.ravel()).sum() / totals.masked
            terms["external_mlm_loss" if self.task is None else "task_mlm_loss"] = mlm
        if self.task is not None:
            head, slots = model.heads[head_name(self.task)], batch.examples.shape[1]
            losses_BM = self._task_losses(
                head(hidden, batch.rows, slots, branch(seed, 1)), batch.targets
            )
            task = terms["task_loss"] = (
                losses_BM * self._example_weights(batch)
            ).sum() / totals.examples
        loss = self.combine(mlm, task)
        return loss, {"loss": loss, **terms}
