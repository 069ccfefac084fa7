"""The `X` and `y` of scikit-learn, as texts, labels and a task."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import Label
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read import advice
from tlm_jax.read.tables import clean_text
from tlm_jax.read.tasks import labels as label_reading
from tlm_jax.read.tasks import reading
from tlm_jax.read.tasks.reading import Example, Task, labels_of
from tlm_jax.read.tasks.row_facts import WEIGHT
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store.progress import log


def _table(values: Any, name: str, wanted: str) -> np.ndarray:
    """Of objects, with a row for each sample."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    table = np.asarray(list(values) if isinstance(values, Iterator) else values, dtype=object)
    if table.ndim not in (1, 2) or isinstance(values, Mapping):
        raise TlmError(
            f"{name} must be {wanted}, not a {type(values).__name__} of shape {table.shape}."
        )
    return table[:, None] if table.ndim == 1 else table


def _is_missing(value: Any) -> bool:
    """None, and the NaN and NA of NumPy and pandas."""
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def _text(value: Any, row: int, may_be_missing: bool) -> str:
    if _is_missing(value):
        if may_be_missing:
            return ""
        raise TlmError(f"X has NaN or None in its row {row}, where a text must be.")
    if not isinstance(value, str | bytes):
        raise TlmError(f"X must hold texts, but its row {row} has a {type(value).__name__}.")
    return clean_text(value)


def texts_of(X: Any, may_be_missing: bool = False) -> list[TextOrPair]:
    table = _table(X, "X", "a list, an array or a column of texts")
    if table.shape[1] not in (1, 2):
        raise TlmError(f"X must have one column of texts, or two for pairs, not {table.shape[1]}.")
    rows = ([_text(cell, row, may_be_missing) for cell in cells] for row, cells in enumerate(table))
    return [sides[0] if len(sides) == 1 else (sides[0], sides[1]) for sides in rows]


def names_of(X: Any) -> list[str]:
    """Returns those of a table's columns, if all are texts."""
    names = list(getattr(X, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def training_texts_of(X: Any) -> list[TextOrPair]:
    """Refuses a column such as `channel` beside the texts, unless `X` says that they are pairs."""
    X = list(X) if isinstance(X, Iterator) else X
    texts = texts_of(X, may_be_missing=True)
    names = list(getattr(X, "columns", (0, 1)))
    are_tuples = isinstance(X, list | tuple) and all(isinstance(row, tuple) for row in X)
    if not texts or isinstance(texts[0], str) or are_tuples or names[1] == "text_pair":
        return texts
    are_codes = [advice.are_codes(column) for column in zip(*texts, strict=True)]
    if are_codes.count(True) == 1:
        raise TlmError(
            "The two columns of X would be read as pairs of texts, but the column "
            f"{names[are_codes.index(True)]!r} holds only a few short values. Give the column of "
            "texts alone. If they are pairs, give a list of tuples, or name the second column "
            "text_pair."
        )
    return texts


def classes_of(y: Any) -> tuple[np.ndarray, list[Label | None]]:
    """The classes, and each row's label, in which a class is named by its number."""
    table = _table(y, "y", "a list, an array or a column of classes")
    if table.shape[1] > 1:
        if not all(value in (0, 1) for value in map(_or_none, table.flat)):
            raise TlmError(
                "A y of several columns must hold only 0s and 1s, a column for each class."
            )
        rows = table.astype(bool)
        return np.arange(table.shape[1]), [tuple(map(str, np.flatnonzero(row))) for row in rows]
    values = list(map(_or_none, table[:, 0]))
    try:
        classes = sorted(set(values) - {None})
    except TypeError as error:
        raise TlmError(
            "y must hold classes of one type. For several in a row, give a matrix of 0s and 1s, as "
            "from MultiLabelBinarizer."
        ) from error
    if any(isinstance(value, float) and not value.is_integer() for value in classes):
        raise TlmError("y holds fractions, and not classes. Use TextRegressor.")
    if len(classes) > label_reading.MAX_LABELS:
        raise TlmError(
            f"y has {len(classes):,} classes, past the limit of {label_reading.MAX_LABELS:,}."
        )
    names = {value: str(number) for number, value in enumerate(classes)}
    return np.array(classes), [names.get(value) for value in values]


def _or_none(value: Any) -> Any:
    return None if _is_missing(value) else value


def numbers_of(y: Any) -> list[Label | None]:
    table = _table(y, "y", "a list, an array or a column of numbers")
    try:
        (values,) = np.array([list(map(_or_none, row)) for row in table.T], float)
    except (TypeError, ValueError) as error:
        raise TlmError(f"y must hold one number for each text: {error}.") from error
    if (abs(values) > np.finfo(np.float32).max).any():
        raise TlmError("y holds a number that is infinite, or too large to train on.")
    return [None if np.isnan(value) else repr(value) for value in values.tolist()]


def _weights_of(sample_weight: Any, rows: int) -> np.ndarray:
    try:
        weights = np.array(sample_weight, float)
    except (TypeError, ValueError) as error:
        raise TlmError(f"sample_weight must hold numbers: {error}.") from error
    weights = weights if weights.ndim else np.full(rows, weights)
    if weights.shape != (rows,) or not ((weights >= 0) & (weights < np.inf)).all():
        raise TlmError(f"sample_weight must have a number of 0 or more for each of {rows:,} rows.")
    return weights


def task_of(
    texts: Sequence[TextOrPair],
    labels: Sequence[Label | None],
    kind: type[Scheme],
    sample_weight: Any = None,
) -> Task:
    """With a dev split and no test: the caller has a test of their own."""
    if len(texts) != len(labels):
        raise TlmError(f"X has {len(texts):,} rows, but y has {len(labels):,}.")
    rows = [
        Example(text, None, label) if isinstance(text, str) else Example(*text, label)
        for text, label in zip(texts, labels, strict=True)
    ]
    usable = [number for number, row in enumerate(rows) if row.has_text and row.label is not None]
    examples = [rows[number] for number in usable]
    if len(examples) < len(rows):
        log.warning("Left out %d rows with no text or no label.", len(rows) - len(examples))
    if len({example.label for example in examples}) < 2:
        raise TlmError("y must have at least two different values, in rows whose X has a text.")
    scheme = kind.of(labels_of(examples), paired=examples[0].pair is not None)
    whole = Task("samples", scheme, {"train": examples}, {"text": "text", "label": "label"})
    if sample_weight is not None:
        facts = {"train": {WEIGHT: _weights_of(sample_weight, len(rows))[usable]}}
        whole = reading.with_weighty_rows(dataclasses.replace(whole, facts=facts))
    task = reading.with_splits(whole, ["dev"], TaskOptions(), "X", {})
    scheme = kind.of(labels_of(task.splits["train"]), scheme.paired)
    if scheme.is_trivial:
        raise TlmError(f"X has {len(examples)} rows, which are too few to fit and judge.")
    return dataclasses.replace(task, scheme=scheme)
