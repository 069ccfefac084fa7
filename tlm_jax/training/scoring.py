"""The end of a task's training: the best checkpoint's predictions and scores, test's only once."""

import functools

import numpy as np

from tlm_jax.io.progress import log
from tlm_jax.model.network import Weights
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.runs import predictions
from tlm_jax.runs.answers import Answers
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import hosts
from tlm_jax.tasks.splits import SPLITS
from tlm_jax.training import calibration
from tlm_jax.training.evaluation import TaskScorer


def _predict(
    run: str, records: Records, task: TaskRecords, outputs_NC: np.ndarray, split: str
) -> np.ndarray:
    """Stores a split's predictions, and returns its guess."""
    scheme = task.scheme
    readings = scheme.readings(outputs_NC)
    special_tokens = 3 if scheme.paired else 2
    has_text = task.splits[split].lengths > special_tokens

    def store() -> None:
        predictions.write(run, split, scheme, readings, has_text, records.originals(task, split))

    hosts.on_leader(store)
    return scheme.guess(readings)


def _test_scores(answers: Answers, metric: str, guess: np.ndarray) -> Results:
    scores = answers.scores(guess)
    leaked = answers.in_train
    results = {
        "test": scores[metric],
        "test_scores": scores,
        "test_texts_in_train": int(leaked.sum()),
    }
    if leaked.any() and not leaked.all():
        results["test_without_train_texts"] = answers.scores(guess, ~leaked)[metric]
    return results


def write(
    run: str,
    records: Records,
    scorer: TaskScorer,
    weights: Weights,
    metric: str,
    *,
    calibrate: bool,
) -> Results:
    """Writes the predictions for dev and test, and returns their part of the results."""
    task = scorer.task
    answers = Answers(task, "dev")
    outputs_NC = scorer.outputs(weights, "dev")
    temperature = 1.0
    if calibrate:
        fit = functools.partial(calibration.temperature, task.scheme, outputs_NC, answers.labels)
        temperature = hosts.on_leader(fit)
    guess = _predict(run, records, task, outputs_NC / temperature, "dev")
    if len(guess) > 1 and (guess == guess[0]).all():
        log.warning(
            "The model predicts one class only, for every dev text. Train for longer. With a "
            "config, you can also lower finetune.learning_rate or set task.class_weights."
        )
    dev_scores = answers.scores(guess)
    absent = {"dev": task.scheme.absent(answers.truth)}
    results = {"task": task.name, "metric": metric, "dev": dev_scores[metric], "test": None}
    if temperature != 1:
        results["temperature"] = temperature
    if "test" in task.splits:
        guess = _predict(run, records, task, scorer.outputs(weights, "test") / temperature, "test")
        answers = Answers(task, "test")
        if answers.labelled:
            results |= _test_scores(answers, metric, guess)
            absent["test"] = task.scheme.absent(answers.truth)
    if any(absent.values()):
        results["absent_classes"] = {split: names for split, names in absent.items() if names}
    examples = {s: len(task.splits[s].lengths) if s in task.splits else 0 for s in SPLITS}
    return results | {"dev_scores": dev_scores, "examples": examples}
