"""ModernBERT, in the config keys of transformers 4 and 5."""

from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.model.huggingface.family import HEAD, Family
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

_MODULES = {
    "encoder/tokens": "model.embeddings.tok_embeddings",
    "encoder/norm": "model.embeddings.norm",
    "encoder/layers/query": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/key": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/value": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/output": "model.layers.{i}.attn.Wo",
    "encoder/layers/mid_norm": "model.layers.{i}.mlp_norm",
    "encoder/layers/up": "model.layers.{i}.mlp.Wi",
    "encoder/layers/gate": "model.layers.{i}.mlp.Wi",
    "encoder/layers/down": "model.layers.{i}.mlp.Wo",
    "encoder/layers/end_norm": "model.{following_norm}",
    "mlm/dense": "head.dense",
    "mlm/norm": "head.norm",
    "mlm": "decoder",
    f"{HEAD}/dense": "head.dense",
    f"{HEAD}/norm": "head.norm",
    f"{HEAD}/out": "classifier",
}
_FULL = "full_attention"
_SLIDING = "sliding_attention"


def _rope_base(config: dict[str, Any], layer_type: str, old_key: str, default: float) -> float:
    rope = (config.get("rope_parameters") or {}).get(layer_type) or {}
    if rope.get("rope_type", "default") != "default":
        raise TlmError(f"Rotary positions of type {rope['rope_type']} are not supported.")
    return float(rope.get("rope_theta") or config.get(old_key) or default)


def _read(config: dict[str, Any]) -> dict[str, Any]:
    if layer_types := config.get("layer_types"):
        sliding = [layer_type == _SLIDING for layer_type in layer_types]
    else:
        every = config.get("global_attn_every_n_layers", 3)
        sliding = [layer % every > 0 for layer in range(int(config["num_hidden_layers"]))]
    return {
        "norm_epsilon": config.get("norm_eps", 1e-5),
        "pooling": config.get("classifier_pooling", "cls"),
        "rope_base": _rope_base(config, _FULL, "global_rope_theta", 160_000),
        "sliding_rope_base": _rope_base(config, _SLIDING, "local_rope_theta", 10_000),
        "sliding": tuple(sliding),
        "window": config.get("local_attention", 128) // 2,
    }


def _period(sliding: tuple[bool, ...]) -> int:
    """How often a layer is global, which is all that transformers 4 can be told.

    For layers with no such period it is 0, so that it fails to load them and does not misread them.
    """
    period = (*sliding, False).index(False, 1)
    return period if sliding == tuple(i % period > 0 for i in range(len(sliding))) else 0


def _write(spec: Spec, tokens: Vocabulary) -> dict[str, Any]:
    sliding = spec.sliding or (False,) * spec.layers
    bases = {_FULL: spec.rope_base, _SLIDING: spec.sliding_rope_base}
    return {
        "norm_eps": spec.norm_epsilon,
        "classifier_pooling": spec.pooling,
        "attention_dropout": spec.attention_dropout,
        **dict.fromkeys(("embedding_dropout", "mlp_dropout", "classifier_dropout"), spec.dropout),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), tokens.cls),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), tokens.sep),
        "local_attention": 2 * spec.window,
        "layer_types": [_SLIDING if is_sliding else _FULL for is_sliding in sliding],
        "rope_parameters": {k: {"rope_type": "default", "rope_theta": v} for k, v in bases.items()},
        # The same again, in the keys that transformers 4 reads.
        "global_attn_every_n_layers": _period(sliding),
        "global_rope_theta": spec.rope_base,
        "local_rope_theta": spec.sliding_rope_base,
    }


FAMILY = Family(
    arch="modern",
    title="ModernBERT",
    class_prefix="ModernBert",
    encoder_prefix="model",
    modules=_MODULES,
    tied={"decoder.weight": "model.embeddings.tok_embeddings.weight"},
    fixed={
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "rope_scaling": None,
        "decoder_bias": True,
        "norm_bias": False,
        "attention_bias": False,
        "mlp_bias": False,
        "classifier_bias": False,
    },
    input_names=("input_ids", "attention_mask"),
    read=_read,
    write=_write,
)
