"""A classifier as a folder that onnxruntime and tokenizers serve. The modules need the extra."""

from tlm_jax.io import storage
from tlm_jax.records import vocabulary

MODEL_FILE = "model.onnx"
LABELS_FILE = "labels.json"
FILES = (MODEL_FILE, vocabulary.FILE, LABELS_FILE)
_PRODUCER = b"\x12\x07tlm-jax"  # the field `producer_name`, which is the second of a model


def unlisted_files(out: str) -> tuple[str, ...]:
    """Returns the files of an export from before exports had a manifest, known by its model."""
    if not storage.exists(f"{out}/{MODEL_FILE}"):
        return ()
    with storage.open_read(f"{out}/{MODEL_FILE}") as file:
        return FILES if _PRODUCER in file.read(32) else ()
