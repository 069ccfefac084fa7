"""The texts that a RUN has met: those that it was trained on, and those that it held out."""

import contextlib
import csv
import io
import logging
from collections.abc import Iterator

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.readers import files, model_files
from tlm_jax.records import store
from tlm_jax.records.store import Records
from tlm_jax.runs import run_folder, stored_paths
from tlm_jax.tasks import known, reading
from tlm_jax.tasks.cutting import Earlier
from tlm_jax.tasks.known import Known


def run_of(source: str) -> str:
    """Returns the RUN that a model's name leads into, or nothing if it is of another kind."""
    if not source or model_files.is_hub_id(source):
        return ""
    folder = model_files.locate(source).folder
    return folder if artifacts.kind_of(folder) == run_folder.FORMAT.kind else ""


def own_records(run: str) -> Records | None:
    """Returns the RECORDS that the run was trained on, if they are still where it had them."""
    folder = artifacts.load(run, run_folder.FORMAT, finished=False)
    of_all_tasks = run.rpartition("/tasks/")[0] or run
    given = stored_paths.places(run_folder.stored_config(run).get("records", ""), run)
    for path in filter(None, (f"{run}/records", f"{of_all_tasks}/records", *given)):
        if artifacts.kind_of(path) == store.FORMAT.kind:
            found = artifacts.load(path, store.FORMAT, finished=False)
            if found.finished and found.fingerprint == folder.inputs.get("records"):
                return Records(path)
    return None


def _in_records(run: str, split: str) -> list[Known]:
    """Returns the split of each task, or nothing if the run's records are gone or damaged."""
    with contextlib.suppress(TlmError):  # a run alone is enough to use
        if records := own_records(run):
            tasks = (task for task in records.tasks if split in task.splits)
            return [Known.of(records.texts(task, split)) for task in tasks]
    return []


def _in_review_file(run: str, split: str) -> list[Known]:
    name = run_folder.review_file(split)
    if not run_folder.is_sound(run, name):  # people edit these
        return []
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARS + 1))
    rows = csv.DictReader(io.StringIO(run_folder.read(run, name).decode(), newline=""))
    return [
        Known.of([(r["text"], r["text_pair"]) if "text_pair" in r else r["text"] for r in rows])
    ]


def _stored(run: str, name: str) -> bytes | None:
    folder = artifacts.load(run, run_folder.FORMAT, finished=False)
    is_there = name in folder.checksums or storage.exists(f"{run}/{name}")
    return folder.read(name) if is_there else None


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _cut_again(run: str) -> list[reading.Task]:
    """A migration: returns those of the run's tasks whose files are still as they were."""
    config = {"task.reader_version": 1} | run_folder.stored_config(run)
    keys = {key: value for key, value in config.items() if key.startswith("task.")}
    own = [artifacts.load(run, run_folder.FORMAT, finished=False).inputs.get("task")]
    if storage.exists(f"{run}/{run_folder.MODEL_FILE}"):  # a linear model alone has none
        own = [
            o["fingerprint"] for o in run_folder.read_json(run, run_folder.MODEL_FILE)["origins"]
        ]
    with without_notices(), contextlib.suppress(TlmError):
        tasks = reading.read_tasks(checking.with_values(Settings(), keys).task)
        return [task for task in tasks if task.fingerprint in own]
    return []


def _parent(run: str) -> str:
    """Returns the run that this one started from, if that is still where it was."""
    identity = artifacts.load(run, run_folder.FORMAT, finished=False).inputs.get("init_from") or ""
    parent = run_of(run_folder.stored_config(run).get("init_from", "")) if identity else ""
    if parent and artifacts.load(parent, run_folder.FORMAT, finished=False).fingerprint in identity:
        return parent
    return ""


def trained_on(run: str) -> Known:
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


def save_trained_on(folder: artifacts.Folder, texts: Known) -> None:
    for name, data in texts.to_files().items():
        folder.put(name, data)


def splits_of(source: str) -> Earlier:
    """Returns the rows of each split that a model's run has a record of. Other models have none."""
    run = run_of(source)
    if not run:
        return {}
    found = {"train": trained_on(run)}
    for split in ("dev", "test"):
        found[split] = Known.joined(_in_records(run, split) or _in_review_file(run, split))
    return {split: rows for split, rows in found.items() if rows}
