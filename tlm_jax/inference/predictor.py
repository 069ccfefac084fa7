"""Runs a trained model over any number of texts: a network, or whatever `fit` kept."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tlm_jax.blending import mixing, stored
from tlm_jax.blending.aligner import Aligner
from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.inference.network_runner import NetworkRunner
from tlm_jax.io import runners, storage
from tlm_jax.linear.model import LinearModel
from tlm_jax.model.embedding import FIXED
from tlm_jax.readers import model_files
from tlm_jax.readers.tables import clean_text
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.runs import predictions, run_folder
from tlm_jax.runs.predictions import Prediction
from tlm_jax.runtime import devices
from tlm_jax.tasks import text_hashes

_CHUNK_TEXTS = 4096
_CHUNK_CHARS = 8 << 20


class Predictor:
    def __init__(self, source: storage.PathLike, vocabulary: str = "") -> None:
        devices.prepare()
        devices.enable_compilation_cache()
        blend = stored.find(str(source))
        self._source = source
        self._mix = blend.mix if blend else None
        self._network: NetworkRunner | None = None
        self._others: dict[str, LinearModel | Aligner] = {}
        if blend is None or set(blend.mix.weights) != {mixing.LINEAR}:
            model = model_loading.open_with_vocabulary(source, vocabulary)
            self.scheme = model_loading.only_scheme(model, source)
            self.origin = model.origin
            self.config = model.config
            self._network = NetworkRunner(model, self.scheme)
        if blend:
            self.scheme = blend.scheme.with_thresholds(blend.mix.thresholds)
            self.origin = blend.origin
            self.config = run_folder.stored_config(blend.run)
            for name in blend.mix.weights.keys() - {mixing.NETWORK}:
                self._others[name] = self._member(name, blend.arrays_of(name))
        # An imported model does not say what it was trained on.
        self.may_take_pairs = self.scheme.paired or not self.origin.fingerprint

    def trained_on(self, keys: Iterable[str]) -> np.ndarray | None:
        """Whether each `Example.key` is that of a training text. None if the model cannot tell."""
        if not self.origin.fingerprint:
            return None
        known = run_folder.training_hashes(model_files.locate(str(self._source)).folder)
        return None if known is None else np.isin(text_hashes.of(keys), known)

    def _member(self, name: str, arrays: dict[str, np.ndarray]) -> LinearModel | Aligner:
        if name == mixing.LINEAR:
            return LinearModel.from_arrays(arrays, self.scheme.paired)
        assert self._network
        vectors = self._network.weights["encoder"]["tokens"][FIXED]["vectors"]
        return Aligner.from_arrays(arrays, self._network.vocabulary, vectors)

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
        return chunk, self._network.vocabulary.encode(chunk) if self._network else []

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
        for chunk, tokens in runners.map_threads(self._tokenized, self._chunks(texts), 1, ahead=1):
            has_text = [bool(text) if isinstance(text, str) else all(text) for text in chunk]
            readings = self.scheme.readings(self._outputs(chunk, tokens))
            yield readings.astype(np.float64), np.array(has_text)

    def stream(self, texts: Iterable[str | Sequence[str]]) -> Iterator[Prediction]:
        for readings, has_text in self.readings(texts):
            yield from predictions.rows(self.scheme, readings, has_text)
