"""The sizes that suit a task, a corpus, a machine and the seconds that are left.

Costs are seconds on the reference machine of `machine.py`. They need only be roughly right, since
each stage of training is timed, and gets the time that is really left.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tlm_jax.config.schema import Settings
from tlm_jax.model import mixing
from tlm_jax.model.linear.features import characters_in
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing.budget import Budget, Choice
from tlm_jax.model.timing.machine import Machine
from tlm_jax.network.spec import Spec
from tlm_jax.network.training.stages import Stage
from tlm_jax.records import windows
from tlm_jax.records.store import TaskRecords
from tlm_jax.store.progress import log

Values = dict[str, Any]  # by config key

_START = 12.0  # importing JAX, and the data steps of a small task with no corpus
_COMPILE_JOINT = 22.0  # for up to three layers
_COMPILE_FINETUNE = 12.0
_END = 9.0  # compiling the scorer, saving, blending and the report
_END_A_HELD_OUT_ROW = 1e-4
_END_A_HELD_OUT_OUTPUT = 1.4e-6  # writing and reading the predictions
_ALIGNER = 15.0
_LINEAR_A_MB = 5.0
_LINEAR_A_MB_AND_OUTPUT = 0.3
_TASK_A_MB = 1.5  # tokenizing it, and with no corpus counting its vectors
_CORPUS_START = 8.0
_INDEX_A_MB = 0.01  # verifying and searching one
_FILES_A_MB = 0.04  # indexing them too
_SAMPLE_A_MB = 0.08  # and drawing them from a larger corpus first
_COUNTING_A_MB = 0.06  # of a corpus that the vectors are counted in whole
_SELECTED_A_MB = 0.2  # choosing the text for the vectors, and learning its vocabulary
_VECTORS_A_PIECE = 2.6e-4
_SEARCH_A_CHARACTER_AND_MB = 1.3e-8
_FEWEST_SECONDS = 15  # of fine-tuning, for a network to be worth its overhead
_FEWEST_JOINT_SECONDS = 30

_FORWARD_SHARE = 0.45  # scoring a token, over training on it
_ADVERSARY = 10 / 6  # what it multiplies the cost of a step by
_PAUSES = 1.03  # feeding, logs and checkpoints, which the timed steps lack
_CHARACTERS_A_TOKEN = 4

# Shares of the time, at most.
_LINEAR_SHARE = 0.6
_CORPUS_SHARE = 0.25
_FOLDS_SHARE = 0.25  # for the members other than the network
_SEARCH_SHARE = 0.03
_SCORING_SHARE = 0.05
_MARGIN = 0.1  # for fine-tuning, which a joint stage that runs late must not starve

_VOCABULARY_SIZES = (32768, 16384, 8192)
_FEWEST_CORPUS_MB = 2
_FEWEST_SELECTED_MB = 4
_FEWEST_QUERIES = 200
_SHARED_HITS = 2  # about so many queries find each selected passage
_FEWEST_STEPS = 20
_FEWEST_TASK_STEPS = 30  # in the joint stage
_JOINT_PASSES = 12  # over the task
_FINETUNE_PASSES = 4
_FEW_PASSES = 4  # with fewer in the joint stage, the task is underfitted
_MINOR_PASSES = 3.0  # of a network beside an aligner
_ENOUGH_STEPS = 150  # of fine-tuning, however few the task's rows are
_WANTED_STEPS = 1000  # with fewer, a smaller batch learns more than a higher rate does
_FEWEST_BATCH_TOKENS = 768
_MOST_SCORINGS = 5
_VECTOR_SIZE = 384

# For a model of `init_from`.
_BATCH_TOKENS = (384, 2048)
_WIDE = 256
_EASE_IF_WIDE = 2.5


class Shape(NamedTuple):
    """A network for a job of at least so many `flops`. `finetune_tokens` are those of a batch."""

    flops: float
    layers: int
    width: int
    mlp_width: int
    batch_size: int
    finetune_tokens: int
    learning_rate: float
    ease: float = 1.0  # how many of its FLOPs take the time of one of a narrow network

    @classmethod
    def of(cls, settings: Settings, start: Spec | None, flops: float = 0) -> Self:
        """Returns the settings' own, or the one for so many `flops` if the minutes choose it."""
        if settings.shape_by_minutes and not start:
            return cls(*[shape for shape in _SHAPES if shape.flops <= max(0, flops)][-1])
        model = start or settings.model
        joint = settings.joint
        tokens = settings.finetune.batch_size * settings.rows.task_length
        if settings.shape_by_minutes:
            tokens = _BATCH_TOKENS[0]
        sizes = model.layers, model.width, model.mlp_width, joint.batch_size, tokens
        is_wide = start is not None and start.width >= _WIDE
        return cls(0, *sizes, joint.learning_rate, _EASE_IF_WIDE if is_wide else 1.0)

    def flops_a_token(self, length: int) -> float:
        layer = self.width * (4 * self.width + 3 * self.mlp_width + 2 * length)
        return 6.0 * (self.layers * layer + _VECTOR_SIZE * self.width) / self.ease

    def seconds_to_compile(self, cost: float, machine: Machine) -> float:
        return machine.slowness * cost * max(1, self.layers / 3)


# The first is `quick.py`, and the third `cpu.py`. Those after it have not been tuned.
_SHAPES = (
    Shape(0, 2, 128, 256, 32, 1536, 4e-3),
    Shape(2e13, 3, 128, 256, 32, 1536, 4e-3),
    Shape(5e13, 3, 160, 256, 48, 1536, 4e-3),
    Shape(2.5e14, 4, 192, 384, 64, 2048, 3e-3),
    Shape(1.2e15, 4, 256, 512, 128, 3072, 3e-3),
    Shape(6e15, 6, 384, 768, 256, 4096, 2e-3),
)


def _megabytes(task: TaskData, *names: str) -> float:
    splits = task.splits
    return sum(characters_in(splits[name].texts) for name in names if name in splits) / 1e6


def _seconds_to_store(held_out_rows: int, outputs: int, machine: Machine) -> float:
    """Returns what storing the predictions takes, at the end."""
    a_row = _END_A_HELD_OUT_ROW + _END_A_HELD_OUT_OUTPUT * outputs
    return machine.slowness * held_out_rows * a_row


def _seconds_for_linear(megabytes: float, outputs: int, machine: Machine) -> float:
    return machine.slowness * megabytes * (_LINEAR_A_MB + _LINEAR_A_MB_AND_OUTPUT * outputs)


def _seconds_for_others(settings: Settings, tasks: Sequence[TaskData], budget: Budget) -> float:
    """Returns what the members that come before the network will take."""
    machine = budget.machine
    linear = sum(
        _seconds_for_linear(_megabytes(task, "train"), task.scheme.outputs, machine)
        for task in tasks
    )
    aligners = sum(task.scheme.paired for task in tasks) if settings.blend else 0
    linear *= 2 if settings.blend else 1  # the member and the baseline
    once = min(linear, _LINEAR_SHARE * budget.left()) + machine.slowness * _ALIGNER * aligners
    return tasks[0].trainings * once


def has_time_for_folds(task: TaskData, budget: Budget) -> bool:
    linear = _seconds_for_linear(_megabytes(task, "train"), task.scheme.outputs, budget.machine)
    aligner = budget.machine.slowness * _ALIGNER / 3 if task.scheme.paired else 0
    return task.trainings * (2 * linear + aligner) < _FOLDS_SHARE * budget.left()


def seconds_to_predict(tasks: Sequence[TaskData], machine: Machine) -> float:
    return sum(
        _seconds_to_store(sum(map(len, task.held_out.values())), task.scheme.outputs, machine)
        for task in tasks
    )


def _fewest_joint_seconds(settings: Settings, shape: Shape, machine: Machine) -> float:
    length = settings.rows.task_length
    # Timing the stage takes about as many steps again.
    flops = 2 * _FEWEST_STEPS * shape.batch_size * length * shape.flops_a_token(length)
    steps = max(machine.slowness * _FEWEST_JOINT_SECONDS, flops / machine.flops)
    return shape.seconds_to_compile(_COMPILE_JOINT, machine) + steps


def fewest_seconds(
    settings: Settings, start: Spec | None, tasks: Sequence[TaskData], machine: Machine
) -> float:
    """Returns the least time in which a network is fine-tuned, and the job then ended."""
    shape = Shape.of(settings, start)
    a_token = shape.flops_a_token(settings.rows.task_length) / machine.flops
    steps = (1 + tasks[0].trainings) * _FEWEST_STEPS * shape.finetune_tokens * a_token
    seconds = seconds_to_predict(tasks, machine)
    for task in tasks:
        scored_tokens = 1e6 * _megabytes(task, "dev", "dev", "test") / _CHARACTERS_A_TOKEN
        seconds += shape.seconds_to_compile(_COMPILE_FINETUNE, machine)
        seconds += max(machine.slowness * _FEWEST_SECONDS, steps)
        seconds += machine.slowness * _END + _FORWARD_SHARE * scored_tokens * a_token
    return seconds


def _not_given(settings: Settings, values: Values) -> Values:
    """Returns the values that the user has left to us. Steps that are given are a bound."""
    kept = {key: value for key, value in values.items() if key not in settings.given}
    for key in values.keys() & settings.given.keys():
        if key.endswith(".steps"):
            kept[key] = min(values[key], settings.given[key])
    return kept


def _of_corpus(
    settings: Settings, corpus_bytes: int, is_indexed: bool, allowed: float
) -> tuple[float, float, Values]:
    """Returns the most MB to read in the `allowed` seconds, what that takes, and its values."""
    values: Values = {}
    vectors = counting = 0.0
    if settings.uses_vectors:
        fitting = (n for n in _VOCABULARY_SIZES if n * _VECTORS_A_PIECE < allowed / 2)
        pieces = min(settings.vocabulary.size, next(fitting, _VOCABULARY_SIZES[-1]))
        paid_for = max(_FEWEST_SELECTED_MB, round(allowed / 4 / _SELECTED_A_MB))
        selected_mb = min(settings.vectors.selected_mb, paid_for)
        values = {"vocabulary.size": pieces, "vectors.selected_mb": float(selected_mb)}
        pieces, selected_mb = (settings.given.get(key, value) for key, value in values.items())
        vectors = pieces * _VECTORS_A_PIECE + min(selected_mb, corpus_bytes / 1e6) * _SELECTED_A_MB
        counting = 0 if selected_mb else _COUNTING_A_MB
    corpus_mb = corpus_bytes / 1e6
    a_mb = counting + (_INDEX_A_MB if is_indexed else _FILES_A_MB)
    if corpus_mb * a_mb > allowed - vectors:
        a_mb = counting + _SAMPLE_A_MB
    most_mb = max(_FEWEST_CORPUS_MB, (allowed - vectors) / a_mb)
    return most_mb, _CORPUS_START + vectors + a_mb * min(most_mb, corpus_mb), values


def _has_joint(
    settings: Settings, tasks: Sequence[TaskData], shape: Shape, spare: float, machine: Machine
) -> bool:
    """Returns whether the `spare` seconds pay for a joint stage, and the job can use one."""
    if not (settings.joint.steps and settings.finetune.steps):
        return settings.joint.steps > 0
    if _is_led_by_aligner(settings, tasks):
        return False
    return spare > _fewest_joint_seconds(settings, shape, machine)


def _is_led_by_aligner(settings: Settings, tasks: Sequence[TaskData]) -> bool:
    """A new network learns too little of pairs to add to the aligner, however long it trains."""
    has_aligner = settings.blend and settings.uses_vectors and all(t.scheme.paired for t in tasks)
    return has_aligner and settings.shape_by_minutes and "joint.steps" not in settings.given


def of_data(
    settings: Settings,
    start: Spec | None,
    tasks: Sequence[TaskData],
    corpus_bytes: int,
    is_indexed: bool,
    budget: Budget,
) -> tuple[Choice, Values]:
    """Chooses whether there is a network, and how much of the corpus the data steps may read."""
    machine = budget.machine
    seconds = budget.left() - _seconds_for_others(settings, tasks, budget)
    tokenizing = _TASK_A_MB * sum(_megabytes(task, *task.splits) for task in tasks)
    spare = seconds - machine.slowness * (_START + tokenizing)
    spare -= fewest_seconds(settings, start, tasks, machine)
    if spare <= 0:
        is_cut = seconds < (1 - _LINEAR_SHARE) * budget.left() + 1  # so the linear model grows too
        needed = budget.seconds - spare * (1.1 / (1 - _LINEAR_SHARE) if is_cut else 1.3)
        log.warning(
            "The minutes are too few for a network on this machine, so you get the linear model. "
            f"A network needs about {math.ceil(needed / 60)}."
        )
        return {"has_network": False}, {}

    allowed = min(_CORPUS_SHARE * seconds, 0.6 * spare) / machine.parallel_slowness - _CORPUS_START
    most_mb, reading, values = _of_corpus(settings, corpus_bytes, is_indexed, allowed)
    corpus_mb = min(most_mb, corpus_bytes / 1e6)
    if corpus_bytes:
        spare -= machine.parallel_slowness * reading

    shape = Shape.of(settings, start, spare * machine.flops)
    has_joint = _has_joint(settings, tasks, shape, spare, machine)
    if has_joint and (corpus_bytes or settings.selection.path):
        length = settings.rows.external_length
        tokens = 0.8 * spare * machine.flops / shape.flops_a_token(length)
        characters = sum(1e6 * _megabytes(task, "train") for task in tasks)
        a_query = characters / sum(len(task.splits["train"]) for task in tasks)
        a_query *= _SEARCH_A_CHARACTER_AND_MB * max(1, corpus_mb) * machine.parallel_slowness
        # A query takes at least one passage, and more than the joint stage reads are wasted.
        queries = min(_SEARCH_SHARE * seconds / a_query, tokens / 200) / len(tasks)
        values["selection.max_queries"] = max(_FEWEST_QUERIES, int(queries))
        # These size K. The stage's own sizes follow once the records are written.
        values["joint.steps"] = max(1, int(_SHARED_HITS * tokens / length / shape.batch_size))
        values["joint.batch_size"] = shape.batch_size
    elif has_joint or not ("selection.method" in settings.given or settings.joint.external_only):
        values["selection.method"] = "none"
    else:
        values["joint.steps"] = 0
    values = _not_given(settings, values)
    joint_steps = values.get("joint.steps", settings.joint.steps)
    choice = {"has_network": True, "corpus_bytes": int(1e6 * most_mb), "joint_steps": joint_steps}
    return choice, values


def _rho1(pass_steps: float, steps: float, length: int, settings: Settings) -> int:
    """Returns ρ1 for a joint stage that has the tokens of so many `steps` of selected text."""
    dearer = length / settings.rows.external_length
    a_pass = dearer * pass_steps / max(1, steps)
    task_share = max(min(0.5, _JOINT_PASSES * a_pass), min(0.8, _FEW_PASSES * a_pass))
    return max(1, round(min(dearer * (1 - task_share) / task_share, steps / _FEWEST_TASK_STEPS)))


def timed_rho1(settings: Settings, stage: Stage, steps: int, budget: Budget) -> Values:
    """Returns ρ1 by its key, for the steps that timing has found, if the minutes choose it."""
    task_rows = budget.choices["training"].get("task_rows")
    if not (task_rows and stage.turns.tasks and stage.turns.rho1):
        return {}
    length = settings.rows.task_length
    of_task = steps / (stage.turns.rho1 + 1)
    as_selected = steps - of_task + of_task * length / settings.rows.external_length
    rho1 = _rho1(task_rows / stage.options.batch_size, as_selected, length, settings)
    return _not_given(settings, {"joint.rho1": rho1})


def of_training(
    settings: Settings,
    start: Spec | None,
    tasks: Sequence[TaskData],
    records: Sequence[TaskRecords],
    budget: Budget,
) -> tuple[Choice, Values]:
    """Shares the time out between the stages, now that the texts' lengths are known.

    The steps among the values are only estimates, until `of_stage` has the real ones.
    """
    machine = budget.machine
    sizes_shape = settings.shape_by_minutes and not start
    lengths = np.concatenate([task.splits["train"].lengths for task in records]).astype(np.int64)
    length = settings.rows.task_length
    if settings.shape_by_minutes and "rows.task_length" not in settings.given:
        length = int(np.clip(32 * np.ceil(np.percentile(lengths, 98) / 32), 96, 256))
        length = min(length, start.max_positions) if start else length
    is_cut = records[0].scheme.paired or not settings.rows.windows
    task_tokens = int((np.minimum(lengths, length) if is_cut else lengths).sum())

    seconds = budget.left() - _seconds_for_others(settings, tasks, budget)
    smallest = Shape.of(settings, start)
    spare = seconds - fewest_seconds(settings, start, tasks, machine)
    has_joint = _has_joint(settings, tasks, smallest, spare, machine)
    trainings = tasks[0].trainings
    if trainings > 1:  # that stage must see no label, so it has only the selected text
        has_joint = has_joint and settings.uses_external
    overhead = len(tasks) * (_COMPILE_FINETUNE + _END) + has_joint * _COMPILE_JOINT
    flops = max(1.0, seconds - smallest.seconds_to_compile(overhead, machine)) * machine.flops
    is_minor = _is_led_by_aligner(settings, tasks)
    shape = smallest if is_minor else Shape.of(settings, start, flops)
    tokens = flops / shape.flops_a_token(length)

    fewest_tokens = _ENOUGH_STEPS * _FEWEST_BATCH_TOKENS
    wanted = trainings * _ADVERSARY * max(_FINETUNE_PASSES * task_tokens, fewest_tokens) / tokens
    share = min(_MARGIN + wanted, 0.5) if has_joint else 1.0
    share = share if settings.finetune.steps else 0.0
    finetune_tokens = share * tokens / trainings
    has_adversary = finetune_tokens / _ADVERSARY >= task_tokens
    has_adversary = has_adversary and not is_minor
    if has_adversary:
        finetune_tokens /= _ADVERSARY
    finetune_steps = max(1, int(finetune_tokens / shape.finetune_tokens / len(tasks)))
    joint_tokens = (1 - share) * tokens
    joint_length = settings.rows.external_length if settings.uses_external else length
    joint_steps = int(joint_tokens / shape.batch_size / joint_length)
    values: Values = {
        "joint.steps": max(1, joint_steps) if has_joint else 0,
        "finetune.steps": finetune_steps if settings.finetune.steps else 0,
    }
    choice: Choice = {"finetune_share": share, "trainings": trainings}
    if trainings > 1:
        values["joint.external_only"] = has_joint
    if is_minor:
        values["finetune.passes"] = _MINOR_PASSES
    if settings.shape_by_minutes:
        dev = np.concatenate([task.splits["dev"].lengths for task in records])
        scorings = int(_SCORING_SHARE * tokens / (_FORWARD_SHARE * int(dev.sum())))
        if len(dev) < mixing.ENOUGH_ROWS or trainings > 1:  # nothing can choose a checkpoint
            scorings = 1
        values["rows.task_length"] = length
        values["finetune.eval_every"] = 1 / int(np.clip(scorings, 1, _MOST_SCORINGS))
        read = min(finetune_tokens, (settings.finetune.passes or math.inf) * task_tokens)
        bounds = _BATCH_TOKENS if start else (_FEWEST_BATCH_TOKENS, shape.finetune_tokens)
        a_batch = np.clip(read / len(tasks) / _WANTED_STEPS, *bounds)
        values["finetune.batch_size"] = 2 * max(1, round(a_batch / length / 2))
    if sizes_shape:
        choice["task_rows"] = task_tokens / length
        rho1 = _rho1(choice["task_rows"] / shape.batch_size, joint_steps, length, settings)
        values |= {
            "model.layers": shape.layers,
            "model.width": shape.width,
            "model.mlp_width": shape.mlp_width,
            "joint.batch_size": shape.batch_size,
            "joint.learning_rate": shape.learning_rate,
            "joint.rho1": rho1,
            "finetune.learning_rate": 0.75 * shape.learning_rate,
            "finetune.adversarial": settings.finetune.adversarial if has_adversary else 0.0,
        }
    return choice, _not_given(settings, values)


def rows_of(settings: Settings, task: TaskRecords) -> float:
    """Returns how many rows one pass over the training split takes."""
    length = settings.rows.task_length
    lengths = task.splits["train"].lengths
    read = length * (windows.MOST if settings.rows.windows else 1)
    return np.minimum(lengths, read).sum() / length if settings.rows.packed else len(lengths)


def most_finetune_steps(settings: Settings, tasks: Sequence[TaskRecords]) -> float:
    """Returns the steps of `finetune.passes` over the largest task. More would only memorise it."""
    options = settings.finetune
    rows = max(rows_of(settings, task) for task in tasks)
    steps = max(_ENOUGH_STEPS, math.ceil(options.passes * rows / options.batch_size))
    return steps if options.passes else math.inf


def of_stage(
    settings: Settings,
    stage: Stage,
    tasks: Sequence[TaskRecords],
    times: Mapping[int | None, float],
    budget: Budget,
) -> tuple[int, float, float]:
    """Returns a stage's steps, the seconds of one, and the most seconds that the stage may take.

    `times` has that of a step on each source.
    """
    machine = budget.machine
    shape = Shape.of(settings, stage.network.spec)
    head = 0 if 0 in times else None
    source = stage.sources[head]
    length = settings.rows.task_length
    a_token = times[head] / source.objective.passes / stage.options.batch_size
    a_token /= source.layout.length
    seconds = budget.left()
    for number, task in enumerate(tasks):
        lengths = {name: split.lengths for name, split in task.splits.items()}
        train_mb = _CHARACTERS_A_TOKEN * float(lengths.pop("train").sum()) / 1e6
        if task.scheme.paired or not settings.rows.windows:
            lengths = {name: its.clip(max=length) for name, its in lengths.items()}
        scored = sum(float(its.sum()) for its in lengths.values())
        scored += float(lengths["dev"].sum()) / settings.finetune.eval_every
        seconds -= _FORWARD_SHARE * a_token * scored + machine.slowness * _END
        seconds -= _seconds_to_store(sum(map(len, lengths.values())), task.scheme.outputs, machine)
        if stage.shared or number:
            seconds -= shape.seconds_to_compile(_COMPILE_FINETUNE, machine)
        if number:
            seconds -= _seconds_for_linear(train_mb, task.scheme.outputs, machine)
    seconds *= 1 - budget.choices["training"]["finetune_share"] if stage.shared else 1 / len(tasks)

    cycle = (stage.turns.rho1 + 1) * max(1, stage.turns.tasks)
    a_step = _PAUSES * sum(stage.turns.count(head, cycle) * t for head, t in times.items()) / cycle
    key = f"{stage.name}.steps"
    scorings = 1
    most = math.inf
    scoring = 0.0
    if not stage.shared:
        seconds /= budget.choices["training"].get("trainings", 1)
        scorings = round(1 / settings.finetune.eval_every)
        dev_tokens = float(tasks[0].splits["dev"].lengths.sum())
        scoring = scorings * _FORWARD_SHARE * a_token * dev_tokens + machine.slowness * _END / 3
        most = most_finetune_steps(settings, tasks)
        if most < 0.7 * seconds / a_step:
            log.info("More passes would only memorise the task, so the job will end early.")
    # With a remainder, dev would be scored once more, a few steps before the end.
    steps = max(_FEWEST_STEPS, int(min(most, seconds / a_step)) // scorings * scorings)
    return _not_given(settings, {key: steps})[key], a_step, max(seconds, steps * a_step) + scoring


def reserve(
    settings: Settings, start: Spec | None, tasks: Sequence[TaskData], budget: Budget
) -> None:
    """Sets aside the time that the job needs after the members that come before the network."""
    machine = budget.machine
    budget.reserved = seconds_to_predict(tasks, machine)
    if "training" in budget.choices:
        budget.reserved = fewest_seconds(settings, start, tasks, machine)
        if settings.joint.steps:  # its steps get what is left, so that the baseline is not cut
            budget.reserved += Shape.of(settings, start).seconds_to_compile(_COMPILE_JOINT, machine)
