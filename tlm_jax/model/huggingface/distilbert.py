"""DistilBERT: a BERT with no token types, and with ReLU in its task head."""

from typing import Any

from tlm_jax.model.huggingface.family import HEAD, SIZES, Family
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

_MODULES = {
    "encoder/tokens": "distilbert.embeddings.word_embeddings",
    "encoder/positions": "distilbert.embeddings.position_embeddings",
    "encoder/norm": "distilbert.embeddings.LayerNorm",
    "encoder/layers/query": "distilbert.transformer.layer.{i}.attention.q_lin",
    "encoder/layers/key": "distilbert.transformer.layer.{i}.attention.k_lin",
    "encoder/layers/value": "distilbert.transformer.layer.{i}.attention.v_lin",
    "encoder/layers/output": "distilbert.transformer.layer.{i}.attention.out_lin",
    "encoder/layers/mid_norm": "distilbert.transformer.layer.{i}.sa_layer_norm",
    "encoder/layers/up": "distilbert.transformer.layer.{i}.ffn.lin1",
    "encoder/layers/down": "distilbert.transformer.layer.{i}.ffn.lin2",
    "encoder/layers/end_norm": "distilbert.transformer.layer.{i}.output_layer_norm",
    "mlm/dense": "vocab_transform",
    "mlm/norm": "vocab_layer_norm",
    "mlm": "vocab_projector",
    f"{HEAD}/dense": "pre_classifier",
    f"{HEAD}/out": "classifier",
}
_SIZES = {"layers": "n_layers", "width": "dim", "heads": "n_heads", "mlp_width": "hidden_dim"}


def _read(config: dict[str, Any]) -> dict[str, Any]:
    return {"norm_epsilon": 1e-12, "token_types": 0}


def _write(spec: Spec, tokens: Vocabulary) -> dict[str, Any]:
    return {
        "dropout": spec.dropout,
        "seq_classif_dropout": spec.dropout,
        "attention_dropout": spec.attention_dropout,
    }


FAMILY = Family(
    arch="distilbert",
    title="DistilBERT",
    class_prefix="DistilBert",
    encoder_prefix="distilbert",
    modules=_MODULES,
    sizes=SIZES | _SIZES,
    tied={"vocab_projector.weight": "distilbert.embeddings.word_embeddings.weight"},
    fixed={"activation": "gelu"},
    input_names=("input_ids", "attention_mask"),
    read=_read,
    write=_write,
)
