"""What a model is (`Spec`), and how it is computed (`Execution`)."""

import contextlib
import dataclasses
from typing import Any, Literal

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tlm_jax.config.architectures import ARCHITECTURES, PUBLISHED, Architecture
from tlm_jax.config.schema import ModelOptions

ROW_AXES = ("data", "fsdp")  # the mesh axes that a batch's rows are split over


@dataclasses.dataclass(frozen=True)
class Spec:
    """An architecture at some size. The keys that no config sets are for published models.

    Attributes:
        embedding_dropout: takes the place of `dropout` on the embeddings, unless it is 0.
        primed: whether a rotary encoder starts from the weights of `priming`.
        pooling: what the task head reads, where the architecture has a choice.
        token_types: the rows of that table, or 0 if there is none.
        typed_pairs: whether the second text of a pair gets the second of those, if there is one.
        first_position: the row of a text's first token in the table of learned positions.
        sliding: for each layer, whether it sees only `window` tokens to either side.
        vector_size, free_pieces: of a `VectorEmbedding`, or 0 for a plain table.
    """

    arch: str
    vocabulary_size: int
    layers: int
    width: int
    heads: int
    mlp_width: int
    max_positions: int
    norm_epsilon: float
    dropout: float = 0.0
    attention_dropout: float = 0.0
    head_activation: str = "tanh"
    primed: bool = False
    pooling: str = "mean"
    token_types: int = 2
    rope_base: float = 10_000.0
    sliding_rope_base: float = 10_000.0
    sliding: tuple[bool, ...] = ()
    window: int = 64
    vector_size: int = 0
    free_pieces: int = 0
    embedding_dropout: float = 0.0
    typed_pairs: bool = True
    first_position: int = 0

    @classmethod
    def of(cls, options: ModelOptions, vocabulary_size: int, longest_row: int) -> "Spec":
        architecture = ARCHITECTURES[options.arch]
        fields = dataclasses.asdict(options)
        local_layers = fields.pop("local_layers")
        if local_layers:
            fields["sliding"] = tuple(layer < local_layers for layer in range(options.layers))
        return cls(
            **fields,
            vocabulary_size=vocabulary_size,
            max_positions=max(longest_row, architecture.max_positions),
            norm_epsilon=architecture.norm_epsilon,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        return cls(**{**fields, "sliding": tuple(fields["sliding"])})

    @property
    def architecture(self) -> Architecture:
        return (ARCHITECTURES | PUBLISHED)[self.arch]

    @property
    def used_pooling(self) -> str:
        poolings = self.architecture.poolings
        return self.pooling if self.pooling in poolings else poolings[0]

    @property
    def used_head_activation(self) -> str:
        return self.architecture.head_activation or self.head_activation

    @property
    def reads_types(self) -> bool:
        """Whether it matters which text of a pair a token is in."""
        return (
            self.architecture.positions == "learned" and self.token_types > 1 and self.typed_pairs
        )

    @property
    def head_size(self) -> int:
        return self.width // self.heads


@dataclasses.dataclass(frozen=True)
class Execution:
    """Choices that change the speed and the rounding, but not the function or the weights.

    Attributes:
        scan: loop over the layers in XLA, which compiles once; unrolled is faster on a CPU.
        interpret: run the splash kernel in Pallas's interpreter, with no TPU.
    """

    dtype: str = "float32"
    kernel: Literal["plain", "splash", "cudnn"] = "plain"
    remat: bool = False
    scan: bool = False
    interpret: bool = False
    mesh: Mesh | None = None

    @property
    def on_cpu(self) -> bool:
        return self.mesh is None or self.mesh.devices.flat[0].platform == "cpu"

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """Trace within this. By default a TPU multiplies float32 as bfloat16, and a GPU as TF32."""
        if self.dtype == "float32":
            return jax.default_matmul_precision("highest")
        return contextlib.nullcontext()

    def scans(self, spec: Spec) -> bool:
        """A scan's layers must all be alike."""
        return self.scan and not any(spec.sliding)

    def by_rows(self, x_B: jax.Array) -> jax.Array:
        """Keeps an activation split by rows, so that XLA gathers weights and not activations."""
        if self.mesh is None or self.mesh.size == 1:
            return x_B
        return jax.lax.with_sharding_constraint(
            x_B, NamedSharding(self.mesh, PartitionSpec(ROW_AXES))
        )
