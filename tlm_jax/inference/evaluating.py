"""Scores a classifier on a task: every metric, its weaknesses, and each class's scores."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.inference import input_files, weaknesses
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io.progress import excerpt, log
from tlm_jax.readers import files, sources
from tlm_jax.readers.files import File
from tlm_jax.tasks import labelling, reading
from tlm_jax.tasks.reading import Example, Task

_QUOTED_CHARS = 200


def _with_stored(
    model: Predictor, options: schema.TaskOptions, keys: Iterable[str]
) -> schema.TaskOptions:
    """How the run's task was read fills in for those keys that the user has left alone."""
    in_config = {key.removeprefix("task."): value for key, value in model.config.items()}
    stored = model.origin.reading or in_config  # which is all that the first release kept
    kept = {
        key: stored[key]
        for key in keys
        if key in stored and getattr(options, key) == getattr(schema.TaskOptions(), key)
    }
    return dataclasses.replace(options, **kept)


def _as_trained(model: Predictor, options: schema.TaskOptions) -> schema.TaskOptions:
    """For any file. Another `split_seed` would put train in test."""
    options = input_files.reading_options(model.intake, options)
    options = _with_stored(model, options, ("label_separator", "missing_labels", "split_seed"))
    return dataclasses.replace(options, kind=model.scheme.kind)


@contextlib.contextmanager
def _without_notices() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _own_task(model: Predictor, source: str, options: schema.TaskOptions) -> Task | None:
    """The task as training read and cut it, if the source is the one that the run trained on."""
    if not model.origin.fingerprint or files.is_pipe(source):
        return None
    options = _with_stored(model, options, model.origin.reading)
    for version in range(options.reader_version, 0, -1):
        with _without_notices(), contextlib.suppress(TlmError):  # it may be too small to split
            as_then = dataclasses.replace(options, reader_version=version)
            task = reading.read_task(source, as_then, hints=model.origin.columns)
            if task.fingerprint == model.origin.fingerprint:
                return task
    return None


def _warn_if_changed(model: Predictor, source: str) -> None:
    """For a source that does not give the rows that the run was trained and scored on."""
    trained_on = {os.path.basename(path.rstrip("/")) for path in model.config.get("task.path", ())}
    if os.path.basename(source.rstrip("/")) in trained_on:
        log.warning(
            "%s has the name of the run's own task, but is now read as other rows. The score may "
            "count texts that the model was trained on.",
            source,
        )


def _read(
    model: Predictor, found: list[File], split: str, options: schema.TaskOptions
) -> list[Example]:
    read = labelling.read({split: found}, options, hints=model.origin.columns, model=model.scheme)
    return reading.examples_of(read.by_split[split])


def _split(
    model: Predictor,
    source: str,
    groups: dict[str, list[File]],
    split: str,
    options: schema.TaskOptions,
) -> list[Example]:
    """As training had it, if this is the run's own task. Otherwise of its own files, or cut."""
    task = _own_task(model, source, options)
    if task is None:
        is_given = split in groups and (split != "train" or "dev" in groups)
        if is_given and {"dev", "test"} & set(groups):
            return _read(model, groups[split], split, options)
        task = reading.read_task(source, options, hints=model.origin.columns, model=model.scheme)
        if split in task.splits and model.origin.fingerprint:
            log.warning(
                "%s is not the run's own task as it was read then, so its %s split is cut anew. "
                "It may have texts that the model was trained on.",
                source,
                split,
            )
    if split not in task.splits:
        raise TlmError(f"{source} has no {split} split.")
    return task.splits[split]


def _examples(
    model: Predictor, source: str, split: str | None, options: schema.TaskOptions
) -> tuple[str, list[Example]]:
    """The rows to score, and their name. A lone file is taken whole, unless it is the run's own."""
    found = sources.find(source)
    options = _as_trained(model, options)
    groups = reading.group_files(found, source, options, need_train=False)
    is_one_pool = list(groups) == ["train"] and (len(found) == 1 or groups["train"][0].label)
    if is_one_pool and split is None:
        if task := _own_task(model, source, options):
            return "test", task.splits["test"]
        _warn_if_changed(model, source)
        return "all", _read(model, groups["train"], "train", options)
    if len(found) == 1 and split in ("dev", "test") and re.match(rf"{split}\b", found[0].name):
        return split, _read(model, found, "dev", options)
    name = split or ("dev" if "dev" in groups and "test" not in groups else "test")
    examples = _split(model, source, groups, name, options)
    if examples[0].label is not None:
        return name, examples
    if split:
        raise TlmError(
            f"The test split of {source} has no labels. Name their column with --label_column, "
            "or score --split dev."
        )
    log.warning("The test split of %s has no labels, so dev is scored.", source)
    return "dev", _split(model, source, groups, "dev", options)


def _overlap(
    model: Predictor, examples: list[Example], truth: np.ndarray, guess: np.ndarray, classes: int
) -> dict[str, Any]:
    """How many of the texts were trained on, if the model knows, and the scores without them."""
    seen = model.trained_on(example.key for example in examples)
    found: dict[str, Any] = {"trained_on": None if seen is None else int(seen.sum())}
    if seen is not None and seen.any() and not seen.all():
        found["scores_without_trained_on"] = model.scheme.scores(
            truth[~seen], guess[~seen], classes
        )
    return found


def evaluate(
    model: Predictor, source: str, split: str | None, options: schema.TaskOptions
) -> dict[str, Any]:
    split, examples = _examples(model, source, split, options)
    scheme = model.scheme
    encoded, unseen = scheme.encode([example.label or () for example in examples])
    names = scheme.labels + unseen
    if unseen:
        listed = excerpt(", ".join(unseen), 200)
        if all(label and min(label) >= len(scheme.labels) for label in encoded):
            known = excerpt(", ".join(scheme.labels), 200)
            raise TlmError(f"{source} has the labels {listed}, and the model only {known}.")
        log.warning("The model lacks some labels, whose rows count as mistakes: %s.", listed)
    truth = scheme.truth(encoded, len(names))
    texts = (text if pair is None else (text, pair) for text, pair, _ in examples)
    readings = np.concatenate([chunk for chunk, _ in model.readings(texts)])
    guess = scheme.guess(readings)
    if (guess == guess[0]).all() and not (truth == truth[0]).all():
        log.warning("The model predicts one class only: %s.", scheme.spell(guess[0], names))

    def quote(row: int) -> dict[str, Any]:
        return {"text": excerpt(examples[row].whole_text, _QUOTED_CHARS)}

    return {
        **_overlap(model, examples, truth, guess, len(names)),
        "split": split,
        "examples": len(examples),
        "metric": model.origin.metric or scheme.metrics[0],
        "scores": scheme.scores(truth, guess, len(names)),
        "absent_classes": scheme.absent(truth),
        **weaknesses.of(scheme, truth, readings, names, quote),
        **scheme.breakdown(truth, guess, names),
    }
