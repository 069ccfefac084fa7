"""What the parts of a job will take, before any of them has been timed.

Costs are seconds on the reference machine of `machine.py`. They need only be roughly right, since
each stage of training is timed, and gets the time that is really left.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tlm_jax.config import scaling
from tlm_jax.config.schema import Settings
from tlm_jax.model import span_mixing
from tlm_jax.model.linear.features import characters_in
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing.budget import Budget
from tlm_jax.model.timing.machine import Machine
from tlm_jax.network.spec import Spec

COMPILE_JOINT = 22.0  # for up to three layers
COMPILE_FINETUNE = 12.0
END = 13.0  # compiling the scorer, saving, blending and the report
FORWARD_SHARE = 0.45  # scoring a token, over training on it
CHARACTERS_A_TOKEN = 4
FEWEST_STEPS = 20
CRF_PASSES = 12
LINEAR_SHARE = 0.6  # of the time, at most
PUBLISHED_BATCH_TOKENS = (384, 2048)  # the bounds for a model of `init_from`

_END_A_HELD_OUT_ROW = 1e-4
_END_A_HELD_OUT_OUTPUT = 1.4e-6  # writing and reading the predictions
_ALIGNER = 15.0
_LINEAR_A_MB = 5.0
_LINEAR_A_MB_AND_OUTPUT = 0.3
_CRF_A_MB = 12.0
_CRF_A_MB_AND_TAG = 0.25
_DECODING_A_TOKEN = 4e-7
_DECODING_A_MOVE = 1e-9  # from one tag to another
_DECODINGS_OF_SAMPLE = 130
_DECODINGS = 25  # one that gives confidences counts as several
_FEWEST_SECONDS = 15  # of fine-tuning, for a network to be worth its overhead
_FEWEST_JOINT_SECONDS = 30
_FOLDS_SHARE = 0.25  # of the time, at most, for the members other than the network
_WIDE = 256
_EASE_IF_WIDE = 2.5


def rule_for(flops: float, machine: Machine) -> scaling.Sizes:
    return scaling.sizes_for(flops, machine.on_accelerator)


class Shape(NamedTuple):
    """What a network's time depends on. `finetune_tokens` are those of a batch."""

    layers: int
    width: int
    mlp_width: int
    batch_size: int
    finetune_tokens: int
    ease: float = 1.0  # how many of its FLOPs take the time of one of a narrow network

    @classmethod
    def of(cls, settings: Settings, start: Spec | None, machine: Machine, flops: float = 0) -> Self:
        """Returns the settings' own, or the rule's for so many `flops` if the minutes choose it."""
        if settings.is_shaped_by_minutes and not start:
            rule = rule_for(flops, machine)
            tokens = rule.finetune_batch * rule.task_length
            return cls(rule.layers, rule.width, rule.mlp_width, rule.joint_batch, tokens)
        model = start or settings.model
        tokens = settings.finetune.batch_size * settings.rows.task_length
        if settings.is_shaped_by_minutes:
            tokens = PUBLISHED_BATCH_TOKENS[0]
        ease = _EASE_IF_WIDE if start and start.width >= _WIDE else 1.0
        rows = settings.joint.batch_size
        return cls(model.layers, model.width, model.mlp_width, rows, tokens, ease)

    def flops_a_token(self, length: int) -> float:
        return scaling.flops_a_token(self.layers, self.width, self.mlp_width, length) / self.ease

    def seconds_to_compile(self, cost: float, machine: Machine) -> float:
        return machine.slowness * cost * max(1, self.layers / 3)


def megabytes(task: TaskData, *names: str) -> float:
    splits = task.splits
    return sum(characters_in(splits[name].texts) for name in names if name in splits) / 1e6


def seconds_to_store(held_out_rows: int, outputs: int, machine: Machine) -> float:
    """Returns what storing the predictions takes, at the end."""
    a_row = _END_A_HELD_OUT_ROW + _END_A_HELD_OUT_OUTPUT * outputs
    return machine.slowness * held_out_rows * a_row


def seconds_for_linear(megabytes: float, outputs: int, machine: Machine) -> float:
    return machine.slowness * megabytes * (_LINEAR_A_MB + _LINEAR_A_MB_AND_OUTPUT * outputs)


def seconds_for_crf(megabytes: float, tags: int, machine: Machine) -> float:
    return machine.slowness * megabytes * (_CRF_A_MB + _CRF_A_MB_AND_TAG * tags)


def seconds_to_decode(dev_tokens: float, tokens: float, tags: int, machine: Machine) -> float:
    """Returns what fitting a tagger's mixes on a sample of dev takes, and then scoring them."""
    a_token = _DECODING_A_TOKEN + _DECODING_A_MOVE * tags**2
    sample = min(dev_tokens, span_mixing.most_words(tags))
    return machine.slowness * a_token * (_DECODINGS_OF_SAMPLE * sample + _DECODINGS * tokens)


def seconds_for_others(settings: Settings, tasks: Sequence[TaskData], budget: Budget) -> float:
    """Returns what the other members take from the network. An accelerator trains beside them."""
    machine = budget.machine
    if machine.on_accelerator:
        return 0.0
    linear = 0.0
    for task in tasks:
        size = megabytes(task, "train"), task.scheme.outputs, machine
        fits = 2 if settings.blend else 1  # the member and the baseline
        linear += (
            seconds_for_crf(*size) if task.scheme.marks_spans else fits * seconds_for_linear(*size)
        )
    aligners = sum(task.scheme.paired for task in tasks) if settings.blend else 0
    once = min(linear, LINEAR_SHARE * budget.left()) + machine.slowness * _ALIGNER * aligners
    return tasks[0].trainings * once


def has_time_for_folds(task: TaskData, budget: Budget) -> bool:
    linear = seconds_for_linear(megabytes(task, "train"), task.scheme.outputs, budget.machine)
    aligner = budget.machine.slowness * _ALIGNER / 3 if task.scheme.paired else 0
    return task.trainings * (2 * linear + aligner) < _FOLDS_SHARE * budget.left()


def _seconds_to_predict(tasks: Sequence[TaskData], machine: Machine) -> float:
    return sum(
        seconds_to_store(sum(map(len, task.held_out.values())), task.scheme.outputs, machine)
        for task in tasks
    )


def fewest_joint_seconds(settings: Settings, shape: Shape, machine: Machine) -> float:
    length = settings.rows.task_length
    # Timing the stage takes about as many steps again.
    flops = 2 * FEWEST_STEPS * shape.batch_size * length * shape.flops_a_token(length)
    steps = max(machine.slowness * _FEWEST_JOINT_SECONDS, flops / machine.flops)
    return shape.seconds_to_compile(COMPILE_JOINT, machine) + steps


def fewest_seconds(
    settings: Settings, start: Spec | None, tasks: Sequence[TaskData], machine: Machine
) -> float:
    """Returns the least time in which a network is fine-tuned, and the job then ended."""
    shape = Shape.of(settings, start, machine)
    a_token = shape.flops_a_token(settings.rows.task_length) / machine.flops
    steps = (1 + tasks[0].trainings) * FEWEST_STEPS * shape.finetune_tokens * a_token
    seconds = _seconds_to_predict(tasks, machine)
    for task in tasks:
        scored_tokens = 1e6 * megabytes(task, "dev", "dev", "test") / CHARACTERS_A_TOKEN
        seconds += shape.seconds_to_compile(COMPILE_FINETUNE, machine)
        seconds += max(machine.slowness * _FEWEST_SECONDS, steps)
        seconds += machine.slowness * END + FORWARD_SHARE * scored_tokens * a_token
    return seconds


def reserve(
    settings: Settings, start: Spec | None, tasks: Sequence[TaskData], budget: Budget
) -> None:
    """Sets aside the time that the job needs after the members other than the network."""
    machine = budget.machine
    budget.reserved = _seconds_to_predict(tasks, machine)
    if "training" not in budget.choices:
        return
    if machine.on_accelerator:
        budget.reserved += machine.slowness * END
        return
    budget.reserved = fewest_seconds(settings, start, tasks, machine)
    if settings.joint.steps:  # its steps get what is left, so that the baseline is not cut
        shape = Shape.of(settings, start, machine)
        budget.reserved += shape.seconds_to_compile(COMPILE_JOINT, machine)
