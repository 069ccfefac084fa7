"""The files of a RUN, and the settings that it remembers."""

from typing import Any

from tlm_jax.config import checking, history
from tlm_jax.io import artifacts, storage
from tlm_jax.records import vocabulary
from tlm_jax.runs import logs

CONFIG_FILE = "config.json"
MODEL_FILE = "model.json"
RESULTS_FILE = "results.json"
FINDINGS_FILE = "findings.json"
REPORT_FILE = "report.html"

Results = dict[str, Any]  # the content of `results.json`


def predictions_file(split: str) -> str:
    return f"{split}_predictions.jsonl"


FORMAT = artifacts.Format(
    "run",
    version=2,  # `model.json` may describe word vectors. Version 1 is read as it is.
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
        predictions_file("dev"),
        predictions_file("test"),
    ),
    implied={name: v for name, v in history.added_keys().items() if checking.is_binding(name)},
)


def stored_config(run: str) -> dict[str, Any]:
    """The resolved config by dotted key, or nothing if the run has none."""
    path = f"{run}/{CONFIG_FILE}"
    with storage.expecting_keys(path):
        return checking.flatten(storage.read_json(path)) if storage.exists(path) else {}


def remembered_values(folder: artifacts.Folder) -> dict[str, Any]:
    """The keys that a run keeps when it is continued."""
    values = history.added_keys() | stored_config(folder.path) | folder.settings
    return {k: v for k, v in values.items() if k in checking.KEYS and checking.is_remembered(k)}


def finish(run: str, results: Results) -> Results:
    """Marks the run finished, and returns the results as JSON gives them back."""
    storage.write_json(f"{run}/{RESULTS_FILE}", results)
    return artifacts.load(run, FORMAT, finished=False).finish(results).counts
