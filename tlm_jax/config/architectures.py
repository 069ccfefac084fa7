"""The encoders that `model.arch` can name. A new one is a new entry of `ARCHITECTURES`."""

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
        head_norm: whether the task head is GELU and a norm, or `model.head_activation` alone.
        max_positions, norm_epsilon: of a model that is trained from scratch.
        model_type: its family in transformers, which `huggingface/` has a table for.
    """

    norm_placement: Literal["pre", "post"]
    positions: Literal["learned", "rotary"]
    gated_mlp: bool
    biases: bool
    poolings: tuple[str, ...]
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
        poolings=("cls",),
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
        head_norm=True,
        max_positions=8192,
        norm_epsilon=1e-5,
        model_type="modernbert",
    ),
}
