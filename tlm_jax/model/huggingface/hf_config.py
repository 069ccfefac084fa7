"""transformers' `config.json`, to and from our `Spec` and `Scheme`."""

from typing import Any

from tlm_jax import kinds
from tlm_jax.errors import TlmError
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.regression import Regression
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.huggingface import bert, distilbert, modernbert, roberta
from tlm_jax.model.huggingface.family import Family
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

FAMILIES = {  # by `model_type`
    "bert": bert.FAMILY,
    "modernbert": modernbert.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": roberta.XLM_FAMILY,
    "distilbert": distilbert.FAMILY,
}


def family_of(spec: Spec) -> Family:
    return FAMILIES[spec.architecture.model_type]


def needs_version_5(spec: Spec) -> bool:
    """In transformers 4, the first layer of a ModernBERT is always global."""
    return spec.sliding[:1] == (True,)


def read_spec(config: dict[str, Any], source: str) -> Spec:
    model_type = config.get("model_type", "bert")  # the first BERT configs name none
    if model_type not in FAMILIES:
        known = ", ".join(family.title for family in FAMILIES.values())
        raise TlmError(f"{source} is of another architecture, {model_type}. These load: {known}.")
    family = FAMILIES[model_type]
    for key, value in family.fixed.items():
        if config.get(key, value) != value:
            raise TlmError(f"{source} has {key}={config[key]}, and only {value} is supported.")
    try:
        sizes = {ours: int(config[theirs]) for ours, theirs in family.sizes.items()}
        fields: dict[str, Any] = sizes | family.read(config)
    except (KeyError, TypeError, ValueError) as error:
        raise TlmError(
            f"The config.json of {source} does not describe a {family.title}: {error!r}."
        ) from error
    return Spec(family.arch, **fields)


def read_scheme(config: dict[str, Any], outputs: int) -> Scheme:
    paired = bool(config.get("text_pairs"))
    if outputs == 1:
        return Regression((), paired)
    if config.get("problem_type") == Regression.problem_type:
        raise TlmError("A regression with several outputs is not supported.")
    named = config.get("id2label") or {}
    labels = [str(named.get(str(i), i)) for i in range(outputs)]
    if len(named) != outputs or labels == [f"LABEL_{i}" for i in range(outputs)]:
        labels = [str(i) for i in range(outputs)]
    fitting = (k for k in kinds.KINDS.values() if k.problem_type == config.get("problem_type"))
    return next(fitting, Classification)(tuple(labels), paired)


def write(spec: Spec, tokens: Vocabulary, scheme: Scheme | None) -> dict[str, Any]:
    """The config of a classifier, or with no scheme that of the encoder with its MLM head."""
    family = family_of(spec)
    head = "ForSequenceClassification" if scheme else "ForMaskedLM"
    head = "ForTokenClassification" if scheme and scheme.marks_spans else head
    config = {
        "architectures": [family.class_prefix + head],
        "model_type": spec.architecture.model_type,
        **{theirs: getattr(spec, ours) for ours, theirs in family.sizes.items()},
        **{key: value for key, value in family.fixed.items() if value is not None},
        "pad_token_id": tokens.pad,
        "tie_word_embeddings": True,
        **family.write(spec, tokens),
    }
    if scheme is None:
        return config
    labels = scheme.output_names or ("value",)
    config["id2label"] = dict(enumerate(labels))
    config["label2id"] = {name: i for i, name in enumerate(labels)}
    if scheme.marks_spans:
        return config
    return config | {"problem_type": scheme.problem_type, "text_pairs": scheme.paired}
