"""The public face of a trained model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tlm_jax.config import arguments
from tlm_jax.errors import TlmError
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io import storage

Texts = Iterable[str | Sequence[str]]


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

    def stream(self, texts: Texts) -> Iterator[dict[str, Any]]:
        """`predict` for any number of texts, in order and in bounded memory."""
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise TlmError("texts must be a list of texts, as in predict([text]).")
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # these iterate over names
            raise TlmError('Give one column of a table, as in predict(table["text"]).')
        return self._predictor.stream(texts)

    def predict(self, texts: Texts) -> list[dict[str, Any]]:
        """For each text or pair, `{"label": …, "probabilities": {name: number}}`.

        The label is a name, a list of names in a multi-label task, or a number in a regression.
        That of an empty text is None.
        """
        return list(self.stream(texts))


@arguments.checked
def load(run: storage.PathLike, *, vocabulary: str = "") -> Classifier:
    """Loads a run's best model, one of its checkpoints, or a Hugging Face classifier.

    `vocabulary` names the one to use if the model came without one.
    """
    return Classifier(Predictor(run, vocabulary))
