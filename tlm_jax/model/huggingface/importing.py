"""Loads a Hugging Face model of one of our families, or a checkpoint of TLM's authors."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from tlm_jax.errors import TlmError, import_extra
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.huggingface import hf_config, pooling, weight_names
from tlm_jax.model.huggingface.family import HEAD
from tlm_jax.model.member import NETWORK
from tlm_jax.model.mixing import Mix
from tlm_jax.model.model import Model
from tlm_jax.model.network import TrainedNetwork
from tlm_jax.network.network import Network, Weights
from tlm_jax.network.spec import Spec
from tlm_jax.read import model_files
from tlm_jax.records import prompts, vocabulary
from tlm_jax.store import exports, storage
from tlm_jax.store.progress import log

Tensors = dict[str, np.ndarray]

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_STATED_LENGTHS = {
    "sentence_bert_config.json": "max_seq_length",
    "tokenizer_config.json": "model_max_length",
}
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
# These have a `classifier` too, but not one that labels a text.
_OTHER_HEADS = ("ForTokenClassification", "ForMultipleChoice", "ForQuestionAnswering")
_ENCODER_PARTS = ("embeddings.", "encoder.", "transformer.", "pooler.", "layers.", "final_norm.")


def _weight_files(source: str) -> list[str]:
    for name in _WEIGHT_FILES:
        if path := model_files.model_file(source, name):
            return [path]
        if index := model_files.model_file(source, f"{name}.index.json"):
            names = sorted(set(storage.read_json(index)["weight_map"].values()))
            paths = [model_files.model_file(source, part) for part in names]
            if None in paths:
                raise TlmError(
                    f"{source} lacks {names[paths.index(None)]}. Was it only partly copied?"
                )
            return list(filter(None, paths))
    raise TlmError(f"{source} has no {' or '.join(_WEIGHT_FILES)}. Was it only partly copied?")


def _read_floats(path: str) -> Tensors:
    """Integer tensors are buffers such as `position_ids`, and not weights."""
    if path.endswith(".safetensors"):
        try:
            stored = safetensors.deserialize(storage.read_bytes(path))
        except safetensors.SafetensorError as error:
            raise TlmError(f"{path} is truncated or damaged: {error}") from error
        return {
            name: np.frombuffer(t["data"], _FLOATS[t["dtype"]]).reshape(t["shape"])
            for name, t in stored
            if t["dtype"] in _FLOATS
        }
    torch = import_extra("torch", "torch", "Reading a pytorch_model.bin")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {
            name: t.detach().float().numpy() for name, t in state.items() if t.is_floating_point()
        }
    except Exception as error:  # torch raises pickle's, zip's and its own
        raise TlmError(
            f"{path} is truncated or damaged, or holds more than weights, which is not safe "
            f"to load ({type(error).__name__})."
        ) from error


def _current_name(name: str, spec: Spec) -> str:
    """Old files say gamma and beta, and those of a bare encoder have no prefix."""
    name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name.removeprefix("module.")))
    if name.startswith(_ENCODER_PARTS):
        return f"{hf_config.family_of(spec).encoder_prefix}.{name}"
    return name


def _listed(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _fill(spec: Spec, shapes: Weights, tensors: Tensors, source: str) -> Weights:
    """Our weights of those shapes. The tensors that they use are removed."""
    by_name = weight_names.pieces_by_name(spec, shapes)
    if missing := set(by_name) - set(tensors):
        raise TlmError(f"{source} lacks weights that its config calls for: {_listed(missing)}.")
    weights = jax.tree.map(lambda leaf: np.empty(leaf.shape, np.float32), shapes)
    arrays = weight_names.flatten(weights)
    for name, pieces in by_name.items():
        tensor = tensors.pop(name)
        views = [piece.view(arrays) for piece in pieces]
        wanted = (len(views) * len(views[0]), *views[0].shape[1:])
        if tensor.shape != wanted:
            raise TlmError(
                f"{source}: {name} has the shape {tensor.shape}, but its config says {wanted}."
            )
        for view, part in zip(views, np.split(tensor, len(views)), strict=True):
            view[...] = part
    return weights


def _longest_text(source: str, spec: Spec) -> int:
    for name, key in _STATED_LENGTHS.items():
        path = model_files.model_file(source, name)
        if stated := storage.read_json(path).get(key) if path else None:
            return int(min(stated, spec.max_positions))
    return spec.max_positions


def _thresholds(source: str, schemes: tuple[Scheme, ...]) -> tuple[float, ...]:
    """Returns those that our export of a multi-label classifier has."""
    is_multilabel = bool(schemes) and schemes[0].takes_lists
    path = model_files.model_file(source, exports.THRESHOLDS_FILE) if is_multilabel else None
    found = storage.read_json(path) if path else ()
    fits = isinstance(found, list) and [type(n) for n in found] == [float] * schemes[0].outputs
    return tuple(found) if fits else ()


def open_model(source: str) -> Model:
    """Missing weights are an error, and those left over are reported."""
    path = model_files.model_file(source, "config.json")
    config: Any = storage.read_json(path) if path else None
    if not isinstance(config, dict):
        raise TlmError(
            f"{source} is neither a run nor a Hugging Face model: it has no config.json."
        )
    spec = hf_config.read_spec(config, source)
    family = hf_config.family_of(spec)
    files = _weight_files(source)
    tensors = {_current_name(n, spec): t for file in files for n, t in _read_floats(file).items()}
    for copy, original in family.tied.items():
        if copy in tensors:
            tensors.setdefault(original, tensors[copy])
            if np.array_equal(tensors[copy], tensors[original]):
                del tensors[copy]
    if "cls_layer.2.weight" in tensors:
        spec = dataclasses.replace(spec, head_activation="gelu")
    last = tensors.get("cls_layer.2.weight", tensors.get(family.modules[f"{HEAD}/out"] + ".weight"))
    if any(name.endswith(_OTHER_HEADS) for name in config.get("architectures") or ()):
        last = None
    schemes = () if last is None else (hf_config.read_scheme(config, len(last)),)
    if not schemes:
        spec = pooling.as_stated(spec, source)
    tokens = vocabulary.find(source)
    if tokens and not schemes:
        tokens = prompts.added(tokens, prompts.stated_by(source))
    if "token_type_ids" not in family.input_names or (tokens and not tokens.typed_pairs):
        spec = dataclasses.replace(spec, typed_pairs=False)
    has_mlm = any(name.startswith(family.modules["mlm"] + ".") for name in tensors)
    network = Network(spec, tuple(scheme.outputs for scheme in schemes), has_mlm)
    weights = _fill(spec, network.shapes, tensors, source)
    if tensors:
        log.warning("%s has weights that are not used: %s.", source, _listed(tensors))
    identity = f"weights {storage.digest([storage.checksum(file) for file in files])}"
    length = _longest_text(source, spec)
    member = TrainedNetwork(source, spec, schemes, identity, lambda: weights, length)
    mix = Mix({NETWORK: 1.0}, thresholds=_thresholds(source, schemes))
    return Model(source, schemes, tokens, {NETWORK: member}, mix, limit=length)
