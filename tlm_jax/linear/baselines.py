"""The scores that a model must beat to be worth its compute: the majority class, and TF-IDF."""

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tlm_jax.io.progress import log
from tlm_jax.records.store import Examples, TaskRecords
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.runs.answers import Answers

NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model"}

Scores = dict[str, float | None]  # by split
Guesser = Callable[[str], np.ndarray]  # gives the guess for a split

_COSTS = (0.1, 0.3, 1.0, 3.0)  # the inverse strengths of regularisation that dev chooses from
_MAX_FEATURES = 500_000
_MAX_WEIGHTS = 50_000_000
_MAX_CHARACTERS = 20_000_000
_MAX_ROWS_TIMES_CLASSES = 5_000_000  # a few minutes

_scored: dict[tuple[str, str, str], Scores | None] = {}  # a sweep asks again for every seed


def texts_of(examples: Examples, vocabulary: Vocabulary) -> list[str]:
    """The examples as the model saw them, since RECORDS keep token ids and no text."""
    return vocabulary.tokenizer.decode_batch(
        [examples[i].tokens for i in range(len(examples.lengths))]
    )


def _scores(task: TaskRecords, guessers: Sequence[Guesser], metric: str) -> Scores:
    """Those of the guesser that is best on dev."""
    answers = {split: Answers(task, split) for split in task.splits if split != "train"}

    def on(split: str, guesser: Guesser) -> float | None:
        labelled = split in answers and answers[split].labelled
        return answers[split].scores(guesser(split))[metric] if labelled else None

    best = max(guessers, key=lambda guesser: on("dev", guesser) or 0.0)
    return {split: on(split, best) for split in ("dev", "test")}


def majority(task: TaskRecords, metric: str) -> Scores:
    guess = task.scheme.constant_guess(task.counts, len(task.splits["train"].lengths))
    return _scores(
        task, [lambda split: np.array([guess] * len(task.splits[split].lengths))], metric
    )


def _features(texts: dict[str, list[str]], classes: int) -> dict[str, Any]:
    """By split: words and pairs of words, and runs of 2 to 5 characters unless the task is huge."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import
    from sklearn.pipeline import make_union

    most = min(_MAX_FEATURES, _MAX_WEIGHTS // classes)
    tfidf = functools.partial(TfidfVectorizer, sublinear_tf=True, max_features=most)
    views = [tfidf(token_pattern=r"\w+|\S", ngram_range=(1, 2))]
    if sum(map(len, texts["train"])) <= _MAX_CHARACTERS:
        views.append(tfidf(analyzer="char_wb", ngram_range=(2, 5)))
    vectoriser = make_union(*views)
    features = {"train": vectoriser.fit_transform(texts["train"])}
    return features | {s: vectoriser.transform(its) for s, its in texts.items() if s != "train"}


def linear(task: TaskRecords, vocabulary: Vocabulary, metric: str) -> Scores | None:
    """TF-IDF with a linear model. There is none if the task is too large, or has no words."""
    key = (task.fingerprint, vocabulary.hash, metric)
    if key not in _scored:
        _scored[key] = _fit_and_score(task, vocabulary, metric)
    return copy.copy(_scored[key])


def _fit_and_score(task: TaskRecords, vocabulary: Vocabulary, metric: str) -> Scores | None:
    classes = task.scheme.outputs
    if len(task.splits["train"].lengths) * classes > _MAX_ROWS_TIMES_CLASSES:
        return None
    texts = {split: texts_of(examples, vocabulary) for split, examples in task.splits.items()}
    if not any(texts["train"]):
        return None
    log.info("Scoring a linear model on %s, as a baseline.", task.name)
    features = _features(texts, classes)
    truth = Answers(task, "train").truth

    def fitted(cost: float) -> Guesser:
        model = task.scheme.linear_model(cost).fit(features["train"], truth)
        return lambda split: model.predict(features[split])

    with warnings.catch_warnings(action="ignore"):  # of convergence, and of constant labels
        guessers = [fitted(cost) for cost in _COSTS]
    return _scores(task, guessers, metric)
