"""The model that a run starts from, or what the run remembers of it once it is gone."""

import dataclasses
from typing import NamedTuple

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.model.network import Weights
from tlm_jax.pipeline import resolving
from tlm_jax.records import stored_vocabulary
from tlm_jax.runs import run_folder
from tlm_jax.runtime import hosts
from tlm_jax.training.trained import Description, Trained


class Start(NamedTuple):
    """`source` is where the model's vocabulary is: `init_from`, or else the workdir."""

    model: Trained | None
    source: str


def _remembered(init_from: str, workdir: str, failure: str) -> Trained:
    """All but the weights, which a run needs only until its first checkpoint."""
    config = run_folder.stored_config(workdir)
    has_model = storage.exists(f"{workdir}/{run_folder.MODEL_FILE}")
    if not has_model or config.get("init_from") != init_from:
        raise TlmError(failure)
    folder = artifacts.load(workdir, run_folder.FORMAT, finished=False)
    description = Description.load(workdir)

    def weights() -> Weights:
        raise TlmError(f"The run {workdir} still needs the weights of init_from. {failure}")

    return Trained(
        spec=description.spec,
        identity=folder.inputs["init_from"],
        weights=weights,
        vocabulary=stored_vocabulary.load(folder, description.vocabulary),
        schemes=description.schemes,
        length=description.length,
        config=config,
    )


def _pooling_as_begun(model: Trained, workdir: str) -> Trained:
    """The first release pooled every BERT at [CLS], whatever sentence-transformers said."""

    def stored() -> str:
        has_begun = artifacts.kind_of(workdir) and storage.exists(
            f"{workdir}/{run_folder.MODEL_FILE}"
        )
        return (Description.load(workdir) if has_begun else model).spec.pooling

    spec = dataclasses.replace(model.spec, pooling=hosts.on_leader(stored))
    return dataclasses.replace(model, spec=spec)


def find(settings: Settings, workdir: str, overwrite: bool) -> Start:
    """Every host must call it."""
    try:
        model = hosts.on_all(lambda: resolving.open_start(settings))
        if model and not overwrite:
            model = _pooling_as_begun(model, workdir)
        return Start(model, settings.init_from)
    except TlmError as error:
        if overwrite:
            raise
        failure = str(error)
    model = hosts.on_all(lambda: _remembered(settings.init_from, workdir, failure))
    log.warning("init_from cannot be opened, so the run goes on with what it has. %s", failure)
    return Start(model, workdir)
