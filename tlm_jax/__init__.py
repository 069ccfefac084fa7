"""Task-driven language modelling: a text classifier with no pretrained model.

The names in `__all__` are the public API. Every module is private, and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import allocator

if TYPE_CHECKING:
    from tlm_jax.config.loading import default_config, load_config
    from tlm_jax.fitting.estimators import TextClassifier, TextRegressor
    from tlm_jax.fitting.fit import fit
    from tlm_jax.jobs.data_steps import build_index, select_data, write_records
    from tlm_jax.jobs.job import train
    from tlm_jax.model.exporting import export_hf, export_onnx
    from tlm_jax.model.loading import load
    from tlm_jax.model.model import Model as Classifier

__all__ = [
    "Classifier",
    "TextClassifier",
    "TextRegressor",
    "TlmError",
    "build_index",
    "default_config",
    "export_hf",
    "export_onnx",
    "fit",
    "load",
    "load_config",
    "select_data",
    "train",
    "write_records",
]

# Names are imported on first use, so that the data steps never load JAX.
_HOMES = {
    "default_config": "config.loading",
    "load_config": "config.loading",
    "build_index": "jobs.data_steps",
    "select_data": "jobs.data_steps",
    "write_records": "jobs.data_steps",
    "train": "jobs.job",
    "fit": "fitting.fit",
    "TextClassifier": "fitting.estimators",
    "TextRegressor": "fitting.estimators",
    "Classifier": "model.model",
    "load": "model.loading",
    "export_hf": "model.exporting",
    "export_onnx": "model.exporting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tlm_jax' has no attribute '{name}'")
    if name in ("train", "load", "fit", "TextClassifier", "TextRegressor"):
        allocator.keep_freed_memory()
    module = importlib.import_module(f"tlm_jax.{_HOMES[name]}")
    return getattr(module, "Model" if name == "Classifier" else name)
