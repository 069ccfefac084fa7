"""Scores a classifier on a task: every metric, its weaknesses, and each class's scores."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import count_names
from tlm_jax.model import input_files
from tlm_jax.model.model import Model
from tlm_jax.model.runs import memory
from tlm_jax.model.scoring import results, span_mistakes, weaknesses
from tlm_jax.model.scoring import split as scoring
from tlm_jax.model.scoring.split import Split
from tlm_jax.read import files, sources
from tlm_jax.read.files import File
from tlm_jax.read.tasks import labelling, reading, row_facts
from tlm_jax.read.tasks.known import Known
from tlm_jax.read.tasks.reading import Example, Task
from tlm_jax.store.progress import excerpt, log

Rows = tuple[list[Example], row_facts.RowFacts]

_QUOTED_CHARS = 200
_WAYS = {"as_published": "scores_as_published", "without_train_texts": "scores_without_trained_on"}


def _with_stored(
    model: Model, options: schema.TaskOptions, keys: Iterable[str]
) -> schema.TaskOptions:
    """How the run's task was read fills in for those keys that the user has left alone."""
    in_config = {key.removeprefix("task."): value for key, value in model.config.items()}
    stored = model.origin.reading or in_config  # which is all that format 1 has
    kept = {
        key: stored[key]
        for key in keys
        if key in stored and getattr(options, key) == getattr(schema.TaskOptions(), key)
    }
    return dataclasses.replace(options, **kept)


def _as_trained(model: Model, options: schema.TaskOptions) -> schema.TaskOptions:
    """Returns the options to read any file with. Another `split_seed` would put train in test."""
    options = input_files.reading_options(model, options)
    options = _with_stored(model, options, ("label_separator", "missing_labels", "split_seed"))
    return dataclasses.replace(options, kind=model.scheme.kind)


def _own_task(model: Model, source: str, options: schema.TaskOptions) -> Task | None:
    """Returns the task as training read and cut it, if the run was trained on this source."""
    if not model.origin.fingerprint or files.is_pipe(source):
        return None
    options = _with_stored(model, options, model.origin.reading.keys() & vars(options).keys())
    own = model.origin.fingerprint, model.origin.reading.get(reading.FIRST_FILE)
    if not model.origin.reading:
        options = dataclasses.replace(options, rules=1)
    for earlier in (model.earlier, {}):  # a run with no record of its splits has them cut again
        with memory.without_notices(), contextlib.suppress(TlmError):  # it may be too small to cut
            task = reading.read_task(source, options, hints=model.origin.columns, earlier=earlier)
            if task.fingerprint in own:
                return task
    return None


def is_own_task(model: Model, source: str, options: schema.TaskOptions) -> bool:
    return _own_task(model, source, _as_trained(model, options)) is not None


def _read(model: Model, found: list[File], split: str, options: schema.TaskOptions) -> Rows:
    options = dataclasses.replace(options, date_column="")  # nothing is cut
    read = labelling.read({split: found}, options, hints=model.origin.columns, model=model.scheme)
    parts = read.by_split[split]
    return reading.examples_of(parts), row_facts.of(parts, options) if split == "train" else {}


def _rows_of(task: Task, split: str) -> Rows:
    return task.splits[split], task.facts.get(split, {})


def _split(
    model: Model,
    source: str,
    groups: dict[str, list[File]],
    split: str,
    options: schema.TaskOptions,
) -> Rows:
    """Returns the split as training had it, or else as its own files have it, or else cut."""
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
    return _rows_of(task, split)


def _examples(
    model: Model, source: str, split: str | None, options: schema.TaskOptions
) -> tuple[str, Rows]:
    """Returns a name and the rows to score. A lone file is taken whole, unless it is the run's."""
    found = sources.find(source)
    options = _as_trained(model, options)
    groups = reading.group_files(found, source, options, need_train=False)
    is_one_pool = list(groups) == ["train"] and (len(found) == 1 or groups["train"][0].label)
    if is_one_pool and split is None:
        if task := _own_task(model, source, options):
            return "test", _rows_of(task, "test")
        return "all", _read(model, groups["train"], "train", options)
    if len(found) == 1 and split in ("dev", "test") and re.match(rf"{split}\b", found[0].name):
        return split, _read(model, found, "dev", options)
    name = split or ("dev" if "dev" in groups and "test" not in groups else "test")
    examples, facts = _split(model, source, groups, name, options)
    if examples[0].label is not None:
        return name, (examples, facts)
    if split:
        raise TlmError(
            f"The test split of {source} has no labels. Name their column with --label_column, "
            "or score --split dev."
        )
    log.warning("The test split of %s has no labels, so dev is scored.", source)
    return "dev", _split(model, source, groups, "dev", options)


def _trained_on(model: Model, source: str) -> Known | None:
    """Returns None if the model cannot tell, which a run with its own task's name must."""
    if "train" in model.earlier:
        return model.earlier["train"]
    own = {os.path.basename(path.rstrip("/")) for path in model.config.get("task.path", ())}
    if model.origin.fingerprint and not model.run:
        log.warning("An export has no record of its training texts, so the score counts every row.")
    elif os.path.basename(source.rstrip("/")) in own:
        log.warning(
            "The run has no record of its training texts, so the score may count some of them."
        )
    return None


def split_of(
    model: Model, source: str, split: str | None, options: schema.TaskOptions
) -> tuple[str, Split, bool]:
    """Returns a name, the rows to score, and whether it is known which of them were trained on."""
    split, (examples, facts) = _examples(model, source, split, options)
    scheme = model.scheme
    encoded, unseen = scheme.encode([example.label or () for example in examples])
    if unseen:
        listed = excerpt(", ".join(unseen), 200)
        used = count_names(example.label for example in examples)
        has_all = scheme.marks_spans or all(encoded)
        if has_all and len(used) == len(unseen):
            known = excerpt(", ".join(scheme.labels), 200)
            raise TlmError(f"{source} has the labels {listed}, and the model only {known}.")
        log.warning("The model lacks some labels, whose rows count as mistakes: %s.", listed)
    texts = [example.texts for example in examples]
    trained = _trained_on(model, source)
    scored = scoring.marked(
        {split: Split(scheme, texts, encoded, unseen, facts=facts)},
        {split: Known.of(texts)},
        trained or Known.of([]),
        model.config.get("task.score_trained_on", False),
    )[split]
    return split, scored, bool(trained)


def evaluate(
    model: Model, source: str, split: str | None, options: schema.TaskOptions
) -> dict[str, Any]:
    split, scored, knows_trained = split_of(model, source, split, options)
    scheme = model.scheme
    names = scored.names
    readings = model.all_readings(scored.texts)
    guess = scheme.guess(readings)
    confidences = model.confidences(scored.texts, readings)
    rows = scored.counted
    truth = scored.truth[rows]
    if not scheme.marks_spans and (guess == guess[0]).all() and not (truth == truth[0]).all():
        log.warning("The model predicts one class only: %s.", scheme.spell(guess[0], names))

    def quote(row: int) -> dict[str, Any]:
        text = scored.texts[rows[row]]
        return {"text": excerpt(text if isinstance(text, str) else "\n".join(text), _QUOTED_CHARS)}

    metric = model.origin.metric or scheme.metrics[0]
    if scheme.marks_spans:
        flaws = span_mistakes.of(scored, readings)
    else:
        flaws = weaknesses.of(scheme, truth, readings[rows], names, quote, confidences[rows])
    both_ways = results.both_ways(scored, guess)
    return {
        "split": split,
        "examples": len(scored),
        "trained_on": int(scored.trained_on.sum()) if knows_trained else None,
        "scored": len(rows),
        "metric": metric,
        "scores": scored.scores(guess),
        **{_WAYS[way]: scores for way, scores in both_ways.items()},
        "interval": results.intervals_of(scored, guess, None, metric)["score"],
        "absent_classes": scheme.absent(truth),
        **flaws,
        **scheme.breakdown(truth, guess[rows], names),
    }
