"""`suspects.csv`: the training rows whose label a model that never saw them disagrees with most."""

import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tlm_jax.kinds.numpy_losses import PARTS
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.linear import features, sampling
from tlm_jax.model.runs import predictions
from tlm_jax.model.runs.run import SUSPECTS_FILE, Run
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing.budget import Budget
from tlm_jax.records import originals
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store import notes, progress
from tlm_jax.store.progress import log

Labels = Sequence[Sequence[float]]  # as records hold them

_FOLDS = 4
_COST = 0.3  # low, so that a model does not learn the wrong labels in its own folds
_MOST_FEATURES = 100_000
_MOST_WEIGHTS = 10_000_000
_MOST_SECONDS = 20.0
_FEWEST_ROWS = 1000  # of a sample. With fewer, its models are too poor to doubt a label
_SHARE_LISTED = 0.1
_FEWEST_LISTED = 20
_SHARE_OF_TIME = 0.04  # of what a budget has left, at most

# Seconds on one core. They size the work without a clock, so that it is always the same.
_A_CHARACTER = 1e-6
_A_CHARACTER_AND_CLASS = 7e-8
_RUNS_OF_CHARACTERS = 10  # times the cost of words

_latest: list[Any] = []  # what was last asked for, and then found. A sweep asks for every seed.


def _some_texts(table: pa.Table) -> list[TextOrPair]:
    count = min(500, len(table))
    return originals.texts(table.take(np.arange(count) * len(table) // count))


def seconds_a_row(scheme: Scheme, sample: Sequence[TextOrPair]) -> float:
    """Returns what a few quick linear models take for each row that is like those of `sample`."""
    characters = max(1, features.characters_in(sample)) / len(sample)
    a_row = characters * (_A_CHARACTER + _A_CHARACTER_AND_CLASS * scheme.outputs)
    return a_row * (_RUNS_OF_CHARACTERS if features.lacks_spaces(sample) else 1)


def rows_in(scheme: Scheme, table: pa.Table, seconds: float = _MOST_SECONDS) -> int:
    """Returns how many of the rows can be checked in about that time. It may be none."""
    a_row = seconds_a_row(scheme, _some_texts(table))
    rows = min(len(table), int(min(seconds, _MOST_SECONDS) / a_row))
    return rows if rows >= min(len(table), _FEWEST_ROWS) else 0


def _out_of_fold(
    scheme: Scheme, texts: list[TextOrPair], labels: Labels, by_characters: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's outputs from a model of the other folds, and if that can judge it."""
    most = min(_MOST_FEATURES, _MOST_WEIGHTS // scheme.outputs)
    _, matrix_NF = features.Features.fit(texts, scheme.paired, by_characters, most)
    truth = scheme.truth(labels, scheme.outputs)
    # Copies of a text share a fold, or they would vouch for each other's label.
    folds = np.array([zlib.crc32(str(text).casefold().encode()) % _FOLDS for text in texts])
    outputs_NC = np.zeros((len(texts), scheme.outputs), np.float32)
    is_judged = np.zeros(len(texts), bool)
    for fold in range(_FOLDS):
        own = folds == fold
        others = truth[~own]
        if not own.any() or (others == others[:1]).all():
            continue
        with warnings.catch_warnings(action="ignore"):  # of convergence
            kernel_FC, bias_C = scheme.linear_weights(matrix_NF[~own], others, _COST)
        outputs_NC[own] = matrix_NF[own] @ kernel_FC + bias_C
        # A class that the other folds lack would make every row of it a suspect.
        learnt = set().union(*map(scheme.classes_in, others))
        is_judged[own] = [scheme.classes_in(answer) <= learnt for answer in truth[own]]
    return outputs_NC, is_judged


def ranked(
    scheme: Scheme, texts: list[TextOrPair], labels: Labels, by_characters: bool = False
) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """Returns the suspects, the likeliest first, and the `proposed` label and `doubt` of each."""
    outputs_NC, is_judged = _out_of_fold(scheme, texts, labels, by_characters)
    count = len(labels)
    flat = Ragged.of(labels, np.float64)
    targets = scheme.targets(count, np.arange(count), flat.values, flat.lengths)
    losses = scheme.losses(PARTS, outputs_NC.astype(np.float64), targets, ())
    readings_NC = scheme.readings(outputs_NC)
    is_disputed = scheme.mistake_sizes(scheme.truth(labels, scheme.outputs), readings_NC) > 0
    order = np.argsort(-losses, kind="stable")
    rows = order[(is_disputed & is_judged)[order]][
        : max(_FEWEST_LISTED, int(_SHARE_LISTED * count))
    ]
    proposed = [scheme.label_of(reading) for reading in readings_NC[rows].tolist()]
    return rows, {"proposed": proposed, "doubt": losses[rows].round(4).tolist()}


def as_csv(scheme: Scheme, table: pa.Table, labels: Labels, rows: int) -> bytes | None:
    """Checks a sample of so many rows. `table` has the `originals` of the training split."""
    if not rows:
        log.warning("There is no suspects.csv, as checking the labels would take too long.")
        return None
    chosen = sampling.rows_of(scheme, labels, rows)
    if len(chosen) < len(table):
        covered = f"{len(chosen):,} of {len(table):,}"
        log.warning(f"To be quick, suspects.csv covers {covered} training rows.")
    table = table.take(chosen)
    labels = [labels[row] for row in chosen]
    by_characters = features.lacks_spaces(_some_texts(table))
    found, columns = ranked(scheme, originals.texts(table), labels, by_characters)
    return predictions.beside(table.take(found), columns)


def write(task: TaskData, run: Run, budget: Budget | None) -> None:
    """Writes the task's `suspects.csv`, if it labels whole texts that are known as given."""
    table = None if task.scheme.marks_spans else task.originals("train")
    if table is None or notes.reusable(f"{run.path}/{SUSPECTS_FILE}"):
        return
    progress.name_phase("checking labels")
    rows = rows_in(task.scheme, table)
    if budget:
        seconds = _SHARE_OF_TIME * budget.left() / budget.machine.slowness
        step = budget.name_for("suspects", run)
        rows = budget.once(step, lambda: {"rows": rows_in(task.scheme, table, seconds)})["rows"]
    if _latest[:-1] != [task.scheme, table, rows]:
        found = as_csv(task.scheme, table, task.splits["train"].labels, rows)
        _latest[:] = task.scheme, table, rows, found
    if _latest[-1]:
        run.write(SUSPECTS_FILE, _latest[-1])
