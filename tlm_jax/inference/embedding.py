"""A vector for each text, from any model that has an encoder."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.inference import model_loading
from tlm_jax.inference.intake import Intake, Texts
from tlm_jax.inference.network_runner import NetworkRunner
from tlm_jax.io import storage
from tlm_jax.runs import predictions
from tlm_jax.runtime import devices


@dataclasses.dataclass(frozen=True)
class Embedder:
    network: NetworkRunner
    intake: Intake

    def vectors(self, texts: Texts) -> Iterator[np.ndarray]:
        """float32 [N, D] for each chunk. An empty text gets zeros."""
        for chunk in self.intake.chunks(texts):
            vectors_ND = self.network.vectors(chunk, self.network.vocabulary.encode(chunk))
            if not np.isfinite(vectors_ND).all():
                raise TlmError(
                    "The model gives NaN or infinite vectors, so its weights are damaged. "
                    "Restore it from a copy, or train it again."
                )
            vectors_ND[~predictions.has_text(chunk)] = 0
            yield vectors_ND


def open_embedder(source: storage.PathLike, vocabulary: str = "") -> Embedder:
    devices.prepare()
    devices.enable_compilation_cache()
    model = model_loading.open_with_vocabulary(source, vocabulary)
    paired = bool(model.schemes) and model.schemes[0].paired
    return Embedder(NetworkRunner(model), Intake(model.origin, paired))
