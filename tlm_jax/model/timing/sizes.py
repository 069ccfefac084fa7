"""The sizes that suit a task, a corpus, a machine and the seconds that are left."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tlm_jax.config import checking, scaling
from tlm_jax.config.schema import Settings
from tlm_jax.model import mixing
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing import costs
from tlm_jax.model.timing.budget import Budget, Choice
from tlm_jax.model.timing.costs import Shape
from tlm_jax.model.timing.machine import Machine
from tlm_jax.network.spec import Spec
from tlm_jax.records.store import TaskRecords
from tlm_jax.store.progress import log

Values = dict[str, Any]  # by config key

MOST_JOINT_PASSES = 40  # over the selected text, and over the task
ENOUGH_STEPS = 150  # on a source, however few its rows are

# Seconds of the data steps, on the reference machine.
_START = 12.0  # importing JAX, and the data steps of a small task with no corpus
_TASK_A_MB = 1.5  # tokenizing it, and with no corpus counting its vectors
_CORPUS_START = 8.0
_INDEX_A_MB = 0.01  # verifying and searching one
_FILES_A_MB = 0.04  # indexing them too
_SAMPLE_A_MB = 0.08  # and drawing them from a larger corpus first
_COUNTING_A_MB = 0.06  # of a corpus that the vectors are counted in whole
_SELECTED_A_MB = 0.2  # choosing the text for the vectors, and learning its vocabulary
_VECTORS_A_PIECE = 2.6e-4
_SEARCH_A_CHARACTER_AND_MB = 1.3e-8

# Shares of the time, at most.
_CORPUS_SHARE = 0.25
_SEARCH_SHARE = 0.03
_SCORING_SHARE = 0.05
_MARGIN = 0.1  # for fine-tuning, which a joint stage that runs late must not starve

_VOCABULARY_SIZES = (32768, 16384, 8192)
_FEWEST_CORPUS_MB = 2
_FEWEST_SELECTED_MB = 4
_FEWEST_QUERIES = 200
_SHARED_HITS = 2  # about so many queries find each selected passage
_FEWEST_TASK_STEPS = 30  # in the joint stage
_JOINT_PASSES = 12  # over the task
_FINETUNE_PASSES = 4
_FEW_PASSES = 4  # with fewer in the joint stage, the task is underfitted
_MINOR_PASSES = 3.0  # of a network beside an aligner
_WANTED_STEPS = 1000  # with fewer, a smaller batch learns more than a higher rate does
_FEWEST_BATCH_TOKENS = 768
_MOST_SCORINGS = 5
_MOST_FINETUNE_SHARDS = 8  # to fill more devices, a batch would be too large to learn well


def not_given(settings: Settings, values: Values) -> Values:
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
    return spare > costs.fewest_joint_seconds(settings, shape, machine)


def _is_led_by_aligner(settings: Settings, tasks: Sequence[TaskData]) -> bool:
    """A new network learns too little of pairs to add to the aligner, however long it trains."""
    has_aligner = settings.blend and settings.uses_vectors and all(t.scheme.paired for t in tasks)
    return has_aligner and settings.is_shaped_by_minutes and "joint.steps" not in settings.given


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
    seconds = budget.left() - costs.seconds_for_others(settings, tasks, budget)
    tokenizing = _TASK_A_MB * sum(costs.megabytes(task, *task.splits) for task in tasks)
    spare = seconds - machine.slowness * (_START + tokenizing)
    spare -= costs.fewest_seconds(settings, start, tasks, machine)
    if spare <= 0:
        is_cut = (
            seconds < (1 - costs.LINEAR_SHARE) * budget.left() + 1
        )  # so the linear model grows too
        needed = budget.seconds - spare * (1.1 / (1 - costs.LINEAR_SHARE) if is_cut else 1.3)
        simple = "CRF" if all(task.scheme.marks_spans for task in tasks) else "linear model"
        log.warning(
            f"The minutes are too few for a network on this machine, so you get the {simple}. "
            f"A network needs about {math.ceil(needed / 60)}."
        )
        return {"has_network": False}, {}

    allowed = min(_CORPUS_SHARE * seconds, 0.6 * spare) / machine.parallel_slowness - _CORPUS_START
    wanted = settings
    if settings.is_shaped_by_minutes and not start:
        of_rule = costs.rule_for(spare * machine.flops, machine).of_data()
        wanted = checking.with_values(settings, not_given(settings, of_rule))
    most_mb, reading, values = _of_corpus(wanted, corpus_bytes, is_indexed, allowed)
    corpus_mb = min(most_mb, corpus_bytes / 1e6)
    if corpus_bytes:
        spare -= machine.parallel_slowness * reading

    shape = Shape.of(settings, start, machine, spare * machine.flops)
    has_joint = _has_joint(settings, tasks, shape, spare, machine)
    if has_joint and (corpus_bytes or settings.selection.path):
        length = settings.rows.external_length
        if settings.is_shaped_by_minutes and not start:
            length = costs.rule_for(spare * machine.flops, machine).external_length
            length = settings.given.get("rows.external_length", length)
            values["rows.external_length"] = length
        tokens = 0.8 * spare * machine.flops / shape.flops_a_token(length)
        characters = sum(1e6 * costs.megabytes(task, "train") for task in tasks)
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
    values = not_given(settings, values)
    joint_steps = values.get("joint.steps", settings.joint.steps)
    choice = {"has_network": True, "corpus_bytes": int(1e6 * most_mb), "joint_steps": joint_steps}
    return choice, values


def rho1(pass_steps: float, steps: float, length: int, settings: Settings) -> int:
    """Returns ρ1 for a joint stage that has the tokens of so many `steps` of selected text."""
    dearer = length / settings.rows.external_length
    a_pass = dearer * pass_steps / max(1, steps)
    task_share = max(min(0.5, _JOINT_PASSES * a_pass), min(0.8, _FEW_PASSES * a_pass))
    return max(1, round(min(dearer * (1 - task_share) / task_share, steps / _FEWEST_TASK_STEPS)))


def _task_length(
    settings: Settings, start: Spec | None, lengths: np.ndarray, machine: Machine
) -> int:
    if not settings.is_shaped_by_minutes or "rows.task_length" in settings.given:
        return settings.rows.task_length
    unit = scaling.MATRIX_UNIT if machine.on_accelerator else 32
    length = int(np.clip(unit * np.ceil(np.percentile(lengths, 98) / unit), 96, 256))
    return min(length, start.max_positions) if start else length


def _usable_flops(flops: float, tokens: int, machine: Machine) -> float:
    """Returns the most of the `flops` whose network so many tokens of text can train."""
    while flops > scaling.QUICK_FLOPS:
        if costs.rule_for(flops, machine).joint_tokens <= MOST_JOINT_PASSES * tokens:
            break
        flops = max(scaling.QUICK_FLOPS, flops / 1.25)
    return flops


def _rounded_up(rows: float, multiple: int) -> int:
    return multiple * max(1, math.ceil(rows / multiple))


def of_training(
    settings: Settings,
    start: Spec | None,
    tasks: Sequence[TaskData],
    records: Sequence[TaskRecords],
    selected_tokens: int,
    budget: Budget,
) -> tuple[Choice, Values]:
    """Shares the time out between the stages, now that the texts' lengths are known.

    The steps among the values are only estimates, until `steps.of_stage` has the real ones.
    """
    machine = budget.machine
    sizes_shape = settings.is_shaped_by_minutes and not start
    lengths = np.concatenate([task.splits["train"].lengths for task in records]).astype(np.int64)
    length = _task_length(settings, start, lengths, machine)
    is_cut = records[0].scheme.paired or not settings.rows.windows
    task_tokens = int((np.minimum(lengths, length) if is_cut else lengths).sum())

    seconds = budget.left() - costs.seconds_for_others(settings, tasks, budget)
    smallest = Shape.of(settings, start, machine)
    spare = seconds - costs.fewest_seconds(settings, start, tasks, machine)
    has_joint = _has_joint(settings, tasks, smallest, spare, machine)
    trainings = tasks[0].trainings
    if trainings > 1:  # that stage must see no label, so it has only the selected text
        has_joint = has_joint and settings.uses_external
    overhead = len(tasks) * (costs.COMPILE_FINETUNE + costs.END) + has_joint * costs.COMPILE_JOINT
    flops = max(1.0, seconds - smallest.seconds_to_compile(overhead, machine)) * machine.flops
    is_minor = _is_led_by_aligner(settings, tasks)
    text_tokens = selected_tokens if has_joint and settings.uses_external else task_tokens
    usable = 0.0 if is_minor else _usable_flops(flops, text_tokens, machine)
    shape = Shape.of(settings, start, machine, usable)
    if sizes_shape:
        of_rule = not_given(settings, costs.rule_for(usable, machine).of_network())
        if "joint.batch_size" in of_rule:
            of_rule["joint.batch_size"] = _rounded_up(shape.batch_size, machine.row_shards)
        settings = checking.with_values(settings, of_rule)
        shape = shape._replace(batch_size=settings.joint.batch_size)
    tokens = flops / shape.flops_a_token(length)

    fewest_tokens = ENOUGH_STEPS * _FEWEST_BATCH_TOKENS
    wanted = (
        trainings * scaling.ADVERSARY * max(_FINETUNE_PASSES * task_tokens, fewest_tokens) / tokens
    )
    share = min(_MARGIN + wanted, 0.5) if has_joint else 1.0
    share = share if settings.finetune.steps else 0.0
    finetune_tokens = share * tokens / trainings
    has_adversary = finetune_tokens / scaling.ADVERSARY >= task_tokens
    has_adversary = has_adversary and not is_minor
    if has_adversary:
        finetune_tokens /= scaling.ADVERSARY
    finetune_steps = max(1, int(finetune_tokens / shape.finetune_tokens / len(tasks)))
    joint_tokens = (1 - share) * tokens
    joint_length = settings.rows.external_length if settings.uses_external else length
    joint_steps = int(joint_tokens / shape.batch_size / joint_length)
    values: Values = {
        "joint.steps": max(1, joint_steps) if has_joint else 0,
        "finetune.steps": finetune_steps if settings.finetune.steps else 0,
    }
    choice: Choice = {"finetune_share": share, "trainings": trainings}
    choice["selected_tokens"] = selected_tokens
    if not (settings.finetune.passes or "finetune.steps" in settings.given):
        values["finetune.passes"] = scaling.MOST_FINETUNE_PASSES
    if trainings > 1:
        values["joint.external_only"] = has_joint
    if is_minor:
        values["finetune.passes"] = _MINOR_PASSES
    if settings.is_shaped_by_minutes:
        dev = np.concatenate([task.splits["dev"].lengths for task in records])
        scorings = int(_SCORING_SHARE * tokens / (costs.FORWARD_SHARE * int(dev.sum())))
        if len(dev) < mixing.ENOUGH_ROWS or trainings > 1:  # nothing can choose a checkpoint
            scorings = 1
        values["rows.task_length"] = length
        values["finetune.eval_every"] = 1 / int(np.clip(scorings, 1, _MOST_SCORINGS))
        passes = settings.finetune.passes or scaling.MOST_FINETUNE_PASSES
        read = min(finetune_tokens, passes * task_tokens)
        bounds = _FEWEST_BATCH_TOKENS, shape.finetune_tokens
        bounds = costs.PUBLISHED_BATCH_TOKENS if start else bounds
        a_batch = np.clip(read / len(tasks) / _WANTED_STEPS, *bounds)
        shards = math.gcd(machine.row_shards, _MOST_FINETUNE_SHARDS)
        values["finetune.batch_size"] = _rounded_up(2 * round(a_batch / length / 2), max(2, shards))
    if sizes_shape:
        choice["task_rows"] = task_tokens / length
        pass_steps = choice["task_rows"] / shape.batch_size
        values |= of_rule | {
            "joint.rho1": rho1(pass_steps, joint_steps, length, settings),
            "finetune.adversarial": settings.finetune.adversarial if has_adversary else 0.0,
        }
    return choice, not_given(settings, values)
