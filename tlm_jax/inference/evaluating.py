"""Scores a classifier on a task: every metric, its weaknesses, and each class's scores."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.inference import input_files, weaknesses
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io.progress import excerpt, log
from tlm_jax.readers import files, sources
from tlm_jax.readers.files import File
from tlm_jax.runs import memory
from tlm_jax.scoring import results
from tlm_jax.scoring import split as scoring
from tlm_jax.scoring.split import Split
from tlm_jax.tasks import labelling, reading
from tlm_jax.tasks.known import Known
from tlm_jax.tasks.reading import Example, Task

_QUOTED_CHARS = 200
_WAYS = {"as_published": "scores_as_published", "without_train_texts": "scores_without_trained_on"}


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


def _own_task(model: Predictor, source: str, options: schema.TaskOptions) -> Task | None:
    """The task as training read and cut it, if the source is the one that the run trained on."""
    if not model.origin.fingerprint or files.is_pipe(source):
        return None
    options = _with_stored(model, options, model.origin.reading)
    if not model.origin.reading:
        options = dataclasses.replace(options, reader_version=1)
    for earlier in (model.earlier, {}):  # a run with no record of its splits has them cut again
        with memory.without_notices(), contextlib.suppress(TlmError):  # it may be too small to cut
            task = reading.read_task(source, options, hints=model.origin.columns, earlier=earlier)
            if task.fingerprint == model.origin.fingerprint:
                return task
    return None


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
        task = reading.read_task(
            source, options, hints=model.origin.columns, model=model.scheme, earlier=model.earlier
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


def _trained_on(model: Predictor, source: str) -> Known | None:
    """Returns None if the model cannot tell, which a run with its own task's name must."""
    if "train" in model.earlier:
        return model.earlier["train"]
    own = {os.path.basename(path.rstrip("/")) for path in model.config.get("task.path", ())}
    if os.path.basename(source.rstrip("/")) in own:
        log.warning(
            "The run has no record of its training texts, so the score may count some of them."
        )
    return None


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
    texts = [example.texts for example in examples]
    trained = _trained_on(model, source)
    scored = scoring.marked(
        {split: Split(scheme, texts, encoded, unseen)},
        {split: Known.of(texts)},
        trained or Known.of([]),
        model.config.get("task.score_trained_on", False),
    )[split]
    readings = np.concatenate([chunk for chunk, _ in model.readings(texts)])
    guess = scheme.guess(readings)
    rows = scored.counted
    truth = scored.truth[rows]
    if (guess == guess[0]).all() and not (truth == truth[0]).all():
        log.warning("The model predicts one class only: %s.", scheme.spell(guess[0], names))

    def quote(row: int) -> dict[str, Any]:
        return {"text": excerpt(examples[rows[row]].whole_text, _QUOTED_CHARS)}

    metric = model.origin.metric or scheme.metrics[0]
    both_ways = results.both_ways(scored, guess)
    return {
        "split": split,
        "examples": len(examples),
        "trained_on": int(scored.trained_on.sum()) if trained else None,
        "scored": len(rows),
        "metric": metric,
        "scores": scored.scores(guess),
        **{_WAYS[way]: scores for way, scores in both_ways.items()},
        "interval": results.intervals_of(scored, guess, None, metric)["score"],
        "absent_classes": scheme.absent(truth),
        **weaknesses.of(scheme, truth, readings[rows], names, quote),
        **scheme.breakdown(truth, guess[rows], names),
    }
