"""The files of a RUN, and the settings that it remembers."""

import dataclasses
from typing import Any

from tlm_jax.config import checking, history
from tlm_jax.io import artifacts, notes, privacy, storage
from tlm_jax.io.checksums import DamageError
from tlm_jax.io.progress import log
from tlm_jax.records import vocabulary
from tlm_jax.runs import logs, stored_paths
from tlm_jax.tasks import known

CONFIG_FILE = "config.json"
MODEL_FILE = "model.json"
RESULTS_FILE = "results.json"
FINDINGS_FILE = "findings.json"
REPORT_FILE = "report.html"
BLEND_FILE = "blend.json"
SUSPECTS_FILE = "suspects.csv"

_SCORES = (
    "task",
    "metric",
    "dev",
    "test",
    "dev_scores",
    "examples.test",
    "best_step",
    "parameters",
)

Results = dict[str, Any]  # the content of `results.json`


def predictions_file(split: str) -> str:
    return f"{split}_predictions.jsonl"


def review_file(split: str) -> str:
    return f"{split}_review.csv"


def member_file(name: str) -> str:
    return f"{name}.npz"


FORMAT = artifacts.Format(
    "run",
    version=4,  # 2 added word vectors, 3 checksums and blends, and 4 sketches and offsets.
    owns=(
        "checkpoints",
        "tasks",
        logs.EVENTS_FOLDER,
        logs.METRICS_FILE,
        vocabulary.FILE,
        CONFIG_FILE,
        MODEL_FILE,
        RESULTS_FILE,
        FINDINGS_FILE,
        REPORT_FILE,
        known.HASHES_FILE,
        known.SKETCHES_FILE,
        BLEND_FILE,
        member_file("linear"),
        member_file("aligner"),
        predictions_file("dev"),
        predictions_file("test"),
        review_file("dev"),
        review_file("test"),
        SUSPECTS_FILE,
    ),
    numbered=(
        r"tensorboard/events\.out\.tfevents\.tlm|checkpoints/(joint|finetune)/\d+(\.orbax[^/]*)?/"
        r"((weights|optimizer|progress)[^/]*/.+|_CHECKPOINT_METADATA|commit_success\.txt|checksums\.json)"
    ),
    later=("*.csv", "*.npz", BLEND_FILE, known.HASHES_FILE),
    implied={name: v for name, v in history.added_keys().items() if checking.is_binding(name)},
    unlisted=("checkpoints", "tasks"),
    spare=(logs.EVENTS_FOLDER, logs.METRICS_FILE, RESULTS_FILE, predictions_file("*"), "*.csv"),
    counted=(
        *("tokens", "flops", "seconds", "stages.*.flops"),
        *(f"{key}|tasks.*.{key}" for key in _SCORES),
    ),
)


def keep_private(run: str, *others: str) -> None:
    """Keeps the run, and those other files in it, no more readable than the job's inputs."""
    inner = (
        f"{name}/{artifacts.MANIFEST}" for name in ("tasks/*", "index", "selection", "records")
    )
    privacy.writes(run, [*(name for name in FORMAT.owns if name != "tasks"), *inner, *others])


def _open(run: str) -> artifacts.Folder:
    return artifacts.load(run, FORMAT, finished=False)


def read(run: str, name: str) -> bytes:
    """Any of the files that `FORMAT` owns, verified."""
    return _open(run).read(name)


def read_json(run: str, name: str, remedy: str = "") -> dict[str, Any]:
    folder = _open(run)
    if not (remedy or folder.finished):  # a start writes its files again
        remedy = "Delete it, and run the run's command again."
    return folder.read_json(name, remedy)


def read_logs(run: str) -> list[dict[str, Any]]:
    folder = _open(run)
    if folder.finished and storage.exists(f"{run}/{logs.METRICS_FILE}"):
        folder.verified(logs.METRICS_FILE)
    return logs.read(run)


def write(run: str, name: str, data: bytes) -> None:
    """For a file that is read before `finish`, or written after it. `finish` covers the rest."""
    _open(run).put(name, data)


def write_config(run: str, config: dict[str, Any]) -> None:
    notes.write_json(f"{run}/{CONFIG_FILE}", stored_paths.in_config(config, run))


def is_sound(run: str, name: str) -> bool:
    folder = _open(run)
    try:
        return storage.exists(folder.verified(name))
    except DamageError:
        return False


def verify(folder: artifacts.Folder) -> None:
    """What a finished run and its tasks still have of their files. The report mends itself."""
    names = (name for name in folder.checksums if name not in (FINDINGS_FILE, REPORT_FILE))
    folder.verify(name for name in names if storage.exists(f"{folder.path}/{name}"))
    for task in folder.counts.get("tasks", ()):
        if inner := artifacts.peek(f"{folder.path}/tasks/{task}", FORMAT):
            verify(inner)


def stored_config(run: str) -> dict[str, Any]:
    """The resolved config by dotted key, or nothing if the run has none."""
    path = f"{run}/{CONFIG_FILE}"
    folder = artifacts.peek(run, FORMAT)
    if folder is None:
        return {}
    if not storage.exists(path):
        if CONFIG_FILE in folder.checksums:
            log.warning("%s is missing, so how the run read its task is not known.", path)
        return {}
    return checking.flatten(read_json(run, CONFIG_FILE))


def remembered_values(folder: artifacts.Folder) -> dict[str, Any]:
    """The keys that a run keeps when it is continued."""
    values = history.added_keys() | stored_config(folder.path) | folder.settings
    return {k: v for k, v in values.items() if k in checking.KEYS and checking.is_remembered(k)}


def set_steps(run: str, stage: str, steps: int) -> None:
    """For a stage that has not begun. The run is then as if it had been asked for so many."""
    folder = _open(run)
    config = folder.read_json(CONFIG_FILE)
    config[stage]["steps"] = steps
    dataclasses.replace(folder, settings=folder.settings | {f"{stage}.steps": steps}).save()
    notes.write_json(f"{run}/{CONFIG_FILE}", config)  # its paths are relative already


def finish(run: str, results: Results) -> Results:
    """Marks the run finished, and returns the results as JSON gives them back."""
    folder = _open(run)
    # The manifest is about to vouch for these, which may have been written days ago.
    folder.verify(
        [CONFIG_FILE, MODEL_FILE, vocabulary.FILE, known.HASHES_FILE, known.SKETCHES_FILE]
    )
    read_logs(run)
    return folder.put(RESULTS_FILE, storage.json_bytes(results)).finish(results).counts
