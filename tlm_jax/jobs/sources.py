"""What RECORDS are written from: a vocabulary, selected text and word vectors. No JAX.

Neither the text nor the vectors' corpus may hold a dev or test text.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.model.runs import run
from tlm_jax.read import model_files
from tlm_jax.read.selected import Selected
from tlm_jax.read.tasks.reading import Task, training_texts
from tlm_jax.records import prompts, store
from tlm_jax.records import vocabulary as vocabularies
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.writing import VectorSource
from tlm_jax.store import artifacts
from tlm_jax.store.progress import log
from tlm_jax.store.runners import Resources

_FORMATS = {form.kind: form for form in (store.FORMAT, run.FORMAT)}


def vocabulary(settings: Settings) -> Vocabulary | None:
    """Returns that of `init_from`, or else the named one, or None if one is to be trained."""
    for source in (settings.init_from, settings.vocabulary.name):
        if source and not model_files.is_hub_id(source):
            folder = model_files.locate(source).folder.removesuffix(f"/{vocabularies.FILE}")
            if form := _FORMATS.get(artifacts.kind_of(folder) or ""):
                artifacts.load(folder, form, finished=False).verified(vocabularies.FILE)
    tokens = vocabularies.choose(settings.init_from, settings.vocabulary.name)
    prompt = settings.vocabulary.prompt
    if prompt == "auto":
        is_published = settings.init_from and not run.Run.behind(settings.init_from)
        prompt = prompts.stated_by(settings.init_from) if is_published else ""
    if prompt and not tokens:
        raise TlmError("vocabulary.prompt is for the model of init_from, or a named vocabulary.")
    return tokens and prompts.added(tokens, prompt)


def guarded(selected: Selected, tasks: Sequence[Task], overlap_words: int) -> Selected:
    """Returns `selected` less its leaks, since it may have been chosen for other splits."""
    if not overlap_words:
        return selected
    from tlm_jax.select import overlap  # Numba is slow to import
    from tlm_jax.select.analyser import Analyser

    held_out = overlap.held_out_texts(tasks, overlap_words)
    identity = overlap.identity(held_out, overlap_words)
    files = [file for file in selected.files if selected.guarded_against(file) != identity]
    if not files:
        return selected

    def sample() -> Iterator[str]:
        spread = files[:: 1 + len(files) // overlap.SAMPLE_BLOCKS]
        for file in spread:
            yield from itertools.islice(
                selected.texts([file]), overlap.SAMPLE_PASSAGES // len(spread)
            )

    guard = overlap.Overlap(Analyser.current(), held_out, overlap_words, sample)
    leaks = {file: guard.leaks_among(selected.texts([file])).tolist() for file in files}
    count = sum(map(len, leaks.values()))
    if not count:
        return selected
    log.info("Leaving out %s of the given passages, which overlap dev or test.", f"{count:,}")
    passages = selected.passages and selected.passages - count
    selected = dataclasses.replace(selected, leaks=leaks, passages=passages)
    if next(selected.texts(), None) is None:
        raise TlmError(
            f"Every selected passage, as in {files[0].path}, overlaps a dev or test text. Give "
            "other text, or train with no selection (selection.method=none)."
        )
    return selected


def vectors(
    settings: Settings,
    index: str,
    tasks: Sequence[Task],
    selected: Selected | None,
    tokens: Vocabulary | int,
) -> VectorSource | None:
    """Returns text of `index`, less its leaks, or else the training and selected texts."""
    if not settings.uses_vectors:
        return None
    from tlm_jax.select import overlap  # Numba is slow to import
    from tlm_jax.select.index import Index
    from tlm_jax.select.vectors import learning, task_driven

    def own_texts() -> Iterator[str]:
        return itertools.chain(training_texts(tasks), selected.texts() if selected else ())

    threads = Resources().cores
    selected_mb = settings.vectors.selected_mb if index else 0.0
    if selected_mb:
        corpus = task_driven.corpus(Index(index), tasks, settings, threads)
    elif index:
        words = settings.selection.overlap_words
        corpus = learning.corpus_in(Index(index), overlap.held_out_texts(tasks, words), words)
    else:
        identity = [
            list(training_texts(tasks)),
            selected and [selected.fingerprint, selected.top_k],
        ]
        leaks = (
            [selected.leaks.get(f) for f in selected.files] if selected and selected.leaks else []
        )
        corpus = learning.corpus_of(own_texts, identity, leaks)
    size = settings.vectors.size
    learn = functools.partial(learning.for_corpus, corpus, tokens, size, threads)
    return VectorSource(size, corpus.fingerprint, learn, selected_mb)
