"""TF-IDF features of token ids, which `token_graph` can compute in an ONNX graph too.

A text has two views. In both, a term that occurs n times has `tf = 1 + ln n`, and a term that d of
the D different training texts have has `idf = 1 + ln((1 + D) / (1 + d))`.

- **Runs of pieces.** The terms are the runs of 1 to 3 ids, with [CLS] and [SEP], so that a text's
  first and last words are marked. The view is `tf × idf`, scaled to length 1.
- **Runs of characters.** A piece is spelt in lower case, with a space after it, and with one before
  it if it starts a word. Its vector `v` has the idf of each run of 2 to 5 characters in that
  spelling, so a piece that training never saw counts through its runs. The view is
  `Σ tf × v / sqrt(Σ |tf × v|²)` over the text's different pieces. Nothing there needs the count of
  a run, so a graph can hold one row of logits for each piece.

A pair is cut at its first [SEP], and [CLS] and [SEP] are in none of its terms. Its sides are
compared run by run, so there both views are `tf × idf` of the runs, scaled to length 1. For each
view, with sides `a` and `b`, the features are `|a - b|`, `a × b` and the cosine `a · b`.

A term is kept only if two different texts have it, so a card number or a password that stands in
one text is no feature. Texts with the same ids count once. With pairs, two different sides and
two different pairs must have the term, as both sides of one pair may quote the same secret.

Shapes: N rows, S texts (a pair has two), T tokens, V pieces, R runs of pieces, H runs of
characters, F features.
"""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from tokenizers import models

from tlm_jax.records import ragged
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.vocabulary import Vocabulary

Rows = Sequence[Sequence[int]]  # token ids, as `Vocabulary.encode` gives them

LONGEST_RUN = 3  # of pieces
# A run's key is the number whose digits in this base are its ids plus one. Three fit in an int64,
# so no two runs share a key. Every character's code is such a digit too.
BASE = 2**21

_LONGEST_CHARACTER_RUN = 5
_LONGEST_SPELLING = 24  # bounds the runs of one piece, to which a graph pads those of the others
_MOST_SPELT_PIECES = 50_000  # each is a row of logits in a graph
_FEWEST_TEXTS = 2
_WORD_STARTS = str.maketrans("Ġ▁", "  ")  # of byte-level BPE, and of SentencePiece


class _Tokens(NamedTuple):
    """All tokens end to end, each with its place in its row and the number of its text."""

    ids_T: np.ndarray
    places_T: np.ndarray
    texts_T: np.ndarray
    texts: int

    @classmethod
    def of(cls, rows: Rows, separator: int | None) -> "_Tokens":
        """With a `separator`, row n is the texts 2n and 2n + 1."""
        flat = Ragged.of(rows, np.int64)
        places_T = ragged.places(flat.lengths)
        rows_T = np.arange(len(rows), dtype=np.int32).repeat(flat.lengths)
        if separator is None:
            return cls(flat.values, places_T, rows_T, len(rows))
        is_separator_T = flat.values == separator
        earlier_T = is_separator_T.cumsum() - is_separator_T
        is_second_T = earlier_T > earlier_T[flat.starts[rows_T]]
        return cls(flat.values, places_T, 2 * rows_T + is_second_T, 2 * len(rows))

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the text and the key of every run of pieces."""
        texts, keys = [], []
        keys_T = np.zeros_like(self.ids_T)
        for back in range(LONGEST_RUN):
            keys_T += (np.roll(self.ids_T, back) + 1) * BASE**back
            fits_T = self.places_T >= back
            texts.append(self.texts_T[fits_T])
            keys.append(keys_T[fits_T])
        return np.concatenate(texts), np.concatenate(keys)

    def pieces(self, size: int) -> Any:
        """Returns the counts of the pieces, as a sparse [S, V] matrix."""
        return _counts(self.texts_T, self.ids_T, (self.texts, size))


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """Returns a sparse matrix of how often each cell is named."""
    from scipy import sparse  # slow to import

    cells, counts = np.unique(rows.astype(np.int64) * shape[1] + columns, return_counts=True)
    starts = cells.searchsorted(np.arange(shape[0] + 1) * shape[1])
    return sparse.csr_matrix((counts.astype(np.float64), cells % shape[1], starts), shape)


def _spellings(vocabulary: Vocabulary) -> list[str]:
    """Returns each id's spelling. That of a special token is empty."""
    model = vocabulary.tokenizer.model
    inner = model.continuing_subword_prefix if isinstance(model, models.WordPiece) else None
    spellings = [""] * vocabulary.size
    for piece, number in vocabulary.tokenizer.get_vocab().items():
        if inner is None:
            spelt = piece.translate(_WORD_STARTS)
        else:
            spelt = piece.removeprefix(inner) if piece.startswith(inner) else f" {piece}"
        spellings[number] = f"{spelt.lower()} "[:_LONGEST_SPELLING]
    for special in (*vocabulary.special, vocabulary.unknown):
        if special is not None:
            spellings[special] = ""
    return spellings


@functools.lru_cache(maxsize=1)  # a job fits several models with one vocabulary
def _character_runs(vocabulary: Vocabulary) -> Any:
    """Returns a sparse matrix with a row for each piece, and a 1 for each run that it has."""
    spellings = _spellings(vocabulary)
    lengths = np.fromiter(map(len, spellings), np.int64)
    codes = np.frombuffer("".join(spellings).encode("utf-32-le"), "<u4").astype(np.int64)
    owners = np.arange(len(lengths)).repeat(lengths)
    places = ragged.places(lengths)
    ends = np.arange(len(codes))
    numbers = codes
    pieces, runs = [], []
    total = 0
    # A run is a shorter run, which already has a number, and the character before it.
    for back in range(1, _LONGEST_CHARACTER_RUN):
        fits = places[ends] >= back
        ends = ends[fits]
        different, numbers = np.unique(
            numbers[fits] * BASE + codes[ends - back], return_inverse=True
        )
        pieces.append(owners[ends])
        runs.append(total + numbers)
        total += len(different)
    return _counts(np.concatenate(pieces), np.concatenate(runs), (len(lengths), total)).sign()


def _one_of_each(things: Iterable[Hashable]) -> np.ndarray:
    """Returns the place of one copy of each different thing."""
    return np.fromiter({thing: place for place, thing in enumerate(things)}.values(), np.int64)


class _DifferentTexts:
    """The training texts without their copies, by which terms are kept and weighed."""

    def __init__(self, tokens: _Tokens, marks: Sequence[int], paired: bool) -> None:
        """`marks` are left out of the comparison, as they differ between the sides of a pair."""
        is_word_T = ~np.isin(tokens.ids_T, marks)
        ids = tokens.ids_T[is_word_T]
        edges = tokens.texts_T[is_word_T].searchsorted(np.arange(tokens.texts + 1)).tolist()
        texts = [ids[start:stop].tobytes() for start, stop in itertools.pairwise(edges)]
        self._texts = _one_of_each(texts)
        pairs = map(frozenset, zip(texts[0::2], texts[1::2], strict=True))
        self._pairs = _one_of_each(pairs) if paired else None

    def having(self, counts: Any) -> np.ndarray:
        """Returns how many have each column's term. It is 0 for a term that may not be kept."""
        terms = counts.shape[1]
        texts = np.bincount(counts[self._texts].indices, minlength=terms)
        texts[texts < _FEWEST_TEXTS] = 0
        if self._pairs is not None:
            either = counts[2 * self._pairs] + counts[2 * self._pairs + 1]
            texts[np.bincount(either.indices, minlength=terms) < _FEWEST_TEXTS] = 0
        return texts

    def idf(self, having: np.ndarray) -> np.ndarray:
        return (1 + np.log((1 + len(self._texts)) / (1 + having))).astype(np.float32)


def _largest(values: np.ndarray, most: int) -> np.ndarray:
    """Returns the places of the `most` largest values above 0, in order. The first wins a tie."""
    places = np.flatnonzero(values)
    return np.sort(places[np.argsort(-values[places], kind="stable")[:most]])


def _spelt(every_run: Any, kept_H: np.ndarray, most: int) -> Any:
    """Returns the [V, H] table, with the `most` pieces that have the largest share of kept runs."""
    table_VH = every_run[:, kept_H]
    shares_V = table_VH.getnnz(1) / np.maximum(every_run.getnnz(1), 1)
    is_spelt_V = np.zeros(len(shares_V), bool)
    is_spelt_V[_largest(shares_V, most)] = True
    table_VH.data *= is_spelt_V.repeat(table_VH.getnnz(1))
    table_VH.eliminate_zeros()
    return table_VH


def _with_values(matrix: Any, values: np.ndarray) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)


def _tf(counts: Any) -> Any:
    return _with_values(counts, 1 + np.log(counts.data))


def _scaled(tf: Any, squares: np.ndarray) -> Any:
    """Divides each row by its length, where column j stands for a vector of length √squares[j]."""
    lengths = np.sqrt(_with_values(tf, tf.data**2) @ squares)
    lengths[lengths == 0] = 1
    return _with_values(tf, tf.data / lengths.repeat(np.diff(tf.indptr)))


def _tf_idf(counts: Any, idf: np.ndarray) -> Any:
    """Returns rows of length 1, or of 0 where a text has no term."""
    scaled = _scaled(_tf(counts), np.square(idf, dtype=np.float64))
    scaled.data *= idf[scaled.indices]
    return scaled


def _compared(view: Any) -> list[Any]:
    """Returns what the sides of each pair do not share, what they do, and their cosine."""
    first, second = view[0::2], view[1::2]
    shared = first.multiply(second)
    return [abs(first - second), shared, type(view)(shared.sum(1))]


@dataclasses.dataclass(frozen=True, eq=False)
class TokenFeatures:
    """Turns rows of token ids into features, as the module's docstring defines them.

    The columns are [R, H] for single texts, and [R, R, 1, H, H, 1] for pairs. Without runs of
    characters they are [R] and [R, R, 1].

    Attributes:
        keys_R: the runs of pieces that are kept, in ascending order.
        table_VH: a sparse matrix with a 1 for each run of characters that a piece has. It is None
            if there is no such view.
        separator: the id of [SEP] for pairs, and None for single texts.
    """

    keys_R: np.ndarray
    idf_R: np.ndarray
    table_VH: Any
    idf_H: np.ndarray
    separator: int | None

    @classmethod
    def fit(
        cls, rows: Rows, vocabulary: Vocabulary, paired: bool, by_characters: bool, most: int
    ) -> tuple[Self, Any]:
        """Keeps the `most` commonest terms of each view. Returns the rows' matrix too."""
        separator = vocabulary.sep if paired else None
        marks = [vocabulary.cls, vocabulary.sep]
        tokens = _Tokens.of(rows, separator)
        different = _DifferentTexts(tokens, marks, paired)

        texts, keys = tokens.runs()
        keys, columns = np.unique(keys, return_inverse=True)
        counts = _counts(texts, columns, (tokens.texts, len(keys)))
        having = different.having(counts)
        if paired:
            for back in range(LONGEST_RUN):
                having[np.isin(keys // BASE**back % BASE - 1, marks)] = 0
        elif not having.any():  # a solver needs a column, even if all of the texts are the same
            having[keys == vocabulary.cls + 1] = 1
        kept_R = _largest(having, most)

        table_VH, idf_H = None, np.zeros(0, np.float32)
        if by_characters:
            every_run = _character_runs(vocabulary)
            spelt = different.having(tokens.pieces(vocabulary.size) @ every_run)
            kept_H = _largest(spelt, most)
            if len(kept_H):
                table_VH = _spelt(every_run, kept_H, min(most, _MOST_SPELT_PIECES))
                idf_H = different.idf(spelt[kept_H])

        features = cls(keys[kept_R], different.idf(having[kept_R]), table_VH, idf_H, separator)
        return features, features._matrix(tokens, counts[:, kept_R])

    def __call__(self, rows: Rows) -> Any:
        """Returns a sparse [N, F] matrix."""
        tokens = _Tokens.of(rows, self.separator)
        texts, keys = tokens.runs()
        columns = self.keys_R.searchsorted(keys)
        is_kept = columns < len(self.keys_R)
        is_kept[is_kept] = self.keys_R[columns[is_kept]] == keys[is_kept]
        shape = (tokens.texts, len(self.keys_R))
        return self._matrix(tokens, _counts(texts[is_kept], columns[is_kept], shape))

    @functools.cached_property
    def vectors_VH(self) -> Any:
        """The sparse matrix of the pieces' vectors `v`."""
        return _with_values(self.table_VH, self.idf_H[self.table_VH.indices].astype(np.float64))

    @functools.cached_property
    def squares_V(self) -> np.ndarray:
        """The square of the length of each piece's vector."""
        return self.table_VH @ np.square(self.idf_H, dtype=np.float64)

    def _matrix(self, tokens: _Tokens, counts_SR: Any) -> Any:
        from scipy import sparse  # slow to import

        views = [_tf_idf(counts_SR, self.idf_R)]
        if self.table_VH is not None:
            counts_SV = tokens.pieces(self.table_VH.shape[0])
            if self.separator is None:
                views.append(_scaled(_tf(counts_SV), self.squares_V) @ self.vectors_VH)
            else:
                views.append(_tf_idf(counts_SV @ self.table_VH, self.idf_H))
        if self.separator is not None:
            views = [part for view in views for part in _compared(view)]
        return sparse.hstack(views, format="csr")

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns arrays of numbers, from which the features come back without the vocabulary."""
        arrays = {"run_keys": self.keys_R, "run_idf": self.idf_R}
        if self.table_VH is not None:
            arrays["spelling_starts"] = self.table_VH.indptr
            arrays["spelling_runs"] = self.table_VH.indices
            arrays["spelling_idf"] = self.idf_H
        if self.separator is not None:
            arrays["separator"] = np.array([self.separator])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], paired: bool) -> Self:
        """Reads what `to_arrays` gave, and ignores any other array."""
        from scipy import sparse  # slow to import

        table_VH, idf_H = None, np.zeros(0, np.float32)
        if "spelling_idf" in arrays:
            idf_H = arrays["spelling_idf"]
            runs, starts = arrays["spelling_runs"], arrays["spelling_starts"]
            shape = (len(starts) - 1, len(idf_H))
            table_VH = sparse.csr_matrix((np.ones(len(runs)), runs, starts), shape)
        separator = int(arrays["separator"][0]) if paired else None
        return cls(arrays["run_keys"], arrays["run_idf"], table_VH, idf_H, separator)
