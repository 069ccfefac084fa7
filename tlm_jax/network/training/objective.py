"""TLM's objective, `ρ1·E_S[mlm] + E_T[ρ2·mlm + task]`, and the task's loss alone after it.

ρ1 is a ratio of batches, which `Turns` sets. ρ2 is a weight within a batch of the task.
"""

import abc
import dataclasses
import functools
from typing import NamedTuple

import jax

from tlm_jax.config import scaling
from tlm_jax.network import flops
from tlm_jax.network.dropout import Seed, branch
from tlm_jax.network.encoder import at_places
from tlm_jax.network.network import Network, Transformer
from tlm_jax.network.training import adversary, losses
from tlm_jax.network.training.losses import TaskLoss
from tlm_jax.network.training.masking import Masked, Masking
from tlm_jax.records.packing import Batch

Terms = dict[str, jax.Array]  # `loss`, which is trained on, and what it is made of


@dataclasses.dataclass(frozen=True)
class Turns:
    """ρ1 batches of the selected text S, then one of a task T. Several tasks take turns."""

    rho1: int
    tasks: int  # 0 for "external only"

    def at(self, step: int) -> tuple[int | None, int]:
        """The task of a step (None for S), and how many batches of that source came before."""
        if not self.tasks:
            return None, step
        cycle, place = divmod(step, self.rho1 + 1)
        if place < self.rho1:
            return None, step - cycle
        return cycle % self.tasks, cycle // self.tasks

    def count(self, task: int | None, steps: int) -> int:
        """How many of the first `steps` are of that task, or of S."""
        cycles = steps // (self.rho1 + 1) if self.tasks else 0
        return steps - cycles if task is None else len(range(task, cycles, self.tasks))


class Inputs(NamedTuple):
    """What a loss reads. Each array has a row for each of the batch's, so passes can split it.

    The weights sum to 1 over the whole batch, so the losses of its parts add up to its mean.
    `whole` is the exception: it stays the whole batch's `masked` in every pass.
    """

    batch: Batch
    masked: Masked | None = None
    example_weights_BM: jax.Array | None = None
    whole: Masked | None = None


class StepCount(NamedTuple):
    """How far a stage has come, for a loss that changes over it. `step` counts from 0."""

    step: jax.Array | int
    steps: jax.Array | int


class Objective(abc.ABC):
    """The loss on one source of batches. It must be hashable, as a step is compiled for each."""

    @abc.abstractmethod
    def prepare(self, key: jax.Array, batch: Batch, empty_rows: int = 0) -> Inputs:
        """Draws what is random, and counts what is averaged over, for the whole batch."""

    @abc.abstractmethod
    def terms(self, model: Transformer, inputs: Inputs, seed: Seed, when: StepCount) -> Terms:
        """These rows' share of the batch's float32 loss."""

    @abc.abstractmethod
    def flops_a_row(self, network: Network, length: int) -> float:
        """The matrix products that training on one row takes."""

    @property
    def passes(self) -> float:
        """The cost of a step, over that of one forward and one backward pass."""
        return 1.0


def _masked(masking: Masking, key: jax.Array, batch: Batch, empty_rows: int) -> Inputs:
    tokens, masked = masking(key, batch.rows.tokens, batch.rows.segments, empty_rows)
    batch = batch._replace(rows=batch.rows._replace(tokens=tokens))
    masked = masked._replace(weights=losses.normalised(masked.weights))
    return Inputs(batch, masked, whole=masked)


def _mlm(masking: Masking, model: Transformer, hidden_BPD: jax.Array, inputs: Inputs) -> jax.Array:
    assert inputs.masked and inputs.whole
    if masking.rows_of_candidates:
        return losses.mlm_in_batch(model, hidden_BPD, inputs.masked, inputs.whole)
    return losses.mlm(model, hidden_BPD, inputs.masked)


@dataclasses.dataclass(frozen=True)
class ExternalObjective(Objective):
    """`mlm`, on a batch of S."""

    masking: Masking

    def prepare(self, key: jax.Array, batch: Batch, empty_rows: int = 0) -> Inputs:
        return _masked(self.masking, key, batch, empty_rows)

    def terms(self, model: Transformer, inputs: Inputs, seed: Seed, when: StepCount) -> Terms:
        assert inputs.masked
        hidden_BPD = model.encoder(inputs.batch.rows, branch(seed, 0), inputs.masked.places)
        mlm = _mlm(self.masking, model, hidden_BPD, inputs)
        return {"loss": mlm, "external_mlm_loss": mlm}

    def flops_a_row(self, network: Network, length: int) -> float:
        return flops.model_flops_a_row(
            network, length, self.masking.rate, self.masking.rows_of_candidates, mlm_only=True
        )


@dataclasses.dataclass(frozen=True)
class JointObjective(Objective):
    """`(ρ2·mlm + task) / (ρ2 + 1)`, both on one masked batch of T."""

    task: TaskLoss
    masking: Masking
    rho2: float

    def prepare(self, key: jax.Array, batch: Batch, empty_rows: int = 0) -> Inputs:
        inputs = _masked(self.masking, key, batch, empty_rows)
        return inputs._replace(example_weights_BM=self.task.example_weights(batch))

    def terms(self, model: Transformer, inputs: Inputs, seed: Seed, when: StepCount) -> Terms:
        batch, masked, weights_BM, _ = inputs
        assert masked and weights_BM is not None
        hidden_BLD = model.encoder(batch.rows, branch(seed, 0))
        mlm = _mlm(self.masking, model, at_places(hidden_BLD, masked.places), inputs)
        task = self.task(model, hidden_BLD, batch, weights_BM, branch(seed, 1))
        loss = (self.rho2 * mlm + task) / (self.rho2 + 1)
        return {"loss": loss, "task_mlm_loss": mlm, "task_loss": task}

    def flops_a_row(self, network: Network, length: int) -> float:
        return flops.model_flops_a_row(
            network, length, self.masking.rate, self.masking.rows_of_candidates, mlm_only=False
        )


@dataclasses.dataclass(frozen=True)
class TaskObjective(Objective):
    """`task`, on a batch of T whose texts an adversary has moved so far, if at all."""

    task: TaskLoss
    adversarial: float = 0.0

    def prepare(self, key: jax.Array, batch: Batch, empty_rows: int = 0) -> Inputs:
        return Inputs(batch, example_weights_BM=self.task.example_weights(batch))

    def terms(self, model: Transformer, inputs: Inputs, seed: Seed, when: StepCount) -> Terms:
        batch = inputs.batch
        weights_BM = inputs.example_weights_BM
        assert weights_BM is not None

        def loss(model: Transformer, nudge_BLD: jax.Array | None) -> jax.Array:
            hidden_BLD = model.encoder(batch.rows, branch(seed, 0), nudge_BLD=nudge_BLD)
            return self.task(model, hidden_BLD, batch, weights_BM, branch(seed, 1))

        nudge_BLD = None
        if self.adversarial:
            distance = self.adversarial * adversary.ramp(when.step, when.steps)
            fixed = jax.lax.stop_gradient(model)  # the weights do not learn to mislead it
            nudge_BLD = adversary.nudge(
                functools.partial(loss, fixed),
                batch.rows.segments,
                model.encoder.spec.width,
                distance,
            )
        task = loss(model, nudge_BLD)
        return {"loss": task, "task_loss": task}

    def flops_a_row(self, network: Network, length: int) -> float:
        return self.passes * flops.model_flops_a_row(network, length, 0.0, 0, mlm_only=False)

    @property
    def passes(self) -> float:
        """An adversary adds a forward pass and a backward one with no kernel gradients: 4 to 6."""
        return scaling.ADVERSARY if self.adversarial else 1.0
