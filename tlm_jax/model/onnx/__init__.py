"""A model as a folder that onnxruntime and tokenizers serve. The modules need the extra."""

import os

from tlm_jax.errors import import_extra
from tlm_jax.read import model_files
from tlm_jax.records import vocabulary
from tlm_jax.store import storage

MODEL_FILE = "model.onnx"
LABELS_FILE = "labels.json"
FILES = (MODEL_FILE, vocabulary.FILE, LABELS_FILE)
FACTS_KEY = "tlm_jax"  # in the graph's metadata: the task, and the scores of the run
_PRODUCER = b"\x12\x07tlm-jax"  # the field `producer_name`, which is the second of a model


def need(*modules: str) -> None:
    """Imports those packages of the extra, or says how to install them."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its maker
    for module in modules:
        import_extra(module, "onnx", "An ONNX model")


def is_folder(source: str) -> bool:
    """Returns whether a model's name is that of an export."""
    if model_files.is_hub_id(source):
        return False
    names = set(storage.names(storage.resolve(source)))
    return bool(names & {MODEL_FILE, LABELS_FILE}) and "config.json" not in names


def unlisted_files(out: str) -> tuple[str, ...]:
    """Returns the files of an export from before exports had a manifest, known by its model."""
    if not storage.exists(f"{out}/{MODEL_FILE}"):
        return ()
    with storage.open_read(f"{out}/{MODEL_FILE}") as file:
        return FILES if _PRODUCER in file.read(32) else ()
