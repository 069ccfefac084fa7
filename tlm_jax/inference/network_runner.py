"""Runs a trained network over a few thousand texts, batched by length."""

from collections.abc import Sequence

import jax
import numpy as np

from tlm_jax.config.schema import DeviceOptions
from tlm_jax.kinds.classification import Classification
from tlm_jax.model.network import Network, Weights
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.runtime import devices
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training.evaluation import Evaluator
from tlm_jax.training.trained import Trained

_SHORTEST_ROW = 64
_TOKENS_A_DEVICE = {"cpu": 2048}  # small enough for the caches; an accelerator gets 16 times that


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class NetworkRunner:
    def __init__(self, model: Trained) -> None:
        assert model.vocabulary
        self.vocabulary = model.vocabulary
        self.width = model.spec.width
        self._outputs = tuple(scheme.outputs for scheme in model.schemes)
        self._length = model.length
        self._windows = model.config.get("rows.windows", False)
        self._mesh = meshes.data_parallel(jax.local_devices())
        # float32 on any device, so that a model gives the same answers everywhere.
        options = DeviceOptions(dtype="float32", attention="plain")
        execution, _ = devices.choose_execution(options, model.spec, self._mesh, ())
        network = Network(model.spec, self._outputs, False, execution)
        self._evaluator = Evaluator(network, self._mesh)
        self._pooler = Evaluator(Network(model.spec, (), False, execution), self._mesh)
        weights = model.weights()
        self.weights = meshes.put_weights(
            {part: weights[part] for part in ("encoder", "heads") if part in weights}, self._mesh
        )

    def outputs(self, texts: Sequence[TextOrPair], tokens: list[list[int]]) -> np.ndarray:
        """[N, C], of a model that has one task head."""
        return self._run(self._evaluator, self.weights, self._outputs[0], texts, tokens)

    def vectors(self, texts: Sequence[TextOrPair], tokens: list[list[int]]) -> np.ndarray:
        """[N, D]: what a task head reads."""
        encoder = {"encoder": self.weights["encoder"]}
        return self._run(self._pooler, encoder, self.width, texts, tokens)

    def _run(
        self,
        evaluator: Evaluator,
        weights: Weights,
        width: int,
        texts: Sequence[TextOrPair],
        tokens: list[list[int]],
    ) -> np.ndarray:
        """Texts of like length are packed into rows of like length, which wastes little."""
        vocabulary = self.vocabulary
        platform = self._mesh.devices.flat[0].platform
        budget = self._mesh.size * _TOKENS_A_DEVICE.get(platform, 16 * _TOKENS_A_DEVICE["cpu"])
        groups: dict[tuple[int, bool], list[int]] = {}
        for number, (text, ids) in enumerate(zip(texts, tokens, strict=True)):
            length = min(self._length, max(_SHORTEST_ROW, _power_of_two(len(ids))))
            groups.setdefault((length, not isinstance(text, str)), []).append(number)
        outputs = np.empty((len(texts), width), np.float32)
        for (length, paired), numbers in groups.items():
            scheme = Classification(paired=paired)  # with no labels, a layout reads nothing else
            windows = self._windows and not paired
            layout = Layout(length, True, vocabulary.pad or 0, vocabulary.sep, scheme, windows)
            size = max(1, budget // length) if len(numbers) > 4 else 1
            examples = InMemory([Record(tokens[number]) for number in numbers])
            outputs[numbers] = evaluator.outputs(weights, examples, layout, size)
        return outputs
