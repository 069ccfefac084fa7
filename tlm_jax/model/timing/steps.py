"""A stage's steps, once real ones have been timed: as many as the time and the data allow."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tlm_jax.config.schema import Settings
from tlm_jax.model.timing import costs, sizes
from tlm_jax.model.timing.budget import Budget, Choice
from tlm_jax.network.training.objective import Turns
from tlm_jax.network.training.stages import Stage
from tlm_jax.records import windows
from tlm_jax.records.store import TaskRecords
from tlm_jax.store.progress import log

Times = Mapping[int | None, float]  # the seconds of a step on each of a stage's sources

_PAUSES = 1.03  # logs and checkpoints, which the timed steps lack
_ENOUGH_JOINT_STEPS = 1500  # up to about here, even a task of 1,000 rows gains from more passes
_WORTH_A_NOTICE = 0.1  # of the minutes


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
    steps = max(sizes.ENOUGH_STEPS, math.ceil(options.passes * rows / options.batch_size))
    return steps if options.passes else math.inf


def _most_shared_steps(
    settings: Settings, stage: Stage, turns: Turns, tasks: Sequence[TaskRecords], budget: Budget
) -> float:
    """Returns the steps at which the selected text, or the largest task, has had its passes."""
    selected = budget.choices["training"].get("selected_tokens", math.inf)
    rows: dict[int | None, float] = {None: selected / settings.rows.external_length}
    rows[0] = max(rows_of(settings, task) for task in tasks)
    cycle = (turns.rho1 + 1) * max(1, turns.tasks)
    most = math.inf
    for head, its_rows in rows.items():
        if share := (head in stage.sources) and turns.count(head, cycle) / cycle:
            batches = sizes.MOST_JOINT_PASSES * its_rows / stage.options.batch_size
            most = min(most, max(sizes.ENOUGH_STEPS, batches) / share)
    return max(most, _ENOUGH_JOINT_STEPS)


def _seconds_for(
    settings: Settings, stage: Stage, tasks: Sequence[TaskRecords], a_token: float, budget: Budget
) -> float:
    """Returns the stage's part of the time that compiling, scoring and concluding will leave."""
    machine = budget.machine
    shape = costs.Shape.of(settings, stage.network.spec, machine)
    seconds = budget.left()
    for number, task in enumerate(tasks):
        outputs = task.scheme.outputs
        lengths = {name: split.lengths for name, split in task.splits.items()}
        train_mb = costs.CHARACTERS_A_TOKEN * float(lengths.pop("train").sum()) / 1e6
        if task.scheme.paired or not settings.rows.windows:
            lengths = {n: its.clip(max=settings.rows.task_length) for n, its in lengths.items()}
        scored = sum(float(its.sum()) for its in lengths.values())
        scored += float(lengths["dev"].sum()) / settings.finetune.eval_every
        seconds -= costs.FORWARD_SHARE * a_token * scored + machine.slowness * costs.END
        seconds -= costs.seconds_to_store(sum(map(len, lengths.values())), outputs, machine)
        if task.scheme.marks_spans:
            tokens = sum(float(its.sum()) for its in lengths.values())
            seconds -= costs.seconds_to_decode(lengths["dev"].sum(), tokens, outputs, machine)
        if stage.shared or number:
            seconds -= shape.seconds_to_compile(costs.COMPILE_FINETUNE, machine)
        if number and not machine.on_accelerator:
            seconds -= costs.seconds_for_linear(train_mb, outputs, machine)
    training = budget.choices["training"]
    if stage.shared:
        return seconds * (1 - training["finetune_share"])
    return seconds / len(tasks) / training.get("trainings", 1)


def _a_step(turns: Turns, times: Times) -> float:
    cycle = (turns.rho1 + 1) * max(1, turns.tasks)
    return _PAUSES * sum(turns.count(head, cycle) * t for head, t in times.items()) / cycle


def _timed_rho1(settings: Settings, stage: Stage, steps: float, budget: Budget) -> sizes.Values:
    """Returns ρ1 by its key, for the steps that timing has found, if the minutes choose it."""
    task_rows = budget.choices["training"].get("task_rows")
    if not (task_rows and stage.turns.tasks and stage.turns.rho1):
        return {}
    length = settings.rows.task_length
    of_task = steps / (stage.turns.rho1 + 1)
    as_selected = steps - of_task + of_task * length / settings.rows.external_length
    rho1 = sizes.rho1(task_rows / stage.options.batch_size, as_selected, length, settings)
    return sizes.not_given(settings, {"joint.rho1": rho1})


def of_stage(
    settings: Settings, stage: Stage, tasks: Sequence[TaskRecords], times: Times, budget: Budget
) -> tuple[Choice, sizes.Values]:
    """Returns when a stage begins and what it takes, and the values of its steps and of ρ1."""
    head = 0 if 0 in times else None
    source = stage.sources[head]
    a_token = times[head] / source.objective.passes / stage.options.batch_size
    a_token /= source.layout.length
    seconds = _seconds_for(settings, stage, tasks, a_token, budget)
    turns = stage.turns
    values: sizes.Values = {}
    scorings = 1
    scoring = 0.0
    if stage.shared:
        selected = budget.choices["training"].get("selected_tokens") or math.inf
        a_batch = stage.options.batch_size * settings.rows.external_length
        usable = max(_ENOUGH_JOINT_STEPS, sizes.MOST_JOINT_PASSES * selected / a_batch)
        values = _timed_rho1(settings, stage, min(usable, seconds / _a_step(turns, times)), budget)
        turns = Turns(values.get("joint.rho1", turns.rho1), turns.tasks)
        most = _most_shared_steps(settings, stage, turns, tasks, budget)
    else:
        scorings = round(1 / settings.finetune.eval_every)
        dev_tokens = float(tasks[0].splits["dev"].lengths.sum())
        scoring = scorings * costs.FORWARD_SHARE * a_token * dev_tokens
        scoring += budget.machine.slowness * costs.END / 3
        most = most_finetune_steps(settings, tasks)
    a_step = _a_step(turns, times)
    trainings = len(tasks) * budget.choices["training"].get("trainings", 1)
    spare = trainings * (seconds - most * a_step)
    if not stage.shared and spare > _WORTH_A_NOTICE * budget.seconds:
        log.warning(
            "The data cannot use all of the minutes, as more passes would only memorise it. So the "
            f"job will end about {spare / 60:.1f} minutes early."
        )
    # With a remainder, dev would be scored once more, a few steps before the end.
    steps = max(costs.FEWEST_STEPS, int(min(most, seconds / a_step)) // scorings * scorings)
    values |= sizes.not_given(settings, {f"{stage.name}.steps": steps})
    steps = values[f"{stage.name}.steps"]
    log.info(f"The time allows {steps:,} {stage.name} steps of {1000 * a_step:,.0f} ms.")
    allowed = max(seconds, steps * a_step) + scoring
    return {"began": budget.spent(), "seconds": steps * a_step, "allowed": allowed}, values
