"""TF-IDF of words and of characters, for one text or for how two texts differ."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import orjson

from tlm_jax.records.vocabulary import TextOrPair

MAX_CHARACTERS = 20_000_000  # of training text, past which runs of characters take too much memory
_LONGEST_MEAN_WORD = 12
_VIEWS: dict[str, dict[str, Any]] = {
    "words": {"token_pattern": r"\w+|\S", "ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (2, 5)},
}


def _sides(texts: Sequence[TextOrPair]) -> list[str]:
    """The texts, or each pair's first and second in turn."""
    return [side for text in texts for side in ((text,) if isinstance(text, str) else text)]


def characters_in(texts: Sequence[TextOrPair]) -> int:
    return sum(map(len, _sides(texts)))


def lacks_spaces(texts: Sequence[TextOrPair]) -> bool:
    """Whether their script has none, so that its "words" are no features."""
    words = sum(len(side.split()) for side in _sides(texts))
    return characters_in(texts) > _LONGEST_MEAN_WORD * words


def _vectoriser(view: str, **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    return TfidfVectorizer(sublinear_tf=True, **_VIEWS[view], **options)


def _joined(views: list[Any], paired: bool) -> Any:
    """Of a pair: what its texts do not share, what they do, and their cosine."""
    from scipy import sparse  # slow to import

    if not paired:
        return sparse.hstack(views, format="csr")
    parts = []
    for view in views:
        first = view[0::2]
        second = view[1::2]
        shared = first.multiply(second)
        parts += [abs(first - second), shared, sparse.csr_matrix(shared.sum(1))]
    return sparse.hstack(parts, format="csr")


class Features:
    def __init__(self, vectorisers: dict[str, Any], paired: bool) -> None:
        self._vectorisers = vectorisers
        self._paired = paired

    @classmethod
    def fit(
        cls, texts: Sequence[TextOrPair], paired: bool, by_characters: bool, most: int
    ) -> tuple[Self, Any]:
        """Keeps the `most` commonest terms of each view. Returns the texts' matrix too."""
        views = list(_VIEWS) if by_characters else ["words"]
        vectorisers = {view: _vectoriser(view, max_features=most) for view in views}
        sides = _sides(texts)
        matrices = [vectoriser.fit_transform(sides) for vectoriser in vectorisers.values()]
        return cls(vectorisers, paired), _joined(matrices, paired)

    def __call__(self, texts: Sequence[TextOrPair]) -> Any:
        """A sparse [N, F] matrix."""
        sides = _sides(texts)
        return _joined([v.transform(sides) for v in self._vectorisers.values()], self._paired)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The terms are JSON, as an array of strings pads each to the longest."""
        arrays = {}
        for view, vectoriser in self._vectorisers.items():
            terms = orjson.dumps(vectoriser.get_feature_names_out().tolist())
            arrays[f"{view}_terms"] = np.frombuffer(terms, np.uint8)
            arrays[f"{view}_idf"] = vectoriser.idf_
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], paired: bool) -> Self:
        vectorisers = {}
        for view in _VIEWS:
            if f"{view}_terms" in arrays:
                terms = orjson.loads(arrays[f"{view}_terms"].tobytes())
                vectorisers[view] = _vectoriser(view, vocabulary=terms)
                vectorisers[view].idf_ = arrays[f"{view}_idf"]
        return cls(vectorisers, paired)
