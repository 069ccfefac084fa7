"""The texts that a model takes: checked, cleaned and cut into chunks of bounded size."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.readers.tables import clean_text
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.training.trained import Origin

Texts = Iterable[str | Sequence[str]]

_CHUNK_TEXTS = 4096
_CHUNK_CHARS = 8 << 20


@dataclasses.dataclass(frozen=True)
class Intake:
    origin: Origin
    paired: bool

    @property
    def may_take_pairs(self) -> bool:
        """An imported model does not say what it was trained on."""
        return self.paired or not self.origin.fingerprint

    def _clean(self, text: str | Sequence[str]) -> TextOrPair:
        if isinstance(text, Mapping):
            raise TlmError("Give texts, or pairs of them, and not whole rows as dictionaries.")
        is_pair = isinstance(text, list | tuple | np.ndarray)
        if is_pair and len(text) != 2:
            raise TlmError(f"A pair must have two texts, not {len(text)}.")
        if is_pair != self.paired and not (is_pair and self.may_take_pairs):
            wanted = "pairs of texts" if self.paired else "single texts"
            raise TlmError(f"This model was trained on {wanted}, and takes only those.")
        return (clean_text(text[0]), clean_text(text[1])) if is_pair else clean_text(text)

    def chunks(self, texts: Texts) -> Iterator[list[TextOrPair]]:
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
