"""Learns a vocabulary and its vectors from some text, and keeps them in the cache."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import filelock
import numpy as np
import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.records import stored_vocabulary, vocabulary, word_vectors
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.word_cache import WordCache
from tlm_jax.records.word_vectors import WordVectors
from tlm_jax.select import overlap
from tlm_jax.select.index import Index, documents
from tlm_jax.select.vectors import counting
from tlm_jax.store import artifacts, runners, storage
from tlm_jax.store.progress import log

_CACHED = artifacts.Format("vectors", 5, (vocabulary.FILE, word_vectors.FILE))
_VOCABULARY_BYTES = 16 << 20
_CHARACTERS_A_PIECE = 128  # with more pieces, most parts of words would never be seen alone
_FEW_PIECES = 4096  # any text may have so many
_COUNTED_BYTES = 320 << 20  # a larger corpus is sampled evenly
_TEXTS_AT_ONCE = 16_384
_GUARDED_AT_ONCE = 65_536
_CACHE_BYTES = 300 << 20
_GAP = counting.REACH  # so that no window spans two texts


@dataclasses.dataclass(frozen=True)
class Sample:
    """Stands for some of a corpus's text.

    Attributes:
        read: gives the text, in arrays of a few MB.
        documents: gives the same text, with the passages that were cut from one text joined.
        left_out: numbers the passages that `read` skips, as they hold a dev or test text.
    """

    read: Callable[[], Iterator[pa.Array]]
    documents: Callable[[], Iterator[str]]
    left_out: Sequence[object] = ()


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Stands for a corpus. `sample` gives about so many bytes of its text, or all of it."""

    fingerprint: str
    sample: Callable[[int], Sample]


def _train_vocabulary(sample: Sample, size: int) -> Vocabulary:
    texts = list(sample.documents())  # a word is learnt only if several have it
    size = min(size, max(_FEW_PIECES, sum(map(len, texts)) // _CHARACTERS_A_PIECE))
    log.info("Training a vocabulary of %d pieces.", size)
    return vocabulary.train(texts, size)


def _tokenize(sample: Sample, tokens: Vocabulary, threads: int) -> list[np.ndarray]:
    """Returns the texts' tokens in a few arrays, with `_GAP` [SEP]s on either side of each text."""
    cache = WordCache(tokens, _CACHE_BYTES)

    def spaced(texts: pa.Array) -> np.ndarray:
        ids, lengths = cache.pieces(texts)
        run = np.full(
            len(ids) + _GAP * (len(lengths) + 1), tokens.sep, np.min_scalar_type(tokens.size - 1)
        )
        gaps_before = np.repeat(np.arange(1, len(lengths) + 1), lengths)
        run[np.arange(len(ids)) + _GAP * gaps_before] = ids
        return run

    return list(runners.map_threads(spaced, sample.read(), min(threads, 2)))


def _learn(sample: Sample, tokens: Vocabulary, size: int, threads: int) -> WordVectors:
    chunks = _tokenize(sample, tokens, threads)
    pa.default_memory_pool().release_unused()  # the counts need the room
    frequencies = np.sum([np.bincount(chunk, minlength=tokens.size) for chunk in chunks], axis=0)
    frequencies[list(tokens.special)] = 0
    log.info("Counting neighbours in %s tokens, for the word vectors.", f"{frequencies.sum():,}")
    names = [tokens.tokenizer.id_to_token(piece) or "" for piece in range(tokens.size)]
    vectors = counting.vectors_of(chunks, frequencies, names, size, threads)
    vectors[list(tokens.special)] = 0
    return WordVectors.of(vectors, frequencies)


def _read(folder: artifacts.Folder) -> tuple[Vocabulary, WordVectors]:
    with storage.expecting_keys(f"{folder.path}/{artifacts.MANIFEST}"):
        return (
            stored_vocabulary.load(folder, folder.counts["vocabulary"]),
            WordVectors.load(folder, folder.counts["vectors"]),
        )


def _cached(path: str) -> tuple[Vocabulary, WordVectors] | None:
    try:
        folder = artifacts.peek(path, _CACHED)
        return _read(folder) if folder and folder.finished else None
    except TlmError:
        log.warning("The cached word vectors in %s are damaged, and are counted again.", path)
        return None


def for_corpus(
    corpus: Corpus, tokens: Vocabulary | int, size: int, threads: int
) -> tuple[Vocabulary, WordVectors]:
    """Returns a corpus's vocabulary and vectors, which are kept in the cache.

    `tokens` is the vocabulary to use, or the size of one to train.
    """
    settings = {"vocabulary": tokens if isinstance(tokens, int) else tokens.hash, "size": size}
    counted = corpus.sample(_COUNTED_BYTES)
    spelt = corpus.sample(_VOCABULARY_BYTES) if isinstance(tokens, int) else counted
    inputs = {"corpus": corpus.fingerprint}
    if counted.left_out or spelt.left_out:  # tasks that leave out the same share an entry
        inputs["left out"] = storage.digest([counted.left_out, spelt.left_out])
    path = str(storage.cache_dir("vectors") / storage.digest([_CACHED.version, settings, inputs]))
    with filelock.FileLock(f"{path}.lock"):  # a second job waits, and then reuses them
        if found := _cached(path):
            log.info("Reusing this text's vocabulary and word vectors, from %s.", path)
            return found
        storage.remove(path)
        folder = artifacts.start(path, _CACHED, settings, inputs)
        if counted.left_out:
            log.info("The word vectors leave out the passages that overlap dev or test.")
        if isinstance(tokens, int):
            tokens = _train_vocabulary(spelt, tokens)
        tokens.save(path)
        checksum = _learn(counted, tokens, size, threads).save(path)
        return _read(folder.finish({"vocabulary": tokens.hash, "vectors": checksum}))


def in_arrays(texts: Iterator[str]) -> Iterator[pa.Array]:
    while batch := list(itertools.islice(texts, _TEXTS_AT_ONCE)):
        yield pa.array(batch, pa.large_string())


def _even_sample(read: Callable[[], Iterator[str]], most_bytes: int) -> Iterator[pa.Array]:
    stride = 1 + sum(map(len, read())) // most_bytes
    return in_arrays(itertools.islice(read(), 0, None, stride))


def corpus_of(
    read: Callable[[], Iterator[str]], identity: Sequence[object], left_out: Sequence[object] = ()
) -> Corpus:
    """Returns the corpus of texts that have no index. `read` is called more than once."""

    def sample(most_bytes: int) -> Sample:
        arrays = functools.partial(_even_sample, read, most_bytes)
        return Sample(
            arrays, lambda: (t for array in arrays() for t in array.to_pylist()), left_out
        )

    return Corpus(storage.digest(identity), sample)


def corpus_in(index: Index, held_out: Sequence[str], overlap_words: int) -> Corpus:
    """Returns the corpus of an index, less the passages that hold one of the `held_out` texts."""
    guard = functools.cache(lambda: overlap.for_index(index, held_out, overlap_words))

    def sample(most_bytes: int) -> Sample:
        numbers = index.sample(most_bytes)
        parts = np.split(numbers, range(_GUARDED_AT_ONCE, len(numbers), _GUARDED_AT_ONCE))
        find = functools.partial(guard().leaks_in, index)
        leaks = np.concatenate(list(runners.map_threads(find, parts, 2)))
        if leaks.all():
            raise TlmError(
                f"Every passage of {index.path} overlaps a dev or test text, which leaves none for "
                "the word vectors. Give another corpus, or none."
            )
        return Sample(
            functools.partial(index.texts_at, numbers[~leaks]),
            lambda: documents(index.rows_at(numbers[~leaks])),
            numbers[leaks].tolist(),
        )

    return Corpus(index.fingerprint, sample)
