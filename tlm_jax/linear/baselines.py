"""The scores that a model must beat to be worth its compute: the majority class, and TF-IDF."""

import copy

import numpy as np

from tlm_jax.io.progress import log
from tlm_jax.linear import features
from tlm_jax.linear.model import LinearModel
from tlm_jax.records.store import TaskRecords
from tlm_jax.scoring import mixing, results
from tlm_jax.scoring.mixing import LINEAR
from tlm_jax.scoring.split import Splits

NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model"}

Scores = dict[str, float | None]  # by split

_MAX_ROWS_TIMES_CLASSES = 5_000_000  # a few minutes

_scored: dict[tuple[object, ...], Scores | None] = {}  # a sweep asks again for every seed


def majority(task: TaskRecords, splits: Splits, metric: str) -> Scores:
    guess = task.scheme.constant_guess(task.counts, len(task.splits["train"].lengths))
    return results.plain_scores(splits, lambda name: np.array([guess] * len(splits[name])), metric)


def linear(splits: Splits, metric: str, fingerprint: str) -> Scores | None:
    """TF-IDF with a linear model. There is none if the task is too large, or has no words."""
    key = (fingerprint, metric, *(split.counted.tobytes() for split in splits.values()))
    if key not in _scored:
        _scored[key] = _fit_and_score(splits, metric)
    return copy.copy(_scored[key])


def _fit_and_score(splits: Splits, metric: str) -> Scores | None:
    train = splits["train"]
    dev = splits["dev"]
    characters = features.characters_in(train.texts)
    if len(train) * train.scheme.outputs > _MAX_ROWS_TIMES_CLASSES or not characters:
        return None
    log.info("Scoring a linear model, as a baseline.")
    model = LinearModel.fit(
        train.scheme,
        train.texts,
        train.truth,
        dev.texts,
        lambda outputs: mixing.score_alone(outputs, dev, metric),
        by_characters=characters <= features.MAX_CHARACTERS,
    )

    def members(name: str) -> mixing.Outputs:
        return {LINEAR: model.outputs(splits[name].texts)}

    mix = mixing.fit(members("dev"), dev, metric)
    return results.plain_scores(splits, lambda name: mix.guess(dev.scheme, members(name)), metric)
