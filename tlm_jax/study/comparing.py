"""Scores several models on the same rows, and measures the gaps between them."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds import label_names
from tlm_jax.kinds.label_names import Label
from tlm_jax.model import loading
from tlm_jax.model.model import Model
from tlm_jax.model.scoring import evaluating, results
from tlm_jax.model.scoring.split import Split
from tlm_jax.read.tasks import known, reading
from tlm_jax.read.tasks.known import Known
from tlm_jax.store.progress import excerpt, log

Facts = dict[str, Any]

_TIMED_ROWS = 500
_QUOTED_CHARS = 200


def _check_alike(first: Model, other: Model) -> None:
    if other.kind != first.kind:
        raise TlmError(
            f"{first.source} is a {first.kind} model, and {other.source} a {other.kind}."
        )
    if first.labels and not label_names.matches(other.labels, first.labels):
        ours, theirs = (excerpt(", ".join(model.labels), 100) for model in (first, other))
        raise TlmError(f"{first.source} has the labels {ours}, and {other.source} only {theirs}.")


def _unseen_rows(
    models: Sequence[Model], source: str, split: str | None, options: TaskOptions
) -> tuple[str, Split, int]:
    """Returns a name, the rows that no model was trained on, and how many others there were.

    If a model was trained on this very file, they are rows of its test split.
    """
    owners = (model for model in models if evaluating.is_own_task(model, source, options))
    reader = next(owners, models[0])
    name, rows, _ = evaluating.split_of(reader, source, split, options)
    for model in models:
        if "train" not in model.earlier and model.origin.fingerprint != reader.origin.fingerprint:
            log.warning("%s has no record of its training texts, so some may count.", model.source)
    trained = Known.joined([m.earlier["train"] for m in models if "train" in m.earlier])
    ((is_trained_on, _),) = known.overlaps(trained, [Known.of(rows.texts)])
    if is_trained_on.all():
        raise TlmError(
            f"The models were trained on every one of these texts of {source}, or on near-copies. "
            "Give rows that none of them has seen."
        )
    return name, rows.take(np.flatnonzero(~is_trained_on)), int(is_trained_on.sum())


def _labels(model: Model, rows: Split) -> list[Label]:
    """Returns the model's answers in the form in which a file has them."""
    return list(map(model.scheme.as_label, model.all_readings(rows.texts).tolist()))


def _in_one_numbering(models: Sequence[Model], rows: Split) -> tuple[Split, list[np.ndarray]]:
    """Returns the rows and each model's guesses, whichever classes it has and in whatever order."""
    labels = [label for model in models for label in _labels(model, rows)]
    encoded, unseen = dataclasses.replace(rows.scheme, labels=rows.names).encode(labels)
    rows = dataclasses.replace(rows, unseen=rows.unseen + unseen)
    return rows, np.split(rows.scheme.truth(encoded, rows.classes), len(models))


def _texts_a_second(model: Model, rows: Split) -> float:
    texts = rows.take(rows.even_rows(_TIMED_ROWS)).texts
    model.all_readings(texts)  # it may have to compile for these
    began = time.perf_counter()
    model.all_readings(texts)
    return len(texts) / (time.perf_counter() - began)


def _gap(rows: Split, guess: np.ndarray, other: np.ndarray, metric: str) -> Facts:
    low, high = results.intervals_of(rows, guess, other, metric)["gap"] or [0, 0]
    gap = rows.scores(guess)[metric] - rows.scores(other)[metric]
    return {"gap": gap, "gap_interval": [low, high], "may_be_chance": bool(low <= 0 <= high)}


def _changes(rows: Split, before: np.ndarray, after: np.ndarray) -> Facts:
    """Returns the classes and the rows that differ. With no classes, it is the most moved rows."""
    scheme = rows.scheme
    old, new = (
        scheme.breakdown(rows.truth, guess, rows.names).get("classes", {})
        for guess in (before, after)
    )
    classes = [
        {"name": name, "examples": its["examples"], "before": old[name]["f1"], "after": its["f1"]}
        for name, its in new.items()
        if its["examples"]
    ]
    classes.sort(key=lambda its: its["before"] - its["after"])
    if scheme.labels:
        was, is_now = (
            (guess == rows.truth).reshape(len(rows), -1).all(1) for guess in (before, after)
        )
        gains = is_now.astype(float) - was
    else:
        gains = abs(before - rows.truth) - abs(after - rows.truth)
        gains[abs(gains) < scheme.deviation / 2] = 0

    def quoted(row: int) -> Facts:
        text = rows.texts[row]
        answers = {"label": rows.truth, "before": before, "after": after}
        return {
            "text": excerpt(text if isinstance(text, str) else " ‖ ".join(text), _QUOTED_CHARS),
            **{key: scheme.spell_in(text, its[row], rows.names) for key, its in answers.items()},
        }

    order = np.argsort(-abs(gains), kind="stable").tolist()
    return {
        "classes_gained": [its for its in classes if its["after"] > its["before"]],
        "classes_lost": [its for its in classes[::-1] if its["after"] < its["before"]],
        "rows_fixed": [quoted(row) for row in order if gains[row] > 0],
        "rows_broken": [quoted(row) for row in order if gains[row] < 0],
    }


def compare(
    sources: Sequence[str], task: str, split: str | None, metric: str | None, options: TaskOptions
) -> Facts:
    """Returns each model's score, size and speed, and how it differs from the first."""
    if len(sources) < 2:
        raise TlmError("Give at least two models. To score one, use `tlm evaluate`.")
    models = [loading.load(source) for source in sources]
    for other in models[1:]:
        _check_alike(models[0], other)
    scheme = models[0].scheme
    metric = reading.resolve_metric(metric or models[0].origin.metric or scheme.metrics[0], scheme)
    name, rows, left_out = _unseen_rows(models, task, split, options)
    rows, guesses = _in_one_numbering(models, rows)
    scores = [rows.scores(guess)[metric] for guess in guesses]
    found: list[Facts] = []
    for source, model, guess, score in zip(sources, models, guesses, scores, strict=True):
        facts = {
            "model": source,
            "score": score,
            "interval": results.intervals_of(rows, guess, None, metric)["score"],
            "bytes": model.size_in_bytes,
            "texts_a_second": _texts_a_second(model, rows),
        }
        if found:
            facts |= _gap(rows, guess, guesses[0], metric) | _changes(rows, guesses[0], guess)
        found.append(facts)
    best, second = np.argsort(-np.array(scores), kind="stable")[:2].tolist()
    return {
        "best": sources[best],
        "lead": {"over": sources[second], **_gap(rows, guesses[best], guesses[second], metric)},
        "metric": metric,
        "split": name,
        "scored": len(rows),
        "trained_on": left_out,
        "models": found,
    }
