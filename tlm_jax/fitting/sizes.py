"""The config that suits a task, a corpus, a machine and the seconds that are left."""

from typing import Any, NamedTuple

import numpy as np

from tlm_jax.blending import aligner
from tlm_jax.fitting import costs
from tlm_jax.fitting.machine import Machine
from tlm_jax.linear.features import characters_in
from tlm_jax.records.store import TaskRecords
from tlm_jax.scoring import mixing
from tlm_jax.scoring.split import Split

Values = dict[str, Any]  # by config key

_CHARACTERS_A_TOKEN = 4
_FEWEST_SECONDS = 15  # of steps on the reference machine, for a network to be worth its overhead
_FEWEST_JOINT_SECONDS = 30
_CORPUS_SHARE = 0.2  # of the time, at most
_SEARCH_SHARE = 0.03
_SCORING_SHARE = 0.05
_ALIGNER_SHARE = 0.3
_VOCABULARY_SIZES = (65536, 32768, 16384, 8192)
_FEWEST_CORPUS_MB = 2
_FEWEST_QUERIES = 200
_VECTOR_SIZE = 384
_EXTERNAL_LENGTH = 64
_JOINT_PASSES = 12  # over the task
_FINETUNE_PASSES = 6
_FEW_PASSES = 4  # with fewer in a stage, the task is underfitted
_ADVERSARY = 10 / 6  # what it multiplies the cost of a step by
_FEWEST_TASK_STEPS = 30
_MOST_SCORINGS = 5


class _Shape(NamedTuple):
    """For a job of at least so many `flops`. `finetune_tokens` are those of a batch."""

    flops: float
    layers: int
    width: int
    mlp_width: int
    batch_size: int
    finetune_tokens: int
    learning_rate: float

    def flops_a_token(self, length: int) -> float:
        layer = self.width * (4 * self.width + 3 * self.mlp_width + 2 * length)
        return 6.0 * (self.layers * layer + _VECTOR_SIZE * self.width)


# The first is `quick.py`, and the third `cpu.py`. Those after it have not been tuned.
_SHAPES = (
    _Shape(0, 2, 128, 256, 32, 1536, 4e-3),
    _Shape(2e13, 3, 128, 256, 32, 1536, 4e-3),
    _Shape(5e13, 3, 160, 256, 48, 1536, 4e-3),
    _Shape(2.5e14, 4, 192, 384, 64, 2048, 3e-3),
    _Shape(1.2e15, 4, 256, 512, 128, 3072, 3e-3),
    _Shape(6e15, 6, 384, 768, 256, 4096, 2e-3),
)


def _shape_for(flops: float) -> _Shape:
    return [shape for shape in _SHAPES if shape.flops <= max(0, flops)][-1]


def _megabytes(splits: dict[str, Split], *names: str) -> float:
    return sum(characters_in(splits[name].texts) for name in names if name in splits) / 1e6


def seconds_to_predict(splits: dict[str, Split], machine: Machine) -> float:
    """What storing the predictions will take at the end."""
    held_out_rows = sum(len(split) for split in splits.values()) - len(splits["train"])
    return machine.slowness * costs.of_predictions(held_out_rows, splits["train"].scheme.outputs)


def seconds_to_train(splits: dict[str, Split], machine: Machine, seconds: float) -> float:
    """What would be left for the steps of the smallest network. At 0 or less there is none."""
    paired = splits["train"].scheme.paired
    fixed = costs.START + costs.COMPILE_FINETUNE + costs.END + paired * costs.ALIGNER_START
    serial = fixed + _FEWEST_SECONDS
    tokenizing = costs.TASK_A_MB * _megabytes(splits, *splits)
    scored_tokens = 1e6 * _megabytes(splits, "dev", "dev", "test") / _CHARACTERS_A_TOKEN
    scoring = costs.FORWARD_SHARE * scored_tokens * _SHAPES[0].flops_a_token(96) / machine.flops
    return (
        seconds
        - machine.slowness * (serial + tokenizing)
        - scoring
        - seconds_to_predict(splits, machine)
    )


def _has_joint_stage(machine: Machine, spare: float) -> bool:
    return spare > machine.slowness * (costs.COMPILE_JOINT + _FEWEST_JOINT_SECONDS)


def of_data(
    splits: dict[str, Split], corpus_bytes: int, machine: Machine, seconds: float
) -> tuple[Values, int]:
    """The keys of the data steps, and the most bytes of the corpus that they may read."""
    spare = seconds_to_train(splits, machine, seconds)
    allowed = min(_CORPUS_SHARE * seconds, 0.6 * spare) / machine.parallel_slowness
    allowed -= costs.CORPUS_START
    fitting = (n for n in _VOCABULARY_SIZES if n * costs.VECTORS_A_PIECE < allowed / 2)
    pieces = next(fitting, _VOCABULARY_SIZES[-1])
    most_mb = max(_FEWEST_CORPUS_MB, (allowed - pieces * costs.VECTORS_A_PIECE) / costs.CORPUS_A_MB)
    values: Values = {"vocabulary.size": pieces, "vectors.size": _VECTOR_SIZE}
    corpus_mb = min(most_mb, corpus_bytes / 1e6)
    if corpus_bytes:
        reading = (
            costs.CORPUS_START + pieces * costs.VECTORS_A_PIECE + costs.CORPUS_A_MB * corpus_mb
        )
        spare -= reading * machine.parallel_slowness
    if not (corpus_bytes and _has_joint_stage(machine, spare)):
        return values | {"selection.method": "none"}, int(1e6 * most_mb)

    query_characters = 1e6 * _megabytes(splits, "train") / len(splits["train"])
    a_query = costs.SEARCH_A_CHARACTER_AND_MB * query_characters * corpus_mb
    queries = _SEARCH_SHARE * seconds / (a_query * machine.parallel_slowness)
    shape = _shape_for(spare * machine.flops)
    tokens = 0.8 * spare * machine.flops / shape.flops_a_token(_EXTERNAL_LENGTH)
    values |= {
        # A query takes at least one passage, and more than the joint stage reads are wasted.
        "selection.max_queries": max(_FEWEST_QUERIES, int(min(queries, tokens / 200))),
        # For K. The stage's own sizes follow once the records are written.
        "joint.steps": max(1, int(tokens / _EXTERNAL_LENGTH / shape.batch_size)),
        "joint.batch_size": shape.batch_size,
    }
    return values, int(1e6 * most_mb)


def of_aligner(task: TaskRecords, machine: Machine, seconds: float) -> tuple[int, float]:
    """Its steps, and the seconds that it will take."""
    lengths = task.splits["train"].lengths
    length = aligner.length_for(lengths)
    wanted = max(200, aligner.PASSES * len(lengths) // aligner.BATCH_SIZE)
    a_step = aligner.BATCH_SIZE * length * _VECTOR_SIZE * (1500 + 10 * length) / machine.flops
    steps = max(40, min(wanted, int(_ALIGNER_SHARE * seconds / a_step)))
    return steps, steps * a_step + machine.slowness * costs.ALIGNER_START


class Training(NamedTuple):
    """`finetune_share` is of the time for steps. The steps in `values` are only estimates."""

    values: Values
    finetune_share: float


def of_training(
    task: TaskRecords, has_selection: bool, machine: Machine, seconds: float
) -> Training:
    """Now that the texts' lengths are known, and what the data steps have really left."""
    lengths = task.splits["train"].lengths.astype(np.int64)
    length = int(np.clip(32 * np.ceil(np.percentile(lengths, 98) / 32), 96, 256))
    task_tokens = int((np.minimum(lengths, length) if task.scheme.paired else lengths).sum())

    seconds -= machine.slowness * (costs.COMPILE_FINETUNE + costs.END)
    has_joint = _has_joint_stage(machine, seconds - machine.slowness * _FEWEST_SECONDS)
    if has_joint:
        seconds -= machine.slowness * costs.COMPILE_JOINT
    flops = max(1.0, seconds) * machine.flops
    shape = _shape_for(flops)
    tokens = flops / shape.flops_a_token(length)

    wanted = _FINETUNE_PASSES * _ADVERSARY * task_tokens / tokens
    finetune_share = float(np.clip(wanted, 0.12, 0.45)) if has_joint else 1.0
    finetune_tokens = finetune_share * tokens
    has_adversary = finetune_tokens / _ADVERSARY >= _FEW_PASSES * task_tokens
    if has_adversary:
        finetune_tokens /= _ADVERSARY
    finetune_rows = 4 * max(1, round(shape.finetune_tokens / length / 4))
    joint_tokens = (1 - finetune_share) * tokens
    joint_steps = int(
        joint_tokens / shape.batch_size / (_EXTERNAL_LENGTH if has_selection else length)
    )
    a_pass = task_tokens / max(1, joint_tokens)
    task_share = max(min(0.5, _JOINT_PASSES * a_pass), min(0.8, _FEW_PASSES * a_pass))
    rho1 = (1 - task_share) / task_share * length / _EXTERNAL_LENGTH

    dev = task.splits["dev"].lengths
    scorings = int(_SCORING_SHARE * tokens / (costs.FORWARD_SHARE * int(dev.sum())))
    if len(dev) < mixing.ENOUGH_ROWS:  # too few to choose a checkpoint by
        scorings = 1
    values = {
        "model.layers": shape.layers,
        "model.width": shape.width,
        "model.mlp_width": shape.mlp_width,
        "rows.task_length": length,
        "rows.external_length": _EXTERNAL_LENGTH,
        "joint.steps": max(1, joint_steps) if has_joint else 0,
        "joint.batch_size": shape.batch_size,
        "joint.learning_rate": shape.learning_rate,
        "joint.rho1": max(1, round(min(rho1, joint_steps / _FEWEST_TASK_STEPS))),
        "finetune.steps": max(1, int(finetune_tokens / finetune_rows / length)),
        "finetune.batch_size": finetune_rows,
        "finetune.learning_rate": 0.75 * shape.learning_rate,
        "finetune.eval_every": 1 / int(np.clip(scorings, 1, _MOST_SCORINGS)),
    }
    if not has_adversary:
        values["finetune.adversarial"] = 0.0
    return Training(values, finetune_share)
