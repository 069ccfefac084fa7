"""Predictions as users get them, and as a RUN stores them for dev and test."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.runs.run import Run, predictions_file, review_file
from tlm_jax.read.tasks.known import TextOrPair
from tlm_jax.store import csv_rows, escaping

Prediction = dict[str, Any]


def has_text(texts: Sequence[TextOrPair]) -> np.ndarray:
    return np.array([bool(text) if isinstance(text, str) else all(text) for text in texts])


def rows(scheme: Scheme, readings_NC: np.ndarray, has_text: np.ndarray) -> Iterator[Prediction]:
    return map(scheme.prediction, readings_NC.tolist(), has_text.tolist())


def beside(originals: pa.Table, columns: Mapping[str, Iterable[Any]]) -> bytes:
    """Returns a CSV of the rows as the user gave them, with our columns after theirs."""
    theirs = (column.to_pylist() for column in originals.columns)
    cells = zip(*theirs, *columns.values(), strict=True)
    return b"".join(map(csv_rows.line, [[*originals.column_names, *columns], *cells]))


def write(
    run: Run,
    split: str,
    scheme: Scheme,
    readings_NC: np.ndarray,
    has_text: np.ndarray,
    originals: pa.Table | None,
) -> None:
    """Stores them as `predict` gives them, and for people beside the rows that they are of."""
    predictions = list(rows(scheme, readings_NC, has_text))
    lines = b"".join(orjson.dumps(row) + b"\n" for row in predictions)
    run.write(predictions_file(split), escaping.json(lines))
    if originals is None:
        return
    columns = {"predicted": [row[scheme.answer_key] for row in predictions]}
    if scheme.labels:
        confidences = zip(scheme.confidences(readings_NC).tolist(), has_text, strict=True)
        columns["confidence"] = [round(p, 4) if present else None for p, present in confidences]
    run.write(review_file(split), beside(originals, columns))


def stored_readings(run: Run, split: str, scheme: Scheme) -> np.ndarray:
    lines = run.read(predictions_file(split)).splitlines()
    return np.array([scheme.reading_of(orjson.loads(line)) for line in lines])
