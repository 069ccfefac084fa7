"""K and ρ1, where a config leaves them open: both follow from the task's size and the steps."""

import dataclasses
import re
from collections.abc import Iterable

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.tasks.reading import Task

_TOKENS_A_PASSAGE = 100
_MAX_TOP_K = 5000  # the paper's for its small tasks
_TASK_PASSES = 12  # the paper's small scale makes 9 over ChemProt, and 12 over SciERC
_MIN_RHO1 = 3
_MAX_RHO1 = 999


def _two_digits(value: float, low: int, high: int) -> int:
    return min(high, max(low, round(float(f"{value:.2g}"))))


def as_queries(task: Task, most: int) -> Task:
    """The task with an even sample of `most` training texts, or with all of them for 0."""
    train = task.splits["train"]
    if not 0 < most < len(train):
        return task
    sample = [train[number * len(train) // most] for number in range(most)]
    return dataclasses.replace(task, splits=task.splits | {"train": sample}, sketched={})


def with_top_k(settings: Settings, queries: Iterable[str]) -> Settings:
    """Settles K: as many passages as the joint stage can read once, if no two queries share one.

    Texts with the same words are one query: a relation task repeats a sentence with other marks.
    """
    if settings.selection.top_k:
        return settings
    tokens = settings.joint.steps * settings.joint.batch_size * settings.rows.external_length
    distinct = len({hash(tuple(re.findall(r"\w+", text.lower()))) for text in queries})
    top_k = _two_digits(tokens / _TOKENS_A_PASSAGE / distinct, 1, _MAX_TOP_K)
    return checking.with_values(settings, {"selection.top_k": top_k})


def with_rho1(settings: Settings, task_rows: float) -> Settings:
    """Settles ρ1, so that the joint stage makes about a dozen passes over the tasks' rows."""
    joint = settings.joint
    if joint.rho1 is not None:
        return settings
    task_steps = _TASK_PASSES * max(1, task_rows / joint.batch_size)
    rho1 = _two_digits(joint.steps / task_steps, _MIN_RHO1 + 1, _MAX_RHO1 + 1) - 1
    return checking.with_values(settings, {"joint.rho1": rho1})
