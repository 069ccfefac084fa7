"""What attention heads look at, and the paper's count of positional and vertical ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tlm_jax.model.model import Model
from tlm_jax.network.network import Network, Weights
from tlm_jax.records import packing
from tlm_jax.records.packing import Layout, Rows
from tlm_jax.store import progress

PAPER_SENTENCE = "crystallographic comparison with the structurally related."
_SHARE = 0.9
_SHORTEST_ROW = 32
_TOKENS_A_BATCH = 512


class Shares(NamedTuple):
    """For each [layer, head], the share of rows whose largest weight is on such a token."""

    adjacent: np.ndarray
    marker: np.ndarray  # [CLS], [SEP] or a full stop

    @property
    def positional(self) -> np.ndarray:
        return self.adjacent >= _SHARE

    @property
    def vertical(self) -> np.ndarray:
        return self.marker > _SHARE


def count_rows(maps_NHLL: np.ndarray, is_marker_L: np.ndarray) -> np.ndarray:
    """[2, N layers, H]: the rows that peak on an adjacent token, and those that do on a marker."""
    peaks = maps_NHLL.argmax(-1)
    return np.stack([abs(peaks - np.arange(len(is_marker_L))) == 1, is_marker_L[peaks]]).sum(-1)


class Inspector:
    def __init__(self, model: Model, weights: Weights) -> None:
        assert model.tokenizer
        network = Network(model.network.spec, ())
        self._vocabulary = model.tokenizer
        self._length = model.network.length
        self._weights = jax.device_put({"encoder": weights["encoder"]})

        def maps(weights: Weights, rows: Rows) -> jax.Array:
            with network.execution.precision():
                return network.bind(weights).encoder.attention_maps(rows)

        self._maps = jax.jit(maps)

    def _encode(self, texts: Sequence[str], length: int) -> list[list[int]]:
        length = min(length, self._length)
        sep = self._vocabulary.sep
        return [packing.truncate(t, length, sep, False) for t in self._vocabulary.encode(texts)]

    def _maps_of_each(
        self, texts: list[list[int]], most: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Each text with its maps, longest first. A batch has up to `most` texts."""
        texts = sorted(texts, key=len, reverse=True)
        while texts:
            length = min(self._length, max(_SHORTEST_ROW, 1 << (len(texts[0]) - 1).bit_length()))
            size = min(most, max(1, _TOKENS_A_BATCH // length))
            batch = texts[:size]
            texts = texts[size:]
            layout = Layout(length, False, self._vocabulary.pad or 0, self._vocabulary.sep)
            rows = layout.rows([[tokens] for tokens in batch] + [[]] * (size - len(batch)))
            maps_NBHLL = np.asarray(self._maps(self._weights, rows))
            for row, tokens in enumerate(batch):
                yield tokens, maps_NBHLL[:, row, :, : len(tokens), : len(tokens)]

    def maps(self, text: str, length: int = 128) -> tuple[list[str], np.ndarray]:
        """Up to `length` tokens of the text, and their weights as [layer, head, query, key]."""
        tokens, maps = next(self._maps_of_each(self._encode([text], length), 1))
        return [self._vocabulary.tokenizer.id_to_token(token) or "" for token in tokens], maps

    def shares(self, texts: Sequence[str]) -> Shares:
        """Over the rows of all the texts together."""
        tokens = self._vocabulary
        markers = [tokens.cls, tokens.sep, tokens.tokenizer.token_to_id(".") or tokens.sep]
        rows = 0
        counts = np.zeros(())
        with progress.bar("attention", len(texts), "text") as bar:
            for ids, maps in self._maps_of_each(self._encode(texts, self._length), len(texts)):
                counts = counts + count_rows(maps, np.isin(ids, markers))
                rows += len(ids)
                bar.update()
        return Shares(adjacent=counts[0] / rows, marker=counts[1] / rows)


def as_text(shares: Shares) -> str:
    marks = np.where(shares.positional, "P", np.where(shares.vertical, "V", "·"))
    return "\n".join(
        [
            f"Of {marks.size} heads, {shares.positional.sum()} are positional (P) and "
            f"{shares.vertical.sum()} vertical (V).",
            *(f"layer {layer:>2}  {' '.join(row)}" for layer, row in enumerate(marks)),
            f"Over all heads, {shares.adjacent.mean():.0%} of rows peak on an adjacent token, and "
            f"{shares.marker.mean():.0%} on [CLS], [SEP] or a full stop.",
        ]
    )
