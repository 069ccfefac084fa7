"""The texts that a RUN has met: those that it was trained on, and those that it held out."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.model.runs import held_out, stored_paths
from tlm_jax.model.runs.run import HELD_OUT_FILE, MODEL_FILE, Run, review_file
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.read.tasks import known, reading
from tlm_jax.read.tasks.cutting import Earlier
from tlm_jax.read.tasks.known import Known
from tlm_jax.records import store
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.store import artifacts
from tlm_jax.store.progress import log


def own_records(run: Run) -> Records | None:
    """Returns the RECORDS that the run was trained on, if they are still where it had them."""
    folder = run.folder
    of_all_tasks = run.path.rpartition("/tasks/")[0] or run.path
    given = stored_paths.places(run.config.get("records", ""), run.path)
    for path in filter(None, (f"{run.path}/records", f"{of_all_tasks}/records", *given)):
        if artifacts.kind_of(path) == store.FORMAT.kind:
            found = artifacts.load(path, store.FORMAT, finished=False)
            if found.finished and found.fingerprint == folder.inputs.get("records"):
                return Records(path)
    return None


def _in_records(run: Run, split: str) -> list[Known]:
    """Returns the split of each task, or nothing if the run's records are gone or damaged."""
    with contextlib.suppress(TlmError):  # a run alone is enough to use
        if records := own_records(run):
            tasks = (task for task in records.tasks if split in task.splits)
            return [Known.of(records.texts(task, split)) for task in tasks]
    return []


def _in_review_file(run: Run, split: str) -> list[Known]:
    name = review_file(split)
    if not run.is_sound(name):  # people edit these
        return []
    rows = run.read_csv(name)
    return [
        Known.of([(r["text"], r["text_pair"]) if "text_pair" in r else r["text"] for r in rows])
    ]


def _held_out(run: Run, split: str) -> list[Known]:
    """Returns the split of each task, from whichever of the run's files still has it."""
    if run.is_sound(HELD_OUT_FILE):
        return [Known.of(held_out.texts(run, split))]
    return _in_records(run, split) or _in_review_file(run, split)


def _stored(run: Run, name: str) -> bytes | None:
    folder = run.folder
    is_there = name in folder.checksums or run.has(name)
    return folder.read(name) if is_there else None


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _cut_again(run: Run) -> list[reading.Task]:
    """A migration: returns those of the run's tasks whose files are still as they were."""
    keys = {key: value for key, value in run.config.items() if key.startswith("task.")}
    own = [run.folder.inputs.get("task")]
    if run.has(MODEL_FILE):  # a linear model alone has none
        own = [o["fingerprint"] for o in run.read_json(MODEL_FILE)["origins"]]
    with without_notices(), contextlib.suppress(TlmError):
        tasks = reading.read_tasks(checking.with_values(Settings(), keys).task)
        return [task for task in tasks if task.fingerprint in own]
    return []


def _parent(run: Run) -> Run | None:
    """Returns the run that this one started from, if that is still where it was."""
    identity = run.folder.inputs.get("init_from") or ""
    parent = Run.behind(run.config.get("init_from", "")) if identity else None
    return parent if parent and parent.folder.fingerprint in identity else None


def trained_on(run: Run) -> Known:
    """Returns the training texts of the run and of every run that it started from.

    A run of format 3 or lower has no sketches of them, and tells what its other files show.
    """
    hashes = _stored(run, known.HASHES_FILE) or b""
    if sketched := _stored(run, known.SKETCHES_FILE):
        return Known.from_files(hashes, sketched)
    parts = [Known.from_files(hashes, None)]
    parts += _in_records(run, "train") or [task.known("train") for task in _cut_again(run)]
    if parent := _parent(run):
        parts.append(trained_on(parent))
    return Known.joined(parts)


def save_trained_on(run: Run, texts: Known) -> None:
    for name, data in texts.to_files().items():
        run.write(name, data)


def task_of(run: Run, records: Records, task: TaskRecords, metric: str) -> TaskData:
    """Returns a task of the run's records, with the rows marked that the run was trained on."""
    data = TaskData.of_records(records, task, metric)
    data = dataclasses.replace(data, folds=tuple(run.results.get("folds", ())))
    as_published = run.config.get("task.score_trained_on", False)
    return data.marked(trained_on(run) or data.sketch("train"), as_published)


def splits_of(run: Run | None) -> Earlier:
    """Returns the rows of each split that a model's run has a record of. Other models have none."""
    if not run:
        return {}
    found = {"train": trained_on(run)}
    for split in ("test",) if "folds" in run.results else ("dev", "test"):
        found[split] = Known.joined(_held_out(run, split))
    return {split: rows for split, rows in found.items() if rows}
