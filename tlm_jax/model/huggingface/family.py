"""How one family of transformers' models names and describes what our encoder has."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tlm_jax.network.network import head_name
from tlm_jax.network.spec import Spec
from tlm_jax.records.vocabulary import Vocabulary

HEAD = f"heads/{head_name(0)}"
SIZES = {
    "vocabulary_size": "vocab_size",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "max_positions": "max_position_embeddings",
}


@dataclasses.dataclass(frozen=True)
class Family:
    """
    Attributes:
        arch: our architecture that computes it.
        title: its name for people.
        class_prefix: what its classes' names start with.
        encoder_prefix: what its encoder's tensors' names start with, in a model with a head.
        modules: ours, and theirs. Where several of ours share one, they are joined in order.
        sizes: the fields of a `Spec`, and their keys in its config.json.
        gelu_head: the modules that differ in a head with GELU, which no stock class has.
        tied: copies of a tensor, stored only if the weights were not tied when they were saved.
        fixed: config keys that our encoder takes for granted, and transformers' default too.
        input_names: what its tokenizer must give it.
        read: from a config.json, the other fields of a `Spec`. They may correct a size.
        write: for a config.json, the keys beside the sizes and `fixed`. They may correct one.
    """

    arch: str
    title: str
    class_prefix: str
    encoder_prefix: str
    modules: Mapping[str, str]
    tied: Mapping[str, str]
    fixed: Mapping[str, Any]
    input_names: tuple[str, ...]
    read: Callable[[dict[str, Any]], dict[str, Any]]
    write: Callable[[Spec, Vocabulary], dict[str, Any]]
    sizes: Mapping[str, str] = dataclasses.field(default_factory=SIZES.copy)
    gelu_head: Mapping[str, str] = dataclasses.field(default_factory=dict)
