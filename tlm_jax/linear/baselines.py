"""The scores that a model must beat to be worth its compute: the majority class, and TF-IDF."""

import copy
from collections.abc import Callable

import numpy as np

from tlm_jax.io.progress import log
from tlm_jax.linear import features
from tlm_jax.linear.model import LinearModel
from tlm_jax.records.store import Examples, TaskRecords
from tlm_jax.records.vocabulary import TextOrPair, Vocabulary
from tlm_jax.runs.answers import Answers

NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model"}

Scores = dict[str, float | None]  # by split

_MAX_ROWS_TIMES_CLASSES = 5_000_000  # a few minutes

_scored: dict[tuple[str, str, str], Scores | None] = {}  # a sweep asks again for every seed


def texts_of(examples: Examples, vocabulary: Vocabulary) -> list[str]:
    """The examples as the model saw them, since RECORDS keep token ids and no text."""
    return vocabulary.tokenizer.decode_batch(
        [examples[i].tokens for i in range(len(examples.lengths))]
    )


def _inputs(task: TaskRecords, split: str, vocabulary: Vocabulary) -> list[TextOrPair]:
    examples = task.splits[split]
    if not task.scheme.paired:
        return list(texts_of(examples, vocabulary))
    decode = vocabulary.tokenizer.decode
    pairs: list[TextOrPair] = []
    for number in range(len(examples.lengths)):
        tokens = examples[number].tokens
        middle = tokens.index(vocabulary.sep)
        pairs.append((decode(tokens[:middle]), decode(tokens[middle:])))
    return pairs


def _scores(task: TaskRecords, guess_for: Callable[[str], np.ndarray], metric: str) -> Scores:
    scores: Scores = {"dev": None, "test": None}
    for split in scores.keys() & task.splits.keys():
        answers = Answers(task, split)
        if answers.labelled:
            scores[split] = answers.scores(guess_for(split))[metric]
    return scores


def majority(task: TaskRecords, metric: str) -> Scores:
    guess = task.scheme.constant_guess(task.counts, len(task.splits["train"].lengths))
    return _scores(task, lambda split: np.array([guess] * len(task.splits[split].lengths)), metric)


def linear(task: TaskRecords, vocabulary: Vocabulary, metric: str) -> Scores | None:
    """TF-IDF with a linear model. There is none if the task is too large, or has no words."""
    key = (task.fingerprint, vocabulary.hash, metric)
    if key not in _scored:
        _scored[key] = _fit_and_score(task, vocabulary, metric)
    return copy.copy(_scored[key])


def _fit_and_score(task: TaskRecords, vocabulary: Vocabulary, metric: str) -> Scores | None:
    scheme = task.scheme
    if len(task.splits["train"].lengths) * scheme.outputs > _MAX_ROWS_TIMES_CLASSES:
        return None
    texts = {split: _inputs(task, split, vocabulary) for split in task.splits}
    characters = features.characters_in(texts["train"])
    if not characters:
        return None
    log.info("Scoring a linear model on %s, as a baseline.", task.name)
    dev = Answers(task, "dev")
    model = LinearModel.fit(
        scheme,
        texts["train"],
        Answers(task, "train").truth,
        texts["dev"],
        lambda outputs: dev.scores(scheme.guess(scheme.readings(outputs)))[metric],
        by_characters=characters <= features.MAX_CHARACTERS,
    )
    return _scores(
        task, lambda split: scheme.guess(scheme.readings(model.outputs(texts[split]))), metric
    )
