"""The encoders: `model.arch` names one of `ARCHITECTURES`, and `init_from` may bring any."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Architecture:
    """
    Attributes:
        norm_placement: whether a block's norm is on its input, or on the residual sum after it.
        positions: `learned` ones are added to the embeddings, and so are those of token types.
        biases: in the linear layers and the norms.
        poolings: what its task head can read. The first is used unless a model names another.
            `normed_mean` is the mean of the tokens, brought to mean 0 and variance 1.
        head_activation: that of the task head, or None if `model.head_activation` chooses it.
        head_norm: whether a norm follows that activation.
        max_positions, norm_epsilon: of a model that is trained from scratch.
        model_type: its family in transformers, which `huggingface/` has a table for.
    """

    norm_placement: Literal["pre", "post"]
    positions: Literal["learned", "rotary"]
    gated_mlp: bool
    biases: bool
    poolings: tuple[str, ...]
    head_activation: str | None
    head_norm: bool
    max_positions: int
    norm_epsilon: float
    model_type: str


ARCHITECTURES = {
    "bert": Architecture(
        norm_placement="post",
        positions="learned",
        gated_mlp=False,
        biases=True,
        poolings=("cls", "normed_mean"),
        head_activation=None,
        head_norm=False,
        max_positions=512,
        norm_epsilon=1e-12,
        model_type="bert",
    ),
    "modern": Architecture(
        norm_placement="pre",
        positions="rotary",
        gated_mlp=True,
        biases=False,
        poolings=("mean", "cls"),
        head_activation="gelu",
        head_norm=True,
        max_positions=8192,
        norm_epsilon=1e-5,
        model_type="modernbert",
    ),
}
_BERT = ARCHITECTURES["bert"]
# From scratch, these would be BERT under another name.
PUBLISHED = {
    "roberta": dataclasses.replace(_BERT, model_type="roberta"),
    "xlm-roberta": dataclasses.replace(_BERT, model_type="xlm-roberta"),
    "distilbert": dataclasses.replace(_BERT, model_type="distilbert", head_activation="relu"),
}
