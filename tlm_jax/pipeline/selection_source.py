"""The selected text that a job may train on: all of it that holds no dev or test text."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.readers.selected import Selected
from tlm_jax.tasks.reading import Task


def guarded(selected: Selected, tasks: Sequence[Task], overlap_words: int) -> Selected:
    """Returns `selected` less its leaks, since it may have been chosen for other splits."""
    if not overlap_words:
        return selected
    from tlm_jax.retrieval import overlap  # Numba is slow to import
    from tlm_jax.retrieval.analyser import Analyser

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
