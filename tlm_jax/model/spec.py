"""What a model is (`Spec`), and how it is computed (`Execution`)."""

import contextlib
import dataclasses
from typing import Any, Literal

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tlm_jax.config.schema import Settings

ROW_AXES = ("data", "fsdp")  # the mesh axes that a batch's rows are split over
_BERT_POSITIONS = 512
_MODERN_POSITIONS = 8192


@dataclasses.dataclass(frozen=True)
class Spec:
    """A model's architecture. The keys that no config sets are there for published models.

    Attributes:
        primed: whether `modern` starts from the weights of `priming`.
        pooling: what the task head of `modern` reads; `bert` always reads [CLS].
        sliding: for each layer, whether it sees only `window` tokens to either side.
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

    @classmethod
    def of(cls, settings: Settings, vocabulary_size: int) -> "Spec":
        is_bert = settings.model.arch == "bert"
        longest = max(settings.rows.task_length, settings.rows.external_length)
        return cls(
            **dataclasses.asdict(settings.model),
            vocabulary_size=vocabulary_size,
            max_positions=max(longest, _BERT_POSITIONS if is_bert else _MODERN_POSITIONS),
            norm_epsilon=1e-12 if is_bert else 1e-5,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        return cls(**{**fields, "sliding": tuple(fields["sliding"])})

    @property
    def is_bert(self) -> bool:
        return self.arch == "bert"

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
