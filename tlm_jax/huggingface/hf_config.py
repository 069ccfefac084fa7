"""transformers' `config.json`, to and from our `Spec` and `Scheme`."""

from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.model.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.tasks.labels import Scheme

_SIZES = {
    "vocabulary_size": "vocab_size",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "max_positions": "max_position_embeddings",
}
# What our encoders take for granted, and transformers' default too.
_FIXED: dict[str, dict[str, Any]] = {
    "bert": {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    "modernbert": {
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "rope_scaling": None,
        "decoder_bias": True,
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), False),
    },
}
_PROBLEMS = {
    "classification": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}
_FULL, _SLIDING = "full_attention", "sliding_attention"


def _rope_base(config: dict[str, Any], layer_type: str, old_key: str, default: float) -> float:
    rope = (config.get("rope_parameters") or {}).get(layer_type) or {}
    if rope.get("rope_type", "default") != "default":
        raise TlmError(f"Rotary positions of type {rope['rope_type']} are not supported.")
    return float(rope.get("rope_theta") or config.get(old_key) or default)


def read_spec(config: dict[str, Any], source: str) -> Spec:
    kind = config.get("model_type", "bert")  # the first BERT configs name none
    if kind not in _FIXED:
        raise TlmError(
            f"{source} is of another architecture, {kind}. Only BERT and ModernBERT load."
        )
    for key, value in _FIXED[kind].items():
        if config.get(key, value) != value:
            raise TlmError(f"{source} has {key}={config[key]}, and only {value} is supported.")
    try:
        sizes: dict[str, Any] = {ours: int(config[theirs]) for ours, theirs in _SIZES.items()}
    except (KeyError, TypeError, ValueError) as error:
        raise TlmError(
            f"The config.json of {source} does not describe a BERT: {error!r}."
        ) from error
    if kind == "bert":
        epsilon, types = config.get("layer_norm_eps", 1e-12), config.get("type_vocab_size", 2)
        return Spec("bert", **sizes, norm_epsilon=epsilon, token_types=types)
    every = config.get("global_attn_every_n_layers", 3)
    layer_types = config.get("layer_types") or [
        _SLIDING * (i % every > 0) for i in range(sizes["layers"])
    ]
    return Spec(
        "modern",
        **sizes,
        norm_epsilon=config.get("norm_eps", 1e-5),
        pooling=config.get("classifier_pooling", "cls"),
        rope_base=_rope_base(config, _FULL, "global_rope_theta", 160_000),
        sliding_rope_base=_rope_base(config, _SLIDING, "local_rope_theta", 10_000),
        sliding=tuple(layer_type == _SLIDING for layer_type in layer_types),
        window=config.get("local_attention", 128) // 2,
    )


def read_scheme(config: dict[str, Any], outputs: int) -> Scheme:
    paired = bool(config.get("text_pairs"))
    if outputs == 1:
        return Scheme("regression", (), paired)
    if config.get("problem_type") == "regression":
        raise TlmError("A regression with several outputs is not supported.")
    named = config.get("id2label") or {}
    labels = [str(named.get(str(i), i)) for i in range(outputs)]
    if len(named) != outputs or labels == [f"LABEL_{i}" for i in range(outputs)]:
        labels = [str(i) for i in range(outputs)]
    multilabel = config.get("problem_type") == _PROBLEMS["multilabel"]
    return Scheme("multilabel" if multilabel else "classification", tuple(labels), paired)


def _own_keys(spec: Spec, tokens: Vocabulary) -> dict[str, Any]:
    if spec.is_bert:
        return {
            "layer_norm_eps": spec.norm_epsilon,
            "type_vocab_size": spec.token_types,
            "hidden_dropout_prob": spec.dropout,
            "attention_probs_dropout_prob": spec.attention_dropout,
        }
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
        "global_attn_every_n_layers": (*sliding, False).index(False, 1),
        "global_rope_theta": spec.rope_base,
        "local_rope_theta": spec.sliding_rope_base,
    }


def write(spec: Spec, tokens: Vocabulary, scheme: Scheme | None) -> dict[str, Any]:
    """The config of a classifier, or with no scheme that of the encoder with its MLM head."""
    kind, family = ("bert", "Bert") if spec.is_bert else ("modernbert", "ModernBert")
    config = {
        "architectures": [family + ("ForSequenceClassification" if scheme else "ForMaskedLM")],
        "model_type": kind,
        **{theirs: getattr(spec, ours) for ours, theirs in _SIZES.items()},
        **{key: value for key, value in _FIXED[kind].items() if value is not None},
        **_own_keys(spec, tokens),
        "pad_token_id": tokens.pad,
        "tie_word_embeddings": True,
    }
    if scheme is None:
        return config
    labels = scheme.labels or ("value",)
    return config | {
        "problem_type": _PROBLEMS[scheme.kind],
        "id2label": dict(enumerate(labels)),
        "label2id": {name: i for i, name in enumerate(labels)},
        "text_pairs": scheme.paired,
    }
