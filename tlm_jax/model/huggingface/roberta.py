"""RoBERTa and XLM-R, which differ only in their tokenizers."""

import dataclasses
from typing import Any

from tlm_jax.model.huggingface import bert
from tlm_jax.model.huggingface.family import HEAD, Family
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

_MODULES = {
    **{ours: theirs.replace("bert.", "roberta.") for ours, theirs in bert.ENCODER.items()},
    "mlm/dense": "lm_head.dense",
    "mlm/norm": "lm_head.layer_norm",
    "mlm": "lm_head",
    f"{HEAD}/dense": "classifier.dense",
    f"{HEAD}/out": "classifier.out_proj",
}


def _read(config: dict[str, Any]) -> dict[str, Any]:
    first = config.get("pad_token_id", 1) + 1  # its positions count on from the padding's id
    return bert.FAMILY.read(config) | {
        "first_position": first,
        "max_positions": config["max_position_embeddings"] - first,
    }


def _write(spec: Spec, tokens: Vocabulary) -> dict[str, Any]:
    return bert.FAMILY.write(spec, tokens) | {
        "max_position_embeddings": spec.first_position + spec.max_positions,
        "pad_token_id": spec.first_position - 1,
        "bos_token_id": tokens.cls,
        "eos_token_id": tokens.sep,
    }


FAMILY = Family(
    arch="roberta",
    title="RoBERTa",
    class_prefix="Roberta",
    encoder_prefix="roberta",
    modules=_MODULES,
    tied={
        "lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    },
    fixed=bert.FAMILY.fixed,
    input_names=("input_ids", "attention_mask"),
    read=_read,
    write=_write,
)
XLM_FAMILY = dataclasses.replace(
    FAMILY, arch="xlm-roberta", title="XLM-R", class_prefix="XLMRoberta"
)
