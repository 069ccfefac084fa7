"""Scores a `model.onnx` on dev: that of a run's records, or of a task that the user names."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.inference import evaluating
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io.progress import log
from tlm_jax.onnx_export import running
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Examples, InMemory, Record
from tlm_jax.runs import memory
from tlm_jax.scoring import split
from tlm_jax.training.trained import Trained


class Score(NamedTuple):
    metric: str
    examples: int
    value: float


Scorer = Callable[[bytes], Score]  # of the content of a `model.onnx`


def _readings(data: bytes, model: Trained, examples: Examples, paired: bool) -> np.ndarray:
    tokens = model.vocabulary
    assert tokens
    scheme = dataclasses.replace(model.schemes[0], paired=paired)
    layout = Layout(model.length, False, tokens.pad or 0, tokens.sep, scheme)
    return running.readings(data, examples, layout)


def from_records(model: Trained) -> Scorer | None:
    try:
        records = memory.own_records(model.run) if model.run else None
        if records is None:
            return None
        task = next(task for task in records.tasks if task.fingerprint == model.origin.fingerprint)
        dev = split.of_run(model.run, records, task)["dev"]
    except TlmError as error:  # a run alone is enough to export
        log.warning("The export is not scored, as the run's records cannot be read. %s", error)
        return None
    metric = model.origin.metric

    def score(data: bytes) -> Score:
        readings = _readings(data, model, task.splits["dev"], task.scheme.paired)
        guess = task.scheme.with_thresholds(model.thresholds).guess(readings)
        return Score(metric, len(dev.counted), dev.scores(guess)[metric])

    return score


class _Exported(Predictor):
    """Stands in for the model that it was made from, so that a task is read as for that one."""

    def __init__(self, source: str, vocabulary: str, model: Trained, data: bytes) -> None:
        super().__init__(source, vocabulary)
        self.scheme = model.schemes[0].with_thresholds(model.thresholds)  # and not a blend's
        self._exported = model
        self._data = data

    def readings(
        self, texts: Iterable[str | Sequence[str]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        assert self._exported.vocabulary
        rows = [text if isinstance(text, str) else (text[0], text[1]) for text in texts]
        examples = InMemory([Record(ids) for ids in self._exported.vocabulary.encode(rows)])
        paired = not isinstance(rows[0], str)
        yield _readings(self._data, self._exported, examples, paired), np.ones(len(rows), bool)


def from_task(
    model: Trained, source: str, vocabulary: str, task: str, options: TaskOptions
) -> Scorer:
    def score(data: bytes) -> Score:
        exported = _Exported(source, vocabulary, model, data)
        report = evaluating.evaluate(exported, task, "dev", options)
        return Score(report["metric"], report["scored"], report["scores"][report["metric"]])

    return score
