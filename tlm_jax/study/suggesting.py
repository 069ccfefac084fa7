"""Picks the unlabelled texts that are most worth labelling: unsure, unlike each other, and new."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.model.input_files import InputFiles
from tlm_jax.model.model import Model
from tlm_jax.read import columns
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.known import Known, TextOrPair
from tlm_jax.store import csv_rows, progress, storage
from tlm_jax.store.progress import log

MOST_ROWS = 10_000

_SHORTLIST = 8  # times the rows that are asked for
_SHORTLIST_BOUNDS = (200, 8000)
_COMPARED_CHARS = 2000  # of a text
_OUR_COLUMNS = ("text", "text_pair", "guess", "confidence", "label")


class Candidate(NamedTuple):
    doubt: float
    text: TextOrPair
    reading_C: Any  # as `Scheme.label_of` takes it
    kept: Sequence[Any]  # the cells that travel with it


def _pruned(candidates: list[Candidate], labelled: Known, size: int) -> list[Candidate]:
    """Returns the most doubtful, less the near-copies of each other and of `labelled` texts."""
    if not candidates:
        return []
    ordered = sorted(candidates, key=lambda candidate: -candidate.doubt)
    ((is_labelled, groups),) = known.overlaps(labelled, [Known.of([c.text for c in ordered])])
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    return [ordered[row] for row in firsts[~is_labelled[firsts]][:size]]


def _shortlist(
    model: Model, texts: Iterable[TextOrPair], cells: Iterator[Sequence[Any]], size: int
) -> list[Candidate]:
    """Reads any number of texts, and holds only a few times `size` of them."""
    labelled = Known.joined(list(model.earlier.values()))
    random = np.random.default_rng(0)
    texts, read = itertools.tee(texts)
    best: list[Candidate] = []
    least = -np.inf
    with progress.bar("suggest", None, "row") as bar:
        for readings_NC, has_text in model.readings(texts):
            # Chance breaks ties, of which a kind with no measure of doubt has nothing else.
            doubts = model.scheme.doubts(readings_NC) + 1e-9 * random.random(len(has_text))
            rows = zip(doubts.tolist(), has_text, readings_NC.tolist(), read, cells, strict=False)
            for doubt, is_text, reading_C, text, kept in rows:
                if is_text and doubt > least:
                    best.append(Candidate(doubt, text, reading_C, kept))
            if len(best) > 2 * size:
                best = _pruned(best, labelled, size)
                least = best[-1].doubt if len(best) == size else least
            bar.update(len(has_text))
    return _pruned(best, labelled, size)


def _covering(shortlist: list[Candidate], count: int) -> list[Candidate]:
    """Takes in turn the text that is most like those which none taken so far is like.

    That favours a common kind of doubt over an oddity, and never the same kind twice. A text's gain
    can only fall, so it is worked out again only when it comes to the top.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    if len(shortlist) <= count:
        return shortlist
    texts = (c.text if isinstance(c.text, str) else " ".join(c.text) for c in shortlist)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True)
    vectors_NF = vectorizer.fit_transform(text[:_COMPARED_CHARS] for text in texts)
    transposed_FN = vectors_NF.T.tocsr()
    worth_N = np.linspace(1, 0.5, len(shortlist))  # the most doubtful come first
    covered_N = np.zeros(len(shortlist))
    gains = [(-gain, row) for row, gain in enumerate(vectors_NF @ (transposed_FN @ worth_N))]
    heapq.heapify(gains)
    chosen: list[Candidate] = []
    while len(chosen) < count:
        _, row = heapq.heappop(gains)
        likeness_N = (vectors_NF[row] @ transposed_FN).toarray()[0]
        gain = worth_N @ np.maximum(0, likeness_N - covered_N)
        if gain >= -gains[0][0]:
            chosen.append(shortlist[row])
            covered_N = np.maximum(covered_N, likeness_N)
        else:
            heapq.heappush(gains, (-gain, row))
    return chosen


def check_rows(rows: int) -> None:
    if not 1 <= rows <= MOST_ROWS:
        raise TlmError(f"--rows must be from 1 to {MOST_ROWS:,}, not {rows}.")


def choose(
    model: Model,
    texts: Iterable[TextOrPair],
    rows: int,
    cells: Iterator[Sequence[Any]] | None = None,
) -> list[Candidate]:
    """Returns up to so many `rows`, the most useful first. `cells` is parallel to `texts`."""
    size = max(rows + rows // 2, int(np.clip(_SHORTLIST * rows, *_SHORTLIST_BOUNDS)))
    return _covering(_shortlist(model, texts, cells or itertools.repeat(()), size), rows)


def write(model: Model, inputs: InputFiles, rows: int, out: str) -> int:
    """Writes a CSV with the model's guesses and an empty column `label`. Returns its rows."""
    if not model.earlier:
        log.warning("This model has no record of its labelled texts, so some may be suggested.")
    scheme = model.scheme
    kept = inputs.kept_names(lambda name: name.lower() in _OUR_COLUMNS)
    for role in ("group", "date"):
        name = model.origin.reading.get(f"{role}_column")
        if name and columns.plain(name) not in map(columns.plain, kept):
            log.warning(f"To fit with --{role}_column again, these rows need it: add --keep {name}")
    cells = (inputs.next_kept() for _ in itertools.count())
    chosen = choose(model, inputs.texts("no place in the suggestions"), rows, cells)
    if not chosen:
        raise TlmError("There is nothing to suggest: every text is empty, or is labelled already.")
    if len(chosen) < rows:
        log.warning(f"Only {len(chosen):,} of the texts are new, and unlike each other.")
    sides = ["text"] if isinstance(chosen[0].text, str) else ["text", "text_pair"]
    lines: list[list[Any]] = [[*kept, *sides, "guess", "confidence", "label"]]
    for _, text, reading_C, its_cells in chosen:
        confidence = (
            round(scheme.confidences(np.array([reading_C])).item(), 4) if scheme.labels else None
        )
        texts = [text] if isinstance(text, str) else text
        lines.append([*its_cells, *texts, scheme.label_of(reading_C), confidence, None])
    storage.write_bytes(storage.resolve(out), b"".join(map(csv_rows.line, lines)))
    return len(chosen)
