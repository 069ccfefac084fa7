"""Finds the passages that hold a dev or test text, so that none reaches the network.

A phrase is a run of `words` words of such a text, or the whole of a shorter one. Phrases are
compared by their letters alone, so "Doesn't", "does n't" and "doesnt" are the same.
"""

import collections
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tlm_jax.read.tasks.reading import Task
from tlm_jax.records import ragged
from tlm_jax.select import text_kernels
from tlm_jax.select.analyser import Analyser, Texts, buffers
from tlm_jax.select.index import Index
from tlm_jax.store import storage

SAMPLE_PASSAGES = 16_384
SAMPLE_BLOCKS = 32
_COMMON = 16  # passages of the sample: a tiny text that is in more of them is everyday language
_TINY_WORDS = 5  # at most; a longer text is not met by chance
_CLUSTERS_A_WORD = 2  # roughly, in Thai
_LONGEST_PART = 24  # terms; the parts of a text grow with the square of this
_BYTES_AT_ONCE = 1 << 19
_ANY_LENGTH = np.iinfo(np.int32).max


def held_out_texts(tasks: Sequence[Task], words: int) -> list[str]:
    """Returns the dev and test texts, with the halves of a pair apart, or none if `words` is 0."""
    return [
        text
        for task in tasks
        for split in ("dev", "test")
        for example in (task.splits.get(split, ()) if words else ())
        for text in (example.text, example.pair)
        if text
    ]


def identity(held_out: Sequence[str], words: int) -> str:
    """Returns the hash by which a SELECTION's counts say what it was guarded against."""
    return storage.digest([words, *map(storage.digest, _batches(held_out))])


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size >= _BYTES_AT_ONCE:
            yield batch
            batch = []
            size = 0
    yield batch


def _slices(array: pa.Array) -> Iterator[pa.Array]:
    offsets = buffers(array)[1]
    starts = np.unique(offsets[:-1] // _BYTES_AT_ONCE, return_index=True)[1]
    return (array[start:end] for start, end in itertools.pairwise([*starts, len(array)]))


def _covered(starts: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    """Returns whether each number below `size` is in one of the ranges."""
    steps = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return steps.cumsum()[:size] > 0


class _Letters:
    """Holds some texts as one row of letters. `terms` has the number of each text's terms."""

    def __init__(self, analyser: Analyser, texts: Texts) -> None:
        self.sums, self.places, self.starts = text_kernels.letters(*buffers(texts), analyser.table)
        self.terms = np.diff(self.starts)

    def runs(self, texts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first term and the end of each run of `sizes[i]` terms in text `texts[i]`."""
        counts = self.terms[texts] - sizes + 1
        firsts = self.starts[texts].repeat(counts) + ragged.places(counts)
        return firsts, firsts + sizes.repeat(counts)

    def hashes(self, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return text_kernels.letters_hashes(self.sums, self.places[firsts], self.places[ends])

    def openings(self, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        starts = self.places[firsts]
        stops = np.minimum(self.places[ends], starts + text_kernels.OPENING)
        return text_kernels.letters_hashes(self.sums, starts, stops)


class _Phrases(NamedTuple):
    """Each field has one entry for each phrase."""

    hashes: np.ndarray
    openings: np.ndarray  # the hash of its first letters
    terms: np.ndarray
    terms_a_word: np.ndarray
    is_tiny: np.ndarray


class _Matches(NamedTuple):
    """Each field has one entry for each place where a phrase stands."""

    phrases: np.ndarray
    firsts: np.ndarray  # the passage in which it starts
    lasts: np.ndarray  # the passage in which it ends
    terms: np.ndarray  # of those passages together


def _phrases_of(texts: _Letters, words: int, terms_a_word: int) -> _Phrases:
    run = words * terms_a_word
    with_terms = np.flatnonzero(texts.terms)
    firsts, ends = texts.runs(with_terms, np.minimum(run, texts.terms[with_terms]))
    terms = (ends - firsts).astype(np.int32)
    return _Phrases(
        texts.hashes(firsts, ends),
        texts.openings(firsts, ends),
        terms,
        np.full_like(terms, terms_a_word),
        (terms < run) & (terms <= _TINY_WORDS * terms_a_word),
    )


def _parts_of(texts: _Letters, run: int) -> np.ndarray:
    """Returns the hashes of the runs that are too short for a phrase, but half of their text.

    Such a run is what is left of a text without its "Re:" or its signature. Of a text like "???",
    it is the run of no terms.
    """
    sizes = np.arange(min(run, _LONGEST_PART))
    terms = texts.terms[:, None]
    return texts.hashes(*texts.runs(*np.nonzero((sizes <= terms) & (terms <= 2 * sizes))))


def _grouped(analyser: Analyser, held_out: Sequence[str]) -> Iterator[tuple[_Letters, int]]:
    """Yields batches of the texts, with accents in either form, and the terms in a word of each."""
    forms = (unicodedata.normalize(form, text) for text in held_out for form in ("NFC", "NFD"))
    groups: dict[int, list[str]] = {1: [], _CLUSTERS_A_WORD: []}
    for text in dict.fromkeys(itertools.chain(held_out, forms)):
        groups[_CLUSTERS_A_WORD if analyser.is_clustered(text) else 1].append(text)
    for terms_a_word, texts in groups.items():
        for batch in _batches(texts):
            yield _Letters(analyser, batch), terms_a_word


class Overlap:
    """Tells which passages hold a held-out text.

    Args:
        analyser: says what the letters and the words are.
        held_out: the dev and test texts.
        words: the length of a run that is a leak.
        sample: gives some passages of the corpus, which show what is everyday language there.
    """

    def __init__(
        self,
        analyser: Analyser,
        held_out: Sequence[str],
        words: int,
        sample: Callable[[], Iterable[str]],
    ) -> None:
        self._analyser = analyser
        self._words = words
        phrases = []
        parts = []
        for texts, terms_a_word in _grouped(analyser, held_out):
            phrases.append(_phrases_of(texts, words, terms_a_word))
            parts.append(_parts_of(texts, words * terms_a_word))
        fields = [np.concatenate(field) for field in zip(*phrases, strict=True)]
        by_hash = np.unique(fields[0], return_index=True)[1]
        self._phrases = _Phrases(*(field[by_hash] for field in fields))
        self._parts = np.sort(np.concatenate(parts))
        # Other punctuation may part the same letters into more terms.
        self._reach = 2 * int(self._phrases.terms.max(initial=0))
        self._sieve = text_kernels.sieve_of(np.append(self._phrases.hashes, self._phrases.openings))
        self._most_terms = self._longest_copies(sample)

    def _matches(self, texts: _Letters) -> _Matches:
        found = text_kernels.find_phrases(
            texts.sums, texts.places, self._phrases.hashes, self._sieve, self._reach
        )
        firsts, lasts = texts.starts.searchsorted(found[:, 1:].T, "right") - 1
        return _Matches(found[:, 0], firsts, lasts, texts.starts[lasts + 1] - texts.starts[firsts])

    def _are_parts(self, texts: _Letters) -> np.ndarray:
        hashes = texts.hashes(texts.starts[:-1], texts.starts[1:])
        return self._parts.searchsorted(hashes, "right") > self._parts.searchsorted(hashes)

    def _longest_copies(self, sample: Callable[[], Iterable[str]]) -> np.ndarray:
        """Returns, for each phrase, the terms of the longest passage that it removes.

        That is any length, unless the phrase is one word or is common in the sample. Such a phrase
        removes only the shortest passages that hold it, which is what its copies are.
        """
        phrases = self._phrases
        most = np.full(len(phrases.terms), _ANY_LENGTH, np.int32)
        if not phrases.is_tiny.any():
            return most
        short = phrases.terms + self._words * phrases.terms_a_word
        is_one_word = phrases.is_tiny & (phrases.terms <= phrases.terms_a_word)
        most[is_one_word] = short[is_one_word]
        texts = list(dict.fromkeys(sample()))
        lengths = collections.defaultdict(list)
        for batch in _batches(texts):
            matches = self._matches(_Letters(self._analyser, batch))
            tiny = np.stack(matches, 1)[phrases.is_tiny[matches.phrases]]
            for phrase, _, _, terms in np.unique(tiny, axis=0).tolist():
                lengths[phrase].append(terms)
        common = min(_COMMON, max(1, len(texts) // 4))
        for phrase, its_lengths in lengths.items():
            if len(its_lengths) > common:
                too_long = sorted(its_lengths)[common]
                most[phrase] = max(2 * phrases.terms[phrase], min(too_long - 1, short[phrase]))
        return most

    def _leaking(self, arrays: Iterable[pa.Array]) -> np.ndarray:
        """Returns the sorted numbers of those texts that leak, counted through all the arrays."""
        numbers = [np.empty(0, np.int64)]
        before = pa.array([], pa.large_string())  # a phrase may have started in these
        seen = 0
        for array in arrays:
            joined = pa.concat_arrays([before, array.cast(pa.large_string())])
            texts = _Letters(self._analyser, joined)
            matches = self._matches(texts)
            is_copy = matches.terms <= self._most_terms[matches.phrases]
            leaks = _covered(matches.firsts[is_copy], matches.lasts[is_copy] + 1, len(joined))
            numbers.append(seen - len(before) + np.flatnonzero(leaks | self._are_parts(texts)))
            seen += len(array)
            terms_after = texts.starts[-1] - texts.starts[1:]
            before = joined[np.count_nonzero(terms_after >= self._reach) :]
        return np.unique(np.concatenate(numbers))

    def leaks_among(self, texts: Iterable[str]) -> np.ndarray:
        """Returns the sorted numbers of those that leak. A text may go on in the next one."""
        return self._leaking(pa.array(batch, pa.large_string()) for batch in _batches(texts))

    def _leaks_beside(
        self, index: Index, numbers: np.ndarray, keep: Callable[[pa.Table, np.ndarray], None]
    ) -> np.ndarray:
        """Reads the passages with their neighbours. `keep` gets each table and its numbers."""
        beside = 1 + int(self._reach / max(1, index.mean_length))
        read = np.unique(
            np.clip(numbers[:, None] + range(-beside, beside + 1), 0, index.passages - 1)
        )

        def arrays() -> Iterator[pa.Array]:
            done = 0
            for rows in index.rows_at(read):
                keep(rows, read[done : done + len(rows)])
                done += len(rows)
                yield from _slices(rows["text"].combine_chunks())

        return np.isin(numbers, read[self._leaking(arrays())])

    def leaks_in(self, index: Index, numbers: np.ndarray) -> np.ndarray:
        """Returns whether each passage of the sorted `numbers` leaks, alone or with a neighbour."""
        if not self._words:
            return np.zeros(len(numbers), bool)
        return self._leaks_beside(index, numbers, lambda *_: None)

    def read(self, index: Index, numbers: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        """Returns the rows of the sorted `numbers` and `leaks_in` them, from one reading."""
        if not self._words:
            return pa.concat_tables(index.rows_at(numbers)), np.zeros(len(numbers), bool)
        tables = []
        leaks = self._leaks_beside(
            index, numbers, lambda rows, its: tables.append(rows.filter(np.isin(its, numbers)))
        )
        return pa.concat_tables(tables), leaks


def _sample_of(index: Index) -> Iterator[str]:
    """Yields blocks from all over the index, since single passages would each cost a row group."""
    starts = np.arange(SAMPLE_BLOCKS) * index.passages // SAMPLE_BLOCKS
    numbers = np.unique(starts[:, None] + range(SAMPLE_PASSAGES // SAMPLE_BLOCKS))
    for array in index.texts_at(numbers[numbers < index.passages]):
        yield from array.to_pylist()


def for_index(index: Index, held_out: Sequence[str], words: int) -> Overlap:
    return Overlap(index.analyser, held_out, words, functools.partial(_sample_of, index))
