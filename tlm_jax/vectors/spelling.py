"""What a rare piece's spelling says of it, where its few neighbours say too little."""

from collections.abc import Sequence

import numpy as np

from tlm_jax.vectors.factoring import unit_rows

_TRUSTED_COUNT = 100.0  # a piece seen so often gets half from its neighbours, half from spelling


def smoothed(vectors: np.ndarray, pieces: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """Moves each vector towards those of the pieces that share runs of 3 to 5 of its characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    marked = [piece if piece.startswith("##") else f"<{piece}>" for piece in pieces]
    vectoriser = TfidfVectorizer(analyzer="char", ngram_range=(3, 5), dtype=np.float32)
    runs = vectoriser.fit_transform(marked)
    trust = (counts / (counts + _TRUSTED_COUNT)).astype(np.float32)[:, None]
    by_spelling = unit_rows(runs @ unit_rows(runs.T @ (np.sqrt(trust) * vectors)))
    return unit_rows(vectors + 2 * (1 - trust) * by_spelling)
