"""The task head's readings for a set of examples: each exactly once, on any mesh."""

import collections
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.network import heads
from tlm_jax.network.network import Network, Weights, head_name
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.records import ragged
from tlm_jax.records.packing import Layout, Rows
from tlm_jax.records.store import Examples, TaskRecords
from tlm_jax.records.windows import Overlapping, Windows

_BATCHES_IN_FLIGHT = 4


class Evaluator:
    """Of a network with no task head, the outputs are the pooled vectors that one would read."""

    def __init__(self, network: Network, mesh: Mesh) -> None:
        def forward(weights: Weights, rows: Rows, slots: int) -> jax.Array:
            model = network.bind(weights)
            with network.execution.precision():
                hidden_BLD = model.encoder(rows)
                if not network.outputs:
                    return heads.pool(network.spec, hidden_BLD, rows, slots)
                return model.heads[head_name(0)](hidden_BLD, rows, slots)

        self._mesh = mesh
        self.width = network.outputs[0] if network.outputs else network.spec.width
        self._forward = jax.jit(forward, static_argnums=2, out_shardings=meshes.replicated(mesh))

    def _batches(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> Iterator[tuple[np.ndarray, jax.Array]]:
        size += -size % meshes.row_shards(self._mesh)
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

    def _of_each(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> np.ndarray:
        outputs = np.zeros((len(examples.lengths), self.width), np.float32)
        for numbers, outputs_BMC in self._batches(weights, examples, layout, size):
            outputs[numbers[numbers >= 0]] = np.asarray(outputs_BMC)[numbers >= 0]
        return outputs

    def _of_tokens(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> np.ndarray:
        lengths = examples.lengths
        starts = lengths.cumsum() - lengths
        outputs = np.zeros((lengths.sum(), self.width), np.float32)
        for numbers, outputs_BLC in self._batches(weights, examples, layout, size):
            own = numbers[numbers >= 0]
            filled_B1 = (lengths[numbers] * (numbers >= 0)).sum(1, keepdims=True)
            places = starts[own].repeat(lengths[own]) + ragged.places(lengths[own])
            outputs[places] = np.asarray(outputs_BLC)[np.arange(layout.length) < filled_B1]
        return outputs

    def outputs(
        self, weights: Weights, examples: Examples, layout: Layout, size: int
    ) -> np.ndarray:
        """[N, C] logits or standardised values, computed in batches of `size` rows.

        With tags, there is a row for each token of each example in turn.
        """
        if layout.tags_tokens:
            overlapping = Overlapping(examples, layout.length)
            return overlapping.of_texts(self._of_tokens(weights, overlapping, layout, size))
        if not layout.windows:
            return self._of_each(weights, examples, layout, size)
        windows = Windows(examples, layout.length, layout.limit)
        return windows.means(self._of_each(weights, windows, layout, size))


class TaskScorer:
    """An evaluator for the splits of one task."""

    def __init__(
        self, task: TaskRecords, network: Network, mesh: Mesh, layout: Layout, size: int
    ) -> None:
        self._task = task
        self._evaluator = Evaluator(network, mesh)
        self._layout = layout
        self._size = size

    def outputs(self, weights: Weights, split: str) -> np.ndarray:
        return self._evaluator.outputs(weights, self._task.splits[split], self._layout, self._size)
