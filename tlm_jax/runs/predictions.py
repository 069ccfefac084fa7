"""Predictions as users get them, and as a RUN stores them for dev and test."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from tlm_jax.io import storage
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.runs import run_folder

Prediction = dict[str, Any]


def rows(scheme: Scheme, readings_NC: np.ndarray, has_text: np.ndarray) -> Iterator[Prediction]:
    """`label` is a name, a list of names or a number. It is None where there was no text."""
    for reading, present in zip(readings_NC.tolist(), has_text.tolist(), strict=True):
        if present:
            by_class = dict(zip(scheme.labels, reading, strict=True)) if scheme.labels else {}
            yield {"label": scheme.label_of(reading), "probabilities": by_class}
        else:
            yield {"label": None, "probabilities": {}}


def write(run: str, split: str, predictions: Iterator[Prediction]) -> None:
    lines = b"".join(orjson.dumps(row) + b"\n" for row in predictions)
    storage.write_bytes(f"{run}/{run_folder.predictions_file(split)}", lines)


def stored_readings(run: str, split: str, scheme: Scheme) -> np.ndarray:
    lines = run_folder.read(run, run_folder.predictions_file(split)).splitlines()
    return np.array([scheme.reading_of(orjson.loads(line)) for line in lines])
