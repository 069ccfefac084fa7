"""Which text a config's word vectors are counted in. Dev and test are never part of it."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from tlm_jax.config.schema import Settings
from tlm_jax.io.progress import log
from tlm_jax.io.runners import Resources
from tlm_jax.readers.selected import Selected
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.writing import VectorSource
from tlm_jax.tasks.reading import Task, training_texts


def choose(
    settings: Settings,
    index: str,
    tasks: Sequence[Task],
    selected: Selected | None,
    tokens: Vocabulary | int,
) -> VectorSource | None:
    """The corpus of `index`, less its leaks. With none, the training and the selected texts."""
    if not settings.uses_vectors:
        return None
    from tlm_jax.retrieval import overlap  # Numba is slow to import
    from tlm_jax.retrieval.index import Index
    from tlm_jax.vectors import learning

    def own_texts() -> Iterator[str]:
        return itertools.chain(training_texts(tasks), selected.texts() if selected else ())

    if index:
        words = settings.selection.overlap_words
        corpus = learning.corpus_in(Index(index), overlap.held_out_texts(tasks, words), words)
    else:
        if selected:
            log.warning("The word vectors are better if you give the whole corpus, as `index`.")
        identity = [
            list(training_texts(tasks)),
            selected and [selected.fingerprint, selected.top_k],
        ]
        leaks = (
            [selected.leaks.get(f) for f in selected.files] if selected and selected.leaks else []
        )
        corpus = learning.corpus_of(own_texts, identity, leaks)
    size = settings.vectors.size
    learn = functools.partial(learning.for_corpus, corpus, tokens, size, Resources().cores)
    return VectorSource(size, corpus.fingerprint, learn)
