"""The scores that a model must beat to be worth its compute: the majority class, and TF-IDF."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.records.store import Examples, TaskRecords
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.runs.answers import Answers

NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model"}

Scores = dict[str, float | None]  # by split
Guesser = Callable[[str], np.ndarray]  # gives the guess for a split

_COSTS = (0.3, 3.0)  # the inverse strengths of regularisation that dev chooses from
_MAX_FEATURES = 500_000
_MAX_WEIGHTS = 50_000_000
_MAX_ROWS_TIMES_CLASSES = 5_000_000  # a few minutes


def texts_of(examples: Examples, vocabulary: Vocabulary) -> list[str]:
    """The examples as the model saw them, since RECORDS keep token ids and no text."""
    return vocabulary.tokenizer.decode_batch(
        [examples[i].tokens for i in range(len(examples.lengths))]
    )


def _majority(task: TaskRecords) -> Guesser:
    guess = task.scheme.constant_guess(task.counts, len(task.splits["train"].lengths))
    return lambda split: np.array([guess] * len(task.splits[split].lengths))


def _linear(scheme: Scheme, features: dict[str, Any], truth: np.ndarray, cost: float) -> Guesser:
    model = scheme.linear_model(cost)
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of constant labels
        model.fit(features["train"], truth)
    return lambda split: model.predict(features[split])


def _tfidf(task: TaskRecords, vocabulary: Vocabulary) -> list[Guesser]:
    """Words and pairs of words. There is no model if the task is too large, or has no words."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    classes = task.scheme.outputs
    if len(task.splits["train"].lengths) * classes > _MAX_ROWS_TIMES_CLASSES:
        return []
    texts = {split: texts_of(examples, vocabulary) for split, examples in task.splits.items()}
    if not any(texts["train"]):
        return []
    vectoriser = TfidfVectorizer(
        token_pattern=r"\w+|\S",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=min(_MAX_FEATURES, _MAX_WEIGHTS // classes),
    )
    features = {"train": vectoriser.fit_transform(texts.pop("train"))}
    features |= {split: vectoriser.transform(its_texts) for split, its_texts in texts.items()}
    truth = Answers(task, "train").truth
    return [_linear(task.scheme, features, truth, cost) for cost in _COSTS]


def score(task: TaskRecords, vocabulary: Vocabulary, metric: str) -> dict[str, Scores]:
    """Each baseline on dev, and on test at its best dev setting."""
    answers = {split: Answers(task, split) for split in task.splits if split != "train"}

    def on(split: str, model: Guesser) -> float | None:
        labelled = split in answers and answers[split].labelled
        return answers[split].scores(model(split))[metric] if labelled else None

    candidates = {"majority": [_majority(task)], "tfidf": _tfidf(task, vocabulary)}
    best = {
        name: max(models, key=lambda model: on("dev", model) or 0.0)
        for name, models in candidates.items()
        if models
    }
    return {name: {s: on(s, model) for s in ("dev", "test")} for name, model in best.items()}
