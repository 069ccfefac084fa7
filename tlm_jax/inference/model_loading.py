"""Opens a model by whatever names it: a run, a checkpoint, a folder or a hub id."""

import dataclasses
import functools

import jax
import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.huggingface import importing
from tlm_jax.io import artifacts, storage
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.network import Weights
from tlm_jax.readers import model_files
from tlm_jax.records import vocabulary
from tlm_jax.runs import run_folder
from tlm_jax.training import trained


def _finite_weights(model: trained.Trained, source: str) -> Weights:
    weights = model.weights()
    for path, array in jax.tree.leaves_with_path(weights):
        if not np.isfinite(array).all():
            raise TlmError(
                f"{source} has weights that are NaN or infinite, the first in "
                f"{jax.tree_util.keystr(path, simple=True, separator='/')}. It is damaged, or its "
                "training diverged. Restore it from a copy, or train it again."
            )
    return weights


def open_model(source: str, *, encoder: bool = False) -> trained.Trained:
    """Of a run, its classifier, or with `encoder` its last checkpoint of the joint stage."""
    model = _open(source, encoder)
    return dataclasses.replace(model, weights=functools.partial(_finite_weights, model, source))


def _open(source: str, encoder: bool) -> trained.Trained:
    if not model_files.is_hub_id(source):
        folder = model_files.locate(source).folder
        if artifacts.kind_of(folder):
            return trained.open_run(source, encoder=encoder)
        if {run_folder.MODEL_FILE, "checkpoints"} & set(storage.names(folder)):
            raise TlmError(
                f"The run {folder} has no {artifacts.MANIFEST}. Was it only partly copied?"
            )
    return importing.open_model(source)


def open_with_vocabulary(
    source: storage.PathLike, name: str, *, encoder: bool = False
) -> trained.Trained:
    """A model that can read text. `name` is the vocabulary to use if it came without one."""
    model = open_model(str(source), encoder=encoder)
    tokens = model.vocabulary or vocabulary.choose("", name)
    if tokens is None:
        raise TlmError(
            f"{source} has no tokenizer. Name the one it was trained with in --vocabulary."
        )
    if tokens.size > model.spec.vocabulary_size:
        raise TlmError(
            f"The vocabulary has {tokens.size:,} pieces, but {source} has embeddings for only "
            f"{model.spec.vocabulary_size:,}. They do not belong together."
        )
    return dataclasses.replace(model, vocabulary=tokens)


def only_scheme(model: trained.Trained, source: storage.PathLike) -> Scheme:
    """What the model's one task head predicts."""
    if not model.schemes:
        raise TlmError(
            f"{source} has no task head. Train one with --config finetune and init_from."
        )
    if len(model.schemes) > 1:
        raise TlmError(f"{source} has a head for each of several tasks. Name one: RUN/tasks/NAME.")
    return model.schemes[0]
