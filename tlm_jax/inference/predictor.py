"""Runs a trained model over any number of texts: a network, or whatever `fit` kept."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tlm_jax.blending import stored
from tlm_jax.blending.aligner import Aligner
from tlm_jax.errors import TlmError
from tlm_jax.inference import embedding, intake, model_loading
from tlm_jax.inference.answering import IN_FULL, Answering
from tlm_jax.inference.intake import Intake
from tlm_jax.inference.network_runner import NetworkRunner
from tlm_jax.io import runners, storage
from tlm_jax.linear.model import LinearModel
from tlm_jax.model.embedding import FIXED
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.runs import memory, predictions, run_folder
from tlm_jax.runs.predictions import Prediction
from tlm_jax.runtime import devices
from tlm_jax.scoring import mixing
from tlm_jax.tasks.cutting import Earlier


class Predictor:
    def __init__(self, source: storage.PathLike, vocabulary: str = "") -> None:
        devices.prepare()
        devices.enable_compilation_cache()
        blend = stored.find(str(source))
        self._source = source
        self._vocabulary = vocabulary
        self._mix = blend.mix if blend else None
        self._network: NetworkRunner | None = None
        self._others: dict[str, LinearModel | Aligner] = {}
        if blend is None or set(blend.mix.weights) != {mixing.LINEAR}:
            model = model_loading.open_with_vocabulary(source, vocabulary)
            self.scheme = model_loading.only_scheme(model, source).with_thresholds(model.thresholds)
            self.origin = model.origin
            self.config = model.config
            self._network = NetworkRunner(model)
        if blend:
            self.scheme = blend.scheme.with_thresholds(blend.mix.thresholds)
            self.origin = blend.origin
            self.config = run_folder.stored_config(blend.run)
            for name in blend.mix.weights.keys() - {mixing.NETWORK}:
                self._others[name] = self._member(name, blend.arrays_of(name))
        self.intake = Intake(self.origin, self.scheme.paired)

    @functools.cached_property
    def embedder(self) -> embedding.Embedder:
        """A run of `fit` may have a network even though it kept only its linear model."""
        if self._network is None:
            return embedding.open_embedder(self._source, self._vocabulary)
        return embedding.Embedder(self._network, self.intake)

    @functools.cached_property
    def earlier(self) -> Earlier:
        """The rows that the model's run was trained on and held out, as far as it can tell."""
        return memory.splits_of(str(self._source))

    def _member(self, name: str, arrays: dict[str, np.ndarray]) -> LinearModel | Aligner:
        if name == mixing.LINEAR:
            return LinearModel.from_arrays(arrays, self.scheme.paired)
        assert self._network
        vectors = self._network.weights["encoder"]["tokens"][FIXED]["vectors"]
        return Aligner.from_arrays(arrays, self._network.vocabulary, vectors)

    def _tokenized(
        self, chunk: Sequence[TextOrPair]
    ) -> tuple[Sequence[TextOrPair], list[list[int]]]:
        return chunk, self._network.vocabulary.encode(chunk) if self._network else []

    def _outputs(self, texts: Sequence[TextOrPair], tokens: list[list[int]]) -> np.ndarray:
        members = {name: member.outputs(texts) for name, member in self._others.items()}
        if self._network:
            members[mixing.NETWORK] = self._network.outputs(texts, tokens)
        outputs = self._mix.outputs(members) if self._mix else members[mixing.NETWORK]
        if not np.isfinite(outputs).all():  # finite weights can still overflow
            raise TlmError(
                f"{self._source} gives NaN or infinite outputs, so its weights are damaged. "
                "Restore it from a copy, or train it again."
            )
        return outputs

    def readings(
        self, texts: Iterable[str | Sequence[str]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each chunk, the head's probabilities or values, and whether each row has text."""
        chunks = self.intake.chunks(texts)
        for chunk, tokens in runners.map_threads(self._tokenized, chunks, 1, ahead=1):
            readings = self.scheme.readings(self._outputs(chunk, tokens))
            yield readings.astype(np.float64), predictions.has_text(chunk)

    def stream(self, texts: intake.Texts, how: Answering = IN_FULL) -> Iterator[Prediction]:
        """A request that does not suit the model is refused at once, and not at the first row."""
        how.check_suits(self.scheme)
        return (row for chunk in self.readings(texts) for row in how.rows(self.scheme, *chunk))
