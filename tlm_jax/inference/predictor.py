"""Runs a trained model over any number of texts, batched by length."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jax
import numpy as np

from tlm_jax.config.schema import DeviceOptions
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.io import runners, storage
from tlm_jax.model.network import Network
from tlm_jax.readers.tables import clean_text
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.runs import predictions
from tlm_jax.runs.predictions import Prediction
from tlm_jax.runtime import devices
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training.evaluation import Evaluator

_SHORTEST_ROW = 64
_TOKENS_A_DEVICE = {"cpu": 2048}  # small enough for the caches; an accelerator gets 16 times that
_CHUNK_TEXTS = 4096
_CHUNK_CHARS = 8 << 20


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Predictor:
    def __init__(self, source: storage.PathLike, vocabulary: str = "") -> None:
        devices.prepare()
        devices.enable_compilation_cache()
        model = model_loading.open_with_vocabulary(source, vocabulary)
        self._model = model
        self._source = source
        self.scheme = model_loading.only_scheme(model, source)
        self.origin = model.origin
        self.config = model.config
        # An imported model does not say what it was trained on.
        self.may_take_pairs = self.scheme.paired or not model.origin.fingerprint
        self._mesh = meshes.data_parallel(jax.local_devices())
        # float32 on any device, so that a model gives the same answers everywhere.
        options = DeviceOptions(dtype="float32", attention="plain")
        execution, _ = devices.choose_execution(options, model.spec, self._mesh, ())
        self._evaluator = Evaluator(
            Network(model.spec, (self.scheme.outputs,), False, execution), self._mesh
        )
        weights = model.weights()
        self._weights = meshes.put_weights(
            {part: weights[part] for part in ("encoder", "heads")}, self._mesh
        )

    def _clean(self, text: str | Sequence[str]) -> TextOrPair:
        if isinstance(text, Mapping):
            raise TlmError("Give texts, or pairs of them, and not whole rows as dictionaries.")
        is_pair = isinstance(text, list | tuple | np.ndarray)
        if is_pair and len(text) != 2:
            raise TlmError(f"A pair must have two texts, not {len(text)}.")
        if is_pair != self.scheme.paired and not (is_pair and self.may_take_pairs):
            wanted = "pairs of texts" if self.scheme.paired else "single texts"
            raise TlmError(f"This model was trained on {wanted}, and takes only those.")
        return (clean_text(text[0]), clean_text(text[1])) if is_pair else clean_text(text)

    def _tokenized(
        self, chunk: Sequence[TextOrPair]
    ) -> tuple[Sequence[TextOrPair], list[list[int]]]:
        assert self._model.vocabulary
        return chunk, self._model.vocabulary.encode(chunk)

    def _chunks(self, texts: Iterable[str | Sequence[str]]) -> Iterator[list[TextOrPair]]:
        chunk: list[TextOrPair] = []
        chars = 0
        for text in map(self._clean, texts):
            chunk.append(text)
            chars += len(text) if isinstance(text, str) else sum(map(len, text))
            if len(chunk) == _CHUNK_TEXTS or chars > _CHUNK_CHARS:
                yield chunk
                chunk = []
                chars = 0
        if chunk:
            yield chunk

    def _forward(self, texts: Sequence[TextOrPair], tokens: list[list[int]]) -> np.ndarray:
        """Texts of like length are packed into rows of like length, which wastes little."""
        vocabulary = self._model.vocabulary
        assert vocabulary
        platform = self._mesh.devices.flat[0].platform
        budget = self._mesh.size * _TOKENS_A_DEVICE.get(platform, 16 * _TOKENS_A_DEVICE["cpu"])
        groups: dict[tuple[int, bool], list[int]] = {}
        for number, (text, ids) in enumerate(zip(texts, tokens, strict=True)):
            length = min(self._model.length, max(_SHORTEST_ROW, _power_of_two(len(ids))))
            groups.setdefault((length, not isinstance(text, str)), []).append(number)
        readings = np.empty((len(texts), self.scheme.outputs))
        for (length, paired), numbers in groups.items():
            scheme = dataclasses.replace(self.scheme, paired=paired)
            layout = Layout(length, True, vocabulary.pad or 0, vocabulary.sep, scheme)
            size = max(1, budget // length) if len(numbers) > 4 else 1
            examples = InMemory([Record(tokens[number]) for number in numbers])
            readings[numbers] = self._evaluator.readings(self._weights, examples, layout, size)
        if not np.isfinite(readings).all():  # finite weights can still overflow
            raise TlmError(
                f"{self._source} gives NaN or infinite outputs, so its weights are damaged. "
                "Restore it from a copy, or train it again."
            )
        return readings

    def readings(
        self, texts: Iterable[str | Sequence[str]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each chunk, the head's probabilities or values, and whether each row has text."""
        for chunk, tokens in runners.map_threads(self._tokenized, self._chunks(texts), 1, ahead=1):
            has_text = [bool(text) if isinstance(text, str) else all(text) for text in chunk]
            yield self._forward(chunk, tokens), np.array(has_text)

    def stream(self, texts: Iterable[str | Sequence[str]]) -> Iterator[Prediction]:
        for readings, has_text in self.readings(texts):
            yield from predictions.rows(self.scheme, readings, has_text)
