"""Opens a model by whatever names it: a run, one of its checkpoints, a folder or a hub id.

The modules that need JAX are imported only for a model that is no ONNX folder.
"""

import dataclasses

from tlm_jax.config import arguments
from tlm_jax.errors import TlmError
from tlm_jax.model import onnx
from tlm_jax.model.member import NETWORK
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import MODEL_FILE, Run
from tlm_jax.read import model_files
from tlm_jax.records import vocabulary
from tlm_jax.store import artifacts, storage


def open_model(source: str, *, network: bool = False, encoder: bool = False) -> Model:
    """Opens the model that was scored, without reading its weights yet.

    With `network`, it is a run's network alone. With `encoder`, it is the last checkpoint of the
    run's joint stage, if there was one.
    """
    if onnx.is_folder(source):
        raise TlmError(f"{source} is an ONNX folder, which can only predict, embed and be scored.")
    from tlm_jax.model.huggingface import importing
    from tlm_jax.model.network import find_checkpoint
    from tlm_jax.model.runs import opening

    where = None if model_files.is_hub_id(source) else model_files.locate(source)
    if not (where and artifacts.kind_of(where.folder)):
        if where and {MODEL_FILE, "checkpoints"} & set(storage.names(where.folder)):
            raise TlmError(
                f"The run {where.folder} has no {artifacts.MANIFEST}. Was it only partly copied?"
            )
        return importing.open_model(source)
    run = Run(where.folder)
    if "choice" in run.results and not (where.stage or network or encoder):
        return opening.of_blend(source, run)
    checkpoint = find_checkpoint(run, where.stage, where.step, encoder=encoder)
    return opening.of_checkpoint(source, run, *checkpoint)


def open_network(source: storage.PathLike, name: str = "", *, encoder: bool = False) -> Model:
    """Opens a network that can read text. `name` is the vocabulary to use if it came with none."""
    return _with_tokenizer(open_model(str(source), network=True, encoder=encoder), name)


def open_whole(source: storage.PathLike, name: str = "") -> Model:
    """Opens the model that was scored, or an ONNX folder. `name` is as for `open_network`."""
    if not onnx.is_folder(str(source)):
        return _with_tokenizer(open_model(str(source)), name)
    onnx.need("onnxruntime")
    from tlm_jax.model.onnx import exported

    return exported.open_folder(str(source))


def _with_tokenizer(model: Model, name: str) -> Model:
    if NETWORK not in model.members:
        return model
    tokenizer = model.tokenizer or vocabulary.choose("", name)
    if tokenizer is None:
        raise TlmError(
            f"{model.source} has no tokenizer. Name the one it was trained with in --vocabulary."
        )
    embeddings = model.network.spec.vocabulary_size
    if tokenizer.size > embeddings:
        raise TlmError(
            f"The vocabulary has {tokenizer.size:,} pieces, but {model.source} has embeddings for "
            f"only {embeddings:,}. They do not belong together."
        )
    return dataclasses.replace(model, tokenizer=tokenizer)


@arguments.checked
def load(run: storage.PathLike, *, vocabulary: str | storage.PathLike = "") -> Model:
    """Loads a run's best model, one of its checkpoints, an ONNX folder or a Hugging Face one.

    `vocabulary` names the one to use if the model came without one.
    """
    model = open_whole(run, str(vocabulary))
    _ = model.scheme  # an encoder is refused here, and not at the first text
    for name in model.mix.weights:
        model.member(name)
    if NETWORK in model.members:
        _ = model.network.on_devices  # so that the files are not needed later
    return model
