"""Runs an exported model on examples, so that its score is measured and not assumed."""

import numpy as np
import onnxruntime

from tlm_jax.io import progress
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Examples

_TEXTS_A_BATCH = 32


def readings(data: bytes, examples: Examples, layout: Layout) -> np.ndarray:
    """[N, C] probabilities or values, from the content of a `model.onnx`."""
    assert layout.scheme and not layout.packed
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    lengths = layout.fitted(examples)
    order = np.argsort(lengths, kind="stable")
    found = np.empty((len(order), layout.scheme.outputs))
    with progress.bar("score", len(order), "text") as bar:
        for numbers in np.split(order, range(_TEXTS_A_BATCH, len(order), _TEXTS_A_BATCH)):
            rows = layout.batch(examples, numbers[:, None], labelled=False).rows
            arrays = {
                "input_ids": rows.tokens,
                "attention_mask": rows.segments,
                "token_type_ids": rows.types,
            }
            longest = lengths[numbers].max()
            inputs = {name: arrays[name][:, :longest].astype(np.int64) for name in names}
            found[numbers] = session.run(None, inputs)[0].reshape(len(numbers), -1)
            bar.update(len(numbers))
    return found
