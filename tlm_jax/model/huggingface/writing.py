"""Writes a model as a folder that stock transformers loads."""

import dataclasses
import re
from typing import Any

import safetensors.numpy

from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.huggingface import hf_config, model_card, pooling, weight_names
from tlm_jax.model.model import Model
from tlm_jax.network import embedding
from tlm_jax.network.network import Weights, head_name
from tlm_jax.network.training import inheriting
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import exports, storage
from tlm_jax.store.progress import log

FILES = ("config.json", "model.safetensors", "tokenizer_config.json", vocabulary.FILE, "README.md")
_RELEASED_TOKENIZER_CONFIG = '{\n  "tokenizer_class": "PreTrainedTokenizerFast",\n  "model_max'
_RELEASED_CARD = re.compile(  # with nothing that a user has added
    r"---\nlibrary_name: transformers\npipeline_tag: \S+\ntags: \[tlm-jax\]\n---\n\n"
    r"# (.* classifier|Text encoder)\n\nA .* exported by tlm-jax, .* (text|pair|texts)\.\n\n"
    r"```python\nfrom transformers import pipeline\n\nmodel = pipeline.*\n```\n"
    r"(\n(Its first layer attends|One more layer follows|The export (holds|reads)) .*\n)*"
    r"(\n## Labels\n\n(- .*\n)+)?"
    r"(\n## Scores\n\n(\|.*\n)+\nThe run took .* started from\.\n)?"
)


def _weights(model: Model, scheme: Scheme | None) -> Weights:
    weights = model.network.weights(model.mix)
    if model.network.spec.vector_size:
        weights["encoder"]["tokens"] = embedding.folded(weights["encoder"]["tokens"])
    if scheme is None:
        if "mlm" not in weights:
            raise TlmError(
                f"{model.source} has no MLM head: only a checkpoint of the joint stage has one."
            )
        return {"encoder": weights["encoder"], "mlm": weights["mlm"]}
    in_task_units = dataclasses.replace(scheme, mean=0.0, deviation=1.0)
    head = inheriting.head_in_units(weights["heads"][head_name(0)], scheme, in_task_units)
    return {"encoder": weights["encoder"], "heads": {head_name(0): head}}


def _tokenizer_config(model: Model, tokens: Vocabulary) -> dict[str, Any]:
    roles = {
        "pad": tokens.pad,
        "unk": tokens.unknown,
        "cls": tokens.cls,
        "sep": tokens.sep,
        "mask": tokens.mask,
    }
    names = {role: tokens.tokenizer.id_to_token(n) for role, n in roles.items() if n is not None}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",  # takes tokenizer.json as it is
        "model_max_length": model.network.length,
        "model_input_names": hf_config.family_of(model.network.spec).input_names,
        **{f"{role}_token": name for role, name in names.items()},
    }


def write(
    model: Model, scheme: Scheme | None, out: str, in_pipeline: dict[str, Any] | None = None
) -> None:
    """Writes a classifier, or with no scheme the encoder with its MLM head.

    `in_pipeline` has a tagger's scores there, which are not those of its run.
    """
    pools = bool(scheme and not scheme.marks_spans)
    spec = model.network.spec
    title = hf_config.family_of(spec).title
    if pools and spec.head_activation == "gelu" and not spec.architecture.head_activation:
        raise TlmError(
            f"{model.source} has a GELU head, and that of stock {title} has tanh. Export it with "
            "--head mlm, or fine-tune it, which gives it a new head."
        )
    if hf_config.needs_version_5(spec):
        log.warning(
            "The export needs transformers 5. For version 4, train with model.local_layers=0."
        )
    weights = _weights(model, scheme)
    if pools and spec.used_pooling == "normed_mean":
        spec, weights = pooling.as_last_layer(spec, weights)
    for caveat in model_card.caveats(model) if scheme else ():
        log.warning(caveat)
    tensors = weight_names.to_transformers(spec, weights)
    tokens = model.tokenizer
    assert tokens
    files = {
        "model.safetensors": safetensors.numpy.save(tensors, {"format": "pt"}),
        vocabulary.FILE: tokens.tokenizer.to_str().encode(),
        "tokenizer_config.json": storage.json_bytes(_tokenizer_config(model, tokens)),
        "README.md": model_card.text(model, scheme, in_pipeline or {}).encode(),
        "config.json": storage.json_bytes(hf_config.write(spec, tokens, scheme)),
    }
    exports.write(out, files | (model.threshold_files() if scheme else {}), key="config.json")


def unlisted_files(out: str) -> list[str]:
    """Returns the files of an export from before exports had a manifest, known by their content."""

    def text(name: str) -> str:
        path = f"{out}/{name}"
        return storage.read_bytes(path).decode(errors="replace") if storage.exists(path) else ""

    is_ours = text("tokenizer_config.json").startswith(_RELEASED_TOKENIZER_CONFIG)
    if not is_ours or "transformers_version" in text("config.json"):  # it has been saved again
        return []
    return [n for n in FILES if n != "README.md" or _RELEASED_CARD.fullmatch(text("README.md"))]
