"""Where a model of entities goes wrong, and how far its confidence can be trusted."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tlm_jax.kinds.spans import Reading
from tlm_jax.model.scoring.split import Split

Triple = tuple[int, int, int]  # a span's start, end and type

TITLES = {
    "missed": "Missed",
    "spurious": "Spurious",
    "wrong_bounds": "Wrongly bounded",
    "wrong_type": "Of the wrong type",
}
_EXAMPLES = 6  # of each way to go wrong
_CONTEXT = 50  # characters to either side
_LONGEST = 200
_MIN_CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def _mistakes(
    true: frozenset[Triple], reading: Reading
) -> Iterator[tuple[str, float, Triple | None, Triple | None]]:
    """Yields the way of each mistake, its confidence, and the true and the found span, if any."""
    for start, end, number, _, confidence in reading.spans:
        found = start, end, number
        met = min((span for span in true if span[0] < end and start < span[1]), default=None)
        if found not in true:
            way = "wrong_type" if met and met[:2] == found[:2] else "wrong_bounds"
            yield way if met else "spurious", confidence, met, found
    for span in sorted(true):
        if not any(span[0] < found.end and found.start < span[1] for found in reading.spans):
            yield "missed", 0.0, span, None


def _example(rows: Split, row: int, true: Triple | None, found: Triple | None) -> dict[str, Any]:
    """Quotes the stretch of text that the two spans cover, with some on either side."""
    text = str(rows.texts[row])
    given = [span for span in (true, found) if span]
    start, end = min(span[0] for span in given), max(span[1] for span in given)

    def described(span: Triple) -> dict[str, Any]:
        quoted = text[span[0] : span[1]][:_LONGEST]
        return {"start": span[0], "end": span[1], "label": rows.names[span[2]], "text": quoted}

    return {
        "row": row,
        "before": "…" * (start > _CONTEXT) + text[max(0, start - _CONTEXT) : start],
        "text": text[start:end][:_LONGEST],
        "after": text[end : end + _CONTEXT] + "…" * (end + _CONTEXT < len(text)),
        "true": true and described(true),
        "found": found and described(found),
    }


def _by_confidence(rows: Split, readings: np.ndarray) -> Iterator[dict[str, float]]:
    for least in _MIN_CONFIDENCES:
        guess = rows.scheme.guess(np.array([reading.at_least(least) for reading in readings]))
        if any(guess[rows.counted]):
            yield {"min_confidence": least, **rows.scores(guess)}


def of(rows: Split, readings: np.ndarray) -> dict[str, Any]:
    """Returns `span_mistakes`, whose surest examples differ in their words, and `by_confidence`."""
    each: dict[str, list[Any]] = {way: [] for way in TITLES}
    for row in rows.counted.tolist():
        for way, confidence, true, found in _mistakes(rows.truth[row], readings[row]):
            each[way].append((confidence, row, true, found))

    def summary(mistakes: list[Any]) -> dict[str, Any]:
        examples: dict[str, dict[str, Any]] = {}
        for _, *mistake in sorted(mistakes, key=lambda mistake: -mistake[0]):
            if len(examples) < _EXAMPLES:
                example = _example(rows, *mistake)
                examples.setdefault(example["text"], example)
        return {"count": len(mistakes), "examples": list(examples.values())}

    return {
        "span_mistakes": {way: summary(mistakes) for way, mistakes in each.items()},
        "by_confidence": list(_by_confidence(rows, readings)),
    }


def as_change(example: dict[str, Any]) -> str:
    """Spells an example's true span and then the found one, as in `Paris (LOC) → (nothing)`."""
    sides = (example["true"], example["found"])
    return " → ".join(f"{s['text']} ({s['label']})" if s else "(nothing)" for s in sides)
