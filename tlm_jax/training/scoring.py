"""The end of fine-tuning: the best checkpoint's predictions and scores, test's for the one time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson

from tlm_jax.io import storage
from tlm_jax.io.progress import log
from tlm_jax.kinds import metrics
from tlm_jax.records.store import TaskRecords
from tlm_jax.runs import predictions
from tlm_jax.runtime import hosts
from tlm_jax.tasks.splits import SPLITS
from tlm_jax.training import trained
from tlm_jax.training.evaluation import Answers


def _save_predictions(run: str, task: TaskRecords, split: str, outputs: np.ndarray) -> None:
    has_text = task.splits[split].lengths > 2 + task.scheme.paired
    lines = b"".join(
        orjson.dumps(row) + b"\n" for row in predictions.rows(task.scheme, outputs, has_text)
    )
    hosts.on_leader(lambda: storage.write_bytes(f"{run}/{trained.predictions_file(split)}", lines))


def _test_scores(answers: Answers, metric: str, outputs: np.ndarray) -> dict[str, Any]:
    scores, clean = answers.scores(outputs), ~answers.in_train
    results = {
        "test": scores[metric],
        "test_scores": scores,
        "test_texts_in_train": int((~clean).sum()),
    }
    if clean.any() and not clean.all():
        results["test_without_train_texts"] = answers.scores(outputs, clean)[metric]
    return results


def write(
    run: str, task: TaskRecords, metric: str, outputs_on: Callable[[str], np.ndarray]
) -> dict[str, Any]:
    """Writes the predictions for dev and test, and returns their part of the results."""
    outputs = {split: outputs_on(split) for split in task.splits if split != "train"}
    for split, its_outputs in outputs.items():
        _save_predictions(run, task, split, its_outputs)
    guesses = metrics.decisions(task.scheme.kind, outputs["dev"])
    if len(guesses) > 1 and (guesses == guesses[0]).all():
        log.warning(
            "The model predicts one class only, for every dev text. Train for longer, lower "
            "finetune.learning_rate, or set task.class_weights."
        )
    dev_scores = Answers(task, "dev").scores(outputs["dev"])
    results = {"task": task.name, "metric": metric, "dev": dev_scores[metric], "test": None}
    if "test" in outputs and (answers := Answers(task, "test")).labelled:
        results |= _test_scores(answers, metric, outputs["test"])
    examples = {s: len(task.splits[s].lengths) if s in task.splits else 0 for s in SPLITS}
    return results | {"dev_scores": dev_scores, "examples": examples}
