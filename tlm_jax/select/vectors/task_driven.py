"""Chooses the text that a task's vocabulary and word vectors are learnt from.

A vector has a few hundred numbers. If it is counted near the task, they go to the task's own
distinctions, and an ambiguous word gets the sense that it has there.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tlm_jax.config.schema import Settings
from tlm_jax.read.tasks.reading import Task, training_texts
from tlm_jax.select import index as indexes
from tlm_jax.select import overlap, search, union
from tlm_jax.select.index import Index
from tlm_jax.select.vectors import learning
from tlm_jax.select.vectors.learning import Corpus, Sample
from tlm_jax.store import storage
from tlm_jax.store.progress import log

_MOST_QUERIES = 4096
_QUERY_CHARACTERS = 1 << 20  # the search takes time in proportion to these
_HITS_A_PASSAGE = 6  # queries find the same passages, so K allows for more than are wanted
_SPARE = 1.3  # some passages are short, or are leaks or copies
_WORDS_OF_A_COPY = 12


def _even(texts: Sequence[str], characters: int) -> list[str]:
    """Returns every n-th text, for at most about so many characters."""
    return list(texts[:: 1 + sum(map(len, texts)) // characters])


def _by_rank(index: Index, texts: Sequence[str], count: int, threads: int) -> np.ndarray:
    """Returns up to `count` passages: every query's best, then every query's second, and so on."""
    queries = _even(texts[:: 1 + len(texts) // _MOST_QUERIES], _QUERY_CHARACTERS)
    k = min(index.passages, 1 + _HITS_A_PASSAGE * count // len(queries))
    keys = search.top_k(index, queries, k, threads).T.ravel()
    numbers = search.passages_of(keys[keys > 0])
    return numbers[np.sort(np.unique(numbers, return_index=True)[1])][:count].astype(np.int64)


def _at_random(index: Index, count: int, seed: int) -> np.ndarray:
    drawn = itertools.chain.from_iterable(union.random_order(index.passages, seed))
    return np.fromiter(itertools.islice(drawn, count), np.int64)


def _candidates(
    index: Index, texts: Sequence[str], settings: Settings, text_bytes: int, threads: int
) -> np.ndarray:
    """Returns the numbers of enough passages, with the most wanted first."""
    if index.counts["text_bytes"] <= text_bytes:
        return np.arange(index.passages)
    count = 1 + int(_SPARE * index.passages * text_bytes / index.counts["text_bytes"])
    if settings.selection.method == "random":
        return _at_random(index, count, settings.seed)
    return _by_rank(index, texts, count, threads)


def _passages(index: Index, numbers: np.ndarray, guard: overlap.Overlap, most: int) -> pa.Table:
    """Returns the first `most` bytes of those passages that are no leaks, in the corpus's order."""
    order = np.argsort(numbers)
    table, leaks = guard.read(index, numbers[order])
    sizes = np.zeros(len(numbers), np.int64)
    sizes[order] = pc.binary_length(table["text"]).to_numpy()
    sizes[order[leaks]] = 0
    is_kept = (sizes > 0) & (sizes.cumsum() <= most)
    return table.filter(is_kept[order])


def corpus(index: Index, tasks: Sequence[Task], settings: Settings, threads: int) -> Corpus:
    """Returns the training texts, and `vectors.selected_mb` of the index that they select."""
    text_bytes = int(1e6 * settings.vectors.selected_mb)
    words = settings.selection.overlap_words
    held_out = overlap.held_out_texts(tasks, words)
    own = _even(list(dict.fromkeys(training_texts(tasks))), text_bytes)

    @functools.cache
    def selected() -> pa.Table:
        numbers = _candidates(index, own, settings, text_bytes, threads)
        table = pa.table({"text": pa.array([], pa.string())})
        if len(numbers):
            table = _passages(index, numbers, overlap.for_index(index, held_out, words), text_bytes)
        if size := pc.sum(pc.binary_length(table["text"])).as_py():
            log.info(f"The word vectors come from the task and {size / 1e6:,.1f} MB of the corpus.")
        else:
            log.warning(
                "The word vectors come from the task alone: no passage shares a word with it, or "
                "all that do overlap dev or test."
            )
        return table

    def read() -> Iterator[pa.Array]:
        texts = itertools.chain(own, selected()["text"].to_pylist())
        return learning.in_arrays(texts)

    def documents(most_bytes: int) -> Iterator[str]:
        # A corpus may hold the task's own texts. A word in one of them must not count twice.
        found = _even(list(indexes.documents([selected()])), most_bytes)
        copies = overlap.Overlap(index.analyser, own, _WORDS_OF_A_COPY, lambda: found[::8])
        repeated = set(copies.leaks_among(found).tolist())
        yield from _even(own, most_bytes)
        yield from (text for number, text in enumerate(found) if number not in repeated)

    seed = settings.seed if settings.selection.method == "random" else None
    texts = [overlap.identity(own, 0), overlap.identity(held_out, words)]
    return Corpus(
        storage.digest([index.fingerprint, *texts, text_bytes, seed]),
        lambda most_bytes: Sample(read, functools.partial(documents, most_bytes)),
    )
