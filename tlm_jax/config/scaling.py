"""One rule that sizes the recipe from one number, the FLOPs of its matrix products.

Each size is a power of `scale`, the FLOPs over those of `quick`. The powers join two ends: the
recipes that were tuned on CPUs, and BERT-Base at the 3e18 FLOPs of the paper's small scale.
docs/scaling.md has the measurements, and says where they end.
"""

import dataclasses
import math
from typing import Any

from tlm_jax.config.schema import Settings

QUICK_FLOPS = 1e13
FLOPS_RANGE = (1e11, 1e23)
ADVERSARY = 10 / 6  # what it multiplies the cost of a step by
MOST_FINETUNE_PASSES = 10.0  # over the task. More would only memorise it
VECTOR_SIZE = 384
MATRIX_UNIT = 128  # the side of a TPU's, and the block of the splash kernel

_HEAD_SIZE = 64  # which both fused kernels take
_SPLIT_WIDTH = 768  # a narrower network's weights take too little memory to be worth splitting
_PASS_BYTES = 1e10  # leaves room for the weights on a device of 16 GiB
_BYTES_A_TOKEN_AND_UNIT = 60  # that each layer keeps in bfloat16, for each unit of its width
_MASK_RATE = 0.25
_MOST_FINETUNE_SHARE = 0.35


def flops_a_token(layers: int, width: int, mlp_width: int, length: int) -> float:
    """Returns those of a forward and a backward pass, in a row of `length` tokens."""
    layer = width * (4 * width + 3 * mlp_width + 2 * length)
    return 6.0 * (layers * layer + VECTOR_SIZE * width)


def _multiple(value: float, unit: int, low: int = 0, high: float = math.inf) -> int:
    return int(min(high, max(low, unit, unit * round(value / unit))))


def _power_of_two(value: float, low: int, high: float = math.inf) -> int:
    return int(min(high, max(low, 2 ** round(math.log2(value)))))


def _rounded_down(value: float) -> int:
    """Returns a whole number of two significant digits, and at least 1."""
    unit = 10 ** max(0, len(str(int(value))) - 2)
    return max(1, int(value // unit * unit))


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What the rule gives for so many `flops`. Batches are in rows, and lengths in tokens.

    Attributes:
        finetune_tokens: those of the whole second stage, unless it would take too large a share.
    """

    flops: float
    on_accelerator: bool
    layers: int
    width: int
    vocabulary: int
    free_pieces: int
    vectors_mb: float
    task_length: int
    external_length: int
    joint_batch: int
    joint_rate: float
    finetune_batch: int
    finetune_rate: float
    finetune_tokens: float

    @property
    def mlp_width(self) -> int:
        return 2 * self.width

    @property
    def heads(self) -> int:
        """A small network on a CPU has four narrow ones, one for each neighbour that is primed."""
        return max(1 if self.on_accelerator else 4, self.width // _HEAD_SIZE)

    def flops_a_token(self, length: int) -> float:
        return flops_a_token(self.layers, self.width, self.mlp_width, length)

    @property
    def finetune_flops(self) -> float:
        wanted = ADVERSARY * self.finetune_tokens * self.flops_a_token(self.task_length)
        return min(wanted, _MOST_FINETUNE_SHARE * self.flops)

    @property
    def joint_tokens(self) -> float:
        return (self.flops - self.finetune_flops) / self.flops_a_token(self.external_length)

    def of_data(self) -> dict[str, Any]:
        """Returns the config values that the RECORDS depend on. K follows from the joint steps."""
        return {"vocabulary.size": self.vocabulary, "vectors.selected_mb": self.vectors_mb}

    def of_network(self) -> dict[str, Any]:
        """Returns the config values that do not depend on the task or on the clock."""
        targets = _MASK_RATE * self.joint_batch * self.external_length
        muon_steps = 5 if self.on_accelerator else 3  # only on a CPU are two more worth saving
        return {
            "model.layers": self.layers,
            "model.width": self.width,
            "model.heads": self.heads,
            "model.mlp_width": self.mlp_width,
            "vectors.free_pieces": self.free_pieces,
            "rows.external_length": self.external_length,
            "joint.batch_size": self.joint_batch,
            "joint.learning_rate": self.joint_rate,
            "joint.softmax": "batch" if targets < self.vocabulary else "vocabulary",
            "joint.muon_steps": muon_steps,
            "finetune.learning_rate": self.finetune_rate,
            "finetune.muon_steps": muon_steps,
        }

    def values(self) -> dict[str, Any]:
        """Returns all of the config values, with the steps that spend the FLOPs."""
        finetune_step = ADVERSARY * self.finetune_batch * self.task_length
        finetune_step *= self.flops_a_token(self.task_length)
        joint_step = self.joint_batch * self.external_length
        return {
            **self.of_data(),
            **self.of_network(),
            "rows.task_length": self.task_length,
            "joint.steps": _rounded_down(self.joint_tokens / joint_step),
            "finetune.batch_size": self.finetune_batch,
            "finetune.steps": _rounded_down(round(self.finetune_flops / finetune_step)),
            "finetune.passes": MOST_FINETUNE_PASSES if self.on_accelerator else 0.0,
        }


def on_accelerators(settings: Settings, devices: float) -> dict[str, Any]:
    """Returns the config values that keep a step within the memory of so many devices."""
    model = settings.model
    rows = settings.joint.batch_size
    a_row = max(settings.lengths.values()) * model.layers * model.width * _BYTES_A_TOKEN_AND_UNIT
    needed = max(1.0, rows / devices * a_row / _PASS_BYTES)
    return {
        "mesh.fsdp": -1 if model.width >= _SPLIT_WIDTH else 1,
        "joint.accumulation": math.gcd(rows, 2 ** math.ceil(math.log2(needed))),
    }


def sizes_for(flops: float, on_accelerator: bool = False) -> Sizes:
    """Returns the sizes for a budget. An accelerator's fill its matrix units, and divide evenly."""
    flops = min(max(flops, FLOPS_RANGE[0]), FLOPS_RANGE[1])
    scale = flops / QUICK_FLOPS
    width = min(120 * scale**0.145, 128 * scale**0.5)  # a short run needs steps more than width
    task_length = 96 * scale**0.14
    joint_tokens = 2048 * scale**0.27
    finetune_tokens = min(4096, max(768, 768 * scale**0.35))
    if on_accelerator:
        width = _multiple(width, MATRIX_UNIT)
        task_length = _multiple(task_length, MATRIX_UNIT, high=256)
        external_length = MATRIX_UNIT
        joint_batch = _power_of_two(joint_tokens / external_length, 16)
        finetune_batch = _power_of_two(finetune_tokens / task_length, 8)
    else:
        width = _multiple(width, 32 if width < 4 * _HEAD_SIZE else _HEAD_SIZE, low=64)
        task_length = _multiple(task_length, 32, low=96, high=256)
        external_length = _power_of_two(64 * scale**0.11, 64, 128)  # a passage has 100 words
        joint_batch = _multiple(joint_tokens / external_length, 8, low=16)
        finetune_batch = _multiple(finetune_tokens / task_length, 4)
    past_tuning = max(1.0, scale / 10)  # up to there, the same rates were best
    return Sizes(
        flops=flops,
        on_accelerator=on_accelerator,
        layers=max(2, round(2.3 * scale**0.13)),
        width=width,
        vocabulary=_power_of_two(32768 * scale**0.4, 8192, 32768),
        free_pieces=_power_of_two(4096 * scale**0.17, 4096, 32768),
        vectors_mb=float(_multiple(24 * scale**0.25, 4, high=320)),
        task_length=task_length,
        external_length=external_length,
        joint_batch=joint_batch,
        joint_rate=float(f"{4e-3 * past_tuning**-0.135:.2g}"),
        finetune_batch=finetune_batch,
        finetune_rate=float(f"{3e-3 * past_tuning**-0.3:.2g}"),
        finetune_tokens=614_400 * scale**0.2,
    )
