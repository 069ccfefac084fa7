"""The task head's outputs for a set of examples: each exactly once, on any mesh."""

import collections
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.kinds import metrics
from tlm_jax.model.network import Network, Weights, head_name
from tlm_jax.records.packing import Layout, Rows
from tlm_jax.records.store import Examples, TaskRecords
from tlm_jax.runtime import mesh as meshes

_BATCHES_IN_FLIGHT = 4


class Evaluator:
    def __init__(self, network: Network, mesh: Mesh) -> None:
        def forward(weights: Weights, rows: Rows, slots: int) -> jax.Array:
            model = network.bind(weights)
            with network.execution.precision():
                return model.heads[head_name(0)](model.encoder(rows), rows, slots)

        self._mesh, self._outputs = mesh, network.outputs[0]
        self._forward = jax.jit(forward, static_argnums=2, out_shardings=meshes.replicated(mesh))

    def _batches(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> Iterator[tuple[np.ndarray, jax.Array]]:
        table = layout.arrange(examples)
        table = np.pad(table, [(0, -len(table) % size), (0, 0)], constant_values=-1)
        pending: collections.deque[tuple[np.ndarray, jax.Array]] = collections.deque()
        for numbers in table.reshape(-1, size, layout.slots):
            own = layout.batch(examples, numbers[meshes.own_rows(self._mesh, size)], labelled=False)
            rows = meshes.put_rows(own.rows, self._mesh, size)
            pending.append((numbers, self._forward(weights, rows, layout.slots)))
            if len(pending) > _BATCHES_IN_FLIGHT:
                yield pending.popleft()
        yield from pending

    def outputs(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> np.ndarray:
        """[N, C] logits, or [N, 1] values in the task's units, in batches of `size` rows."""
        assert layout.scheme
        size += -size % meshes.row_shards(self._mesh)
        outputs = np.zeros((len(examples.lengths), self._outputs), np.float32)
        for numbers, outputs_BMC in self._batches(weights, examples, layout, size):
            outputs[numbers[numbers >= 0]] = np.asarray(outputs_BMC)[numbers >= 0]
        return outputs * layout.scheme.deviation + layout.scheme.mean


class Answers:
    """The labels of one split, to score outputs against."""

    def __init__(self, task: TaskRecords, split: str) -> None:
        examples = task.splits[split]
        records = [examples[i]._replace(tokens=[]) for i in range(len(examples.lengths))]
        labels = [record.label for record in records if record.label is not None]
        self._kind, self._classes = task.scheme.kind, task.scheme.outputs + len(task.unseen)
        self.truth = metrics.targets_of(self._kind, labels, self._classes)
        self.labelled = bool(labels)
        self.in_train = np.array([record.in_train for record in records])

    def scores(
        self, outputs: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> dict[str, float]:
        guess = metrics.decisions(self._kind, outputs[rows])
        return metrics.scores(self._kind, self.truth[rows], guess, self._classes)
