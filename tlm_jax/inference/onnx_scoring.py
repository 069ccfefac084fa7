"""Scores a `model.onnx` on dev: that of a run's records, or of a task that the user names."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.inference import evaluating
from tlm_jax.inference.predictor import Predictor
from tlm_jax.io import artifacts
from tlm_jax.io.progress import log
from tlm_jax.onnx_export import running
from tlm_jax.readers import model_files
from tlm_jax.records import store
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Examples, InMemory, Record, Records, TaskRecords
from tlm_jax.runs.answers import Answers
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


def _own_task(model: Trained, source: str) -> TaskRecords | None:
    """What the run was trained on, if its records are still in it or where its config says."""
    assert model.vocabulary
    if not model.config:
        return None
    run = model_files.locate(source).folder
    of_all_tasks = run.rpartition("/tasks/")[0] or run
    for path in (f"{run}/records", f"{of_all_tasks}/records", model.config.get("records")):
        if path and artifacts.kind_of(path) == store.FORMAT.kind:
            records = Records(path)
            own = [task for task in records.tasks if task.fingerprint == model.origin.fingerprint]
            if own and records.vocabulary.hash == model.vocabulary.hash:
                return own[0]
    return None


def from_records(model: Trained, source: str) -> Scorer | None:
    try:
        task = _own_task(model, source)
    except TlmError as error:  # a run alone is enough to export
        log.warning("The export is not scored, as the run's records cannot be read. %s", error)
        return None
    if task is None:
        return None
    metric = model.origin.metric

    def score(data: bytes) -> Score:
        readings = _readings(data, model, task.splits["dev"], task.scheme.paired)
        scores = Answers(task, "dev").scores(task.scheme.guess(readings))
        return Score(metric, len(readings), scores[metric])

    return score


class _Exported(Predictor):
    """Stands in for the model that it was made from, so that a task is read as for that one."""

    def __init__(self, source: str, vocabulary: str, model: Trained, data: bytes) -> None:
        super().__init__(source, vocabulary)
        self.scheme = model.schemes[0]  # with none of a blend's thresholds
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
        return Score(report["metric"], report["examples"], report["scores"][report["metric"]])

    return score
