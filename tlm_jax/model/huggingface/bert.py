"""BERT, and the head that the authors of TLM put on it."""

from typing import Any

from tlm_jax.model.huggingface.family import HEAD, Family
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

ENCODER = {
    "encoder/tokens": "bert.embeddings.word_embeddings",
    "encoder/positions": "bert.embeddings.position_embeddings",
    "encoder/types": "bert.embeddings.token_type_embeddings",
    "encoder/norm": "bert.embeddings.LayerNorm",
    "encoder/layers/query": "bert.encoder.layer.{i}.attention.self.query",
    "encoder/layers/key": "bert.encoder.layer.{i}.attention.self.key",
    "encoder/layers/value": "bert.encoder.layer.{i}.attention.self.value",
    "encoder/layers/output": "bert.encoder.layer.{i}.attention.output.dense",
    "encoder/layers/mid_norm": "bert.encoder.layer.{i}.attention.output.LayerNorm",
    "encoder/layers/up": "bert.encoder.layer.{i}.intermediate.dense",
    "encoder/layers/down": "bert.encoder.layer.{i}.output.dense",
    "encoder/layers/end_norm": "bert.encoder.layer.{i}.output.LayerNorm",
}
_MODULES = ENCODER | {
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "mlm": "cls.predictions",
    f"{HEAD}/dense": "bert.pooler.dense",
    f"{HEAD}/out": "classifier",
}


def _read(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "norm_epsilon": config.get("layer_norm_eps", 1e-12),
        "token_types": config.get("type_vocab_size", 2),
    }


def _write(spec: Spec, tokens: Vocabulary) -> dict[str, Any]:
    return {
        "layer_norm_eps": spec.norm_epsilon,
        "type_vocab_size": spec.token_types,
        "hidden_dropout_prob": spec.dropout,
        "attention_probs_dropout_prob": spec.attention_dropout,
    }


FAMILY = Family(
    arch="bert",
    title="BERT",
    class_prefix="Bert",
    encoder_prefix="bert",
    modules=_MODULES,
    gelu_head={f"{HEAD}/dense": "cls_layer.0", f"{HEAD}/out": "cls_layer.2"},
    tied={
        "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
    fixed={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    input_names=("input_ids", "token_type_ids", "attention_mask"),
    read=_read,
    write=_write,
)
