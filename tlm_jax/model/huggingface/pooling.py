"""The pooling of sentence-transformers: read from its files, and written as a stock layer."""

import dataclasses

import jax
import numpy as np

from tlm_jax.network.network import Weights
from tlm_jax.network.spec import Spec
from tlm_jax.read import model_files
from tlm_jax.store import storage
from tlm_jax.store.progress import log

_MODULES_FILE = "modules.json"
_OLD_MODES = {"cls_token": "cls", "mean_tokens": "mean"}
_GAIN = 2.0**10  # twice over, it leaves a millionth of the residual. Once, it fits in float16


def _mode(source: str, folder: str) -> str:
    """`cls`, `mean`, or the names of the modes that we lack."""
    name = f"{folder}/config.json"
    path = model_files.model_file(source, name)
    if path is None:
        return f"the missing {name}"
    config = storage.read_json(path)
    modes = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_on in config.items()
        if key.startswith("pooling_mode_") and is_on
    ]
    if isinstance(modes, str):
        return modes
    return " and ".join(_OLD_MODES.get(mode, mode) for mode in modes)


def as_stated(spec: Spec, source: str) -> Spec:
    """With the pooling that the model was trained for, if it is one of sentence-transformers."""
    path = model_files.model_file(source, _MODULES_FILE)
    if path is None:
        return spec
    with storage.expecting_keys(f"The {_MODULES_FILE} of {source}, or a file that it names,"):
        folders = {m["type"].rpartition(".")[2]: m["path"] for m in storage.read_json(path)}
        if "Pooling" not in folders:
            return spec
        mode = _mode(source, folders["Pooling"])
    if unused := folders.keys() - {"Transformer", "Pooling", "Normalize"}:
        log.warning("%s has modules that are not used: %s.", source, ", ".join(sorted(unused)))
    if mode not in ("cls", "mean"):
        log.warning("%s pools by %s. The mean of the tokens is used in its place.", source, mode)
        mode = "mean"
    if mode not in spec.architecture.poolings:
        mode = "normed_mean"
    return dataclasses.replace(spec, pooling=mode)


def as_last_layer(spec: Spec, weights: Weights) -> tuple[Spec, Weights]:
    """Returns the same classifier, with one more layer in place of its `normed_mean`.

    Stock BERT's head reads only [CLS]. So this layer attends evenly to all tokens, and adds their
    mean at such a gain that nothing else is left once the sum is normed. Its MLP does nothing.
    The layer before it is scaled down by half of that gain, or the sum would overflow in float16.
    """
    layers = weights["encoder"]["layers"]
    last = jax.tree.map(lambda stacked: np.zeros_like(stacked[:1]), layers)
    last["value"]["kernel"][0] = _GAIN * np.eye(spec.width)
    last["output"]["kernel"][0] = _GAIN * np.eye(spec.width)
    last["mid_norm"]["scale"][0] = _GAIN  # so that the next norm's epsilon does not count either
    last["end_norm"]["scale"][0] = 1
    layers = jax.tree.map(lambda *parts: np.concatenate(parts), layers, last)
    for array in layers["end_norm"].values():
        array[-2] /= _GAIN
    return (
        dataclasses.replace(spec, layers=spec.layers + 1, pooling="cls"),
        weights | {"encoder": weights["encoder"] | {"layers": layers}},
    )
