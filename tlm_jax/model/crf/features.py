"""The CRF's features: words, their neighbours, affixes and shapes, all from token ids.

A table gives each piece some hashes. A word's traits are those of its first and last piece, and
sums over all of them. A feature's key is a sum of multiples of traits, so an ONNX graph can compute
it with gathers and integer arithmetic.

Shapes: V pieces, H hashes of each, W words, A traits of each, F features of each.
"""

import re
import zlib
from typing import TYPE_CHECKING

import numpy as np

from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.words import Tokenized

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tagging import GraphWords

_AFFIXES = (1, 2, 3, 4)
_SUMMED = [0, 1]  # of the table's columns: the piece in lower case, and its shape
_OF_FIRST = [0, 1, 2, 3, 4, 5]
_OF_LAST = [0, 6, 7, 8, 9]
_WORD, _SHAPES, _FIRST, _SHAPE, _LAST, _ENDING = 0, 1, 2, 3, 8, 11
_TRAITS = len(_SUMMED + _OF_FIRST + _OF_LAST)
_REACH = 2  # words to either side
# Each feature joins some traits, of the words so far away.
_TEMPLATES: tuple[tuple[tuple[int, int], ...], ...] = (
    (),
    *(((trait, 0),) for trait in range(_TRAITS)),
    *(((trait, away),) for trait in (_WORD, _SHAPE) for away in (-2, -1, 1, 2)),
    *(((_ENDING, away),) for away in (-1, 1)),
    *(((_WORD, away), (trait, 0)) for trait in (_WORD, _SHAPE) for away in (-1, 1)),
    ((_SHAPE, -1), (_SHAPE, 0), (_SHAPE, 1)),
)
_FACTORS = (64, 64 * 1021, 64 * 65_521)  # which leave room for the template's number


def _shape(letters: str) -> str:
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in letters
    )
    return re.sub(r"(.)\1+", r"\1\1", "".join(kinds))


def table_of(tokens: Vocabulary) -> np.ndarray:
    """Returns uint32 [V, H]."""

    def hashes(spelling: str) -> list[int]:
        letters = spelling.strip()
        lower = letters.lower()
        affixes = [lower[:n] for n in _AFFIXES] + [lower[-n:] for n in _AFFIXES]
        return [zlib.crc32(part.encode()) for part in (spelling.lower(), _shape(letters), *affixes)]

    return np.array([hashes(spelling) for spelling in tokens.spellings], np.uint32)


def keys(table_VH: np.ndarray, found: Tokenized) -> np.ndarray:
    """Returns int64 [W, F]. Beyond a text's ends, every trait is 0."""
    hashes_TH = table_VH[found.ids.values].astype(np.int64)
    sums_T2 = hashes_TH[:, _SUMMED].cumsum(0)
    own = (
        sums_T2[found.lasts_W] - sums_T2[found.firsts_W - 1],
        hashes_TH[found.firsts_W][:, _OF_FIRST],
        hashes_TH[found.lasts_W][:, _OF_LAST],
    )
    counts_N = found.words.counts_N
    gaps_W = _REACH * np.arange(1, len(counts_N) + 1).repeat(counts_N)
    places_W = np.arange(counts_N.sum()) + gaps_W
    spaced_AW = np.zeros((_TRAITS, len(places_W) + _REACH * (len(counts_N) + 1)), np.int64)
    spaced_AW[:, places_W] = np.hstack(own).T
    keys_FW = np.arange(len(_TEMPLATES))[:, None].repeat(len(places_W), 1)
    for keys_W, template in zip(keys_FW, _TEMPLATES, strict=True):
        for factor, (trait, away) in zip(_FACTORS, template, strict=False):
            keys_W += factor * spaced_AW[trait, places_W + away]
    return keys_FW.T


def keys_in_graph(table_VH: np.ndarray, words: "GraphWords") -> "Value":
    """Returns what `keys` does, as [B, W, F]."""
    graph = words.graph
    op = graph.op
    hashes_BLH = graph.as_int(op("Gather", table_VH, words.ids_BL))
    sums_BL2 = op("CumSum", op("Gather", hashes_BLH, _SUMMED, axis=2), 1)
    earlier_BW = op("Max", op("Sub", words.firsts_BW, 1), 0)
    own = (
        op("Sub", words.at(sums_BL2, words.lasts_BW), words.at(sums_BL2, earlier_BW)),
        op("Gather", words.at(hashes_BLH, words.firsts_BW), _OF_FIRST, axis=2),
        op("Gather", words.at(hashes_BLH, words.lasts_BW), _OF_LAST, axis=2),
    )
    traits_BWA = op("Mul", op("Concat", *own, axis=2), graph.as_int(words.is_word_BW1))
    shifted = [
        op(
            "Pad",
            op("Pad", traits_BWA, [0, _REACH, 0] * 2),
            [0, -start, 0, 0, start - 2 * _REACH, 0],
        )
        for start in range(2 * _REACH + 1)
    ]
    near_BWA = op("Concat", *shifted, axis=2)
    keys_BWF: Value | np.ndarray = np.arange(len(_TEMPLATES))
    for part, factor in enumerate(_FACTORS):
        parts = [template[part] if part < len(template) else None for template in _TEMPLATES]
        places_F = [_TRAITS * (its[1] + _REACH) + its[0] if its else 0 for its in parts]
        factors_F = [factor if its else 0 for its in parts]
        keys_BWF = op(
            "Add", keys_BWF, op("Mul", op("Gather", near_BWA, places_F, axis=2), factors_F)
        )
    assert isinstance(keys_BWF, str)
    return keys_BWF
