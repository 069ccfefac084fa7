"""The public face of a trained model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tlm_jax.config import arguments
from tlm_jax.errors import TlmError
from tlm_jax.inference.answering import Answering
from tlm_jax.inference.intake import Texts
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io import storage


def _check_is_a_column(texts: Texts) -> None:
    if isinstance(texts, str | bytes):
        raise TlmError("texts must be a list of texts, as in [text].")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # these iterate over names
        raise TlmError('texts must be one column of a table, as in table["text"].')


class Classifier:
    """Made by `load`.

    Attributes:
        labels: the names of the classes. A regression has none.
        kind: `classification`, `multilabel` or `regression`.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.labels = predictor.scheme.labels
        self.kind = predictor.scheme.kind

    @arguments.checked
    def stream(
        self, texts: Texts, *, top_k: int | None = None, min_confidence: float | None = None
    ) -> Iterator[dict[str, Any]]:
        """`predict` for any number of texts, in order and in bounded memory."""
        _check_is_a_column(texts)
        return self._predictor.stream(texts, Answering(top_k, min_confidence))

    @arguments.checked
    def predict(
        self, texts: Texts, *, top_k: int | None = None, min_confidence: float | None = None
    ) -> list[dict[str, Any]]:
        """For each text or pair, `{"label": …, "probabilities": {name: number}}`.

        The label is a name, a list of names in a multi-label task, or a number in a regression.
        That of an empty text is None.

        Args:
            texts: texts, or pairs of them.
            top_k: keep only so many probabilities, the largest first.
            min_confidence: give the label None where the model is less sure than this.
        """
        return list(self.stream(texts, top_k=top_k, min_confidence=min_confidence))

    @arguments.checked
    def embed(self, texts: Texts) -> np.ndarray:
        """float32 [texts, width]: the vectors that the task head reads. An empty text's is 0."""
        _check_is_a_column(texts)
        embedder = self._predictor.embedder
        nothing = np.empty((0, embedder.network.width), np.float32)
        return np.concatenate([nothing, *embedder.vectors(texts)])


@arguments.checked
def load(run: storage.PathLike, *, vocabulary: str = "") -> Classifier:
    """Loads a run's best model, one of its checkpoints, or a Hugging Face classifier.

    `vocabulary` names the one to use if the model came without one.
    """
    return Classifier(Predictor(run, vocabulary))
