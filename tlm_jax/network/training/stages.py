"""The stages of a run. The trainer and the planner both walk the list that `of` gives.

A new stage is a subclass of `Stage` in `STAGES`, and a section of the config under its name.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from tlm_jax.config.schema import RowOptions, Settings, StageOptions
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.network import flops
from tlm_jax.network.network import Network
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training.losses import TaskLoss
from tlm_jax.network.training.masking import Masking
from tlm_jax.network.training.objective import (
    ExternalObjective,
    JointObjective,
    Objective,
    TaskObjective,
    Turns,
)
from tlm_jax.records.packing import Layout
from tlm_jax.records.windows import limit_for

_LABELS_OF_A_USUAL_LOSS = 4.7  # a mean over so many is about as large as the loss of one class
# Times the adversary's distance, which all the words of a text must share. So strong a one would
# keep a new head from learning at all, and is only for a head that has been trained already.
_REACH_FOR_TAGS = 6


@dataclasses.dataclass(frozen=True)
class TokenIds:
    """What batches need of a vocabulary. The defaults are the ids in one that we train."""

    size: int
    pad: int = 0
    sep: int = 3
    mask: int = 4
    special: tuple[int, ...] = (0, 2, 3, 4)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the stages need beside the settings. The trainer reads it, and the planner assumes it.

    Attributes:
        schemes, class_weights: one for each task.
        keeps_heads: whether a task's own stage starts from the head that came before it.
        adds_classes: whether the head of `init_from` is kept, with more classes.
    """

    spec: Spec
    execution: Execution
    tokens: TokenIds
    schemes: tuple[Scheme, ...]
    class_weights: tuple[tuple[float, ...], ...]
    keeps_heads: bool = False
    adds_classes: bool = False

    def layout(self, rows: RowOptions, task: int | None) -> Layout:
        """That of a task's rows, or with None that of the selected text's."""
        pad = self.tokens.pad
        sep = self.tokens.sep
        if task is None:
            return Layout(rows.external_length, rows.packed, pad, sep)
        scheme = self.schemes[task]
        windows = (rows.windows or scheme.marks_spans) and not scheme.paired
        return Layout(
            rows.task_length, rows.packed, pad, sep, scheme, windows, limit_for(rows.task_length)
        )

    def task_loss(self, task: int, head: int) -> TaskLoss:
        return TaskLoss(head, self.schemes[task], self.class_weights[task])


@dataclasses.dataclass(frozen=True)
class Source:
    """Batches of one task's training split, or with a `task` of None of the selected text."""

    task: int | None
    layout: Layout
    objective: Objective


class Stage:
    """Its data, objectives, optimiser and checkpoints.

    Attributes:
        name: of its config section, its checkpoints' folder, and its rows in the logs.
        shared: whether it trains one encoder for all tasks. If not, there is one for each task.
        has_mlm: whether its network, and so its checkpoint, has an MLM head.
        tasks: the numbers of the tasks that it has heads for.
        options: its steps, batch and optimiser.
        seed: keys its every random choice. No two stages have the same second number.
        sources: by what `turns.at` gives: the number of a head, or None for the selected text.
        inherits: the parts of the weights that it takes over from the model before it.
        eval_every: the share of its steps between scores on dev, of which the best is kept.
        cuts: for each time that the clock shortened it, the steps done and those it had until then.
    """

    name: ClassVar[str]
    shared: ClassVar[bool]
    has_mlm: ClassVar[bool]

    tasks: tuple[int, ...]
    options: StageOptions
    seed: tuple[int, int]
    network: Network
    turns: Turns
    sources: dict[int | None, Source]
    inherits: tuple[str, ...]
    eval_every: float | None = None
    cuts: Sequence[Sequence[int]] = ()

    def __init__(self, settings: Settings, setup: Setup, tasks: tuple[int, ...]) -> None:
        self.tasks = tasks
        self.options = settings.stages[self.name]
        schemes = [setup.schemes[task] for task in tasks]
        self.network = Network.of(setup.spec, schemes, self.has_mlm, setup.execution)

    def options_at(self, step: int) -> StageOptions:
        """Those that the step of that number, from 0, is taken with."""
        steps = next((steps for until, steps in self.cuts if step < until), self.options.steps)
        return dataclasses.replace(self.options, steps=steps)

    def is_scored_after(self, done: int) -> bool:
        if not self.eval_every:
            return False
        steps = self.options_at(done - 1).steps
        return done % max(1, round(self.eval_every * steps)) == 0 or done == steps

    def tokens(self, head: int | None) -> int:
        """Those of all its batches from one of `sources`, padding included."""
        batches = self.turns.count(head, self.options.steps)
        return batches * self.options.batch_size * self.sources[head].layout.length

    def model_flops(self) -> float:
        """The matrix products that all its steps really do."""
        return sum(
            self.turns.count(head, self.options.steps)
            * self.options.batch_size
            * source.objective.flops_a_row(self.network, source.layout.length)
            for head, source in self.sources.items()
        )

    def flops(self, tokens: int) -> float:
        """By the paper's formula, with what an objective's further passes cost."""
        passes = max(source.objective.passes for source in self.sources.values())
        return flops.training_flops(self.network.parameters, tokens) * passes


def _rho2(settings: Settings, scheme: Scheme) -> float:
    """With several labels the loss is a mean over ones that are mostly absent, and so is tiny."""
    if settings.task.balance_labels and scheme.takes_lists:
        return settings.joint.rho2 * min(1, _LABELS_OF_A_USUAL_LOSS / scheme.outputs)
    return settings.joint.rho2


class Joint(Stage):
    """The selected text and every task together, from random weights or a pretrained encoder."""

    name = "joint"
    shared = True
    has_mlm = True

    def __init__(self, settings: Settings, setup: Setup, tasks: tuple[int, ...]) -> None:
        super().__init__(settings, setup, tasks)
        options = settings.joint
        tokens = setup.tokens
        rows_of_candidates = options.batch_size if options.softmax == "batch" else 0
        masking = Masking(
            options.mask_rate, tokens.size, tokens.mask, tokens.special, rows_of_candidates
        )
        task_masking = dataclasses.replace(masking, rate=options.task_mask_rate or masking.rate)
        self.seed = (settings.seed, 0)
        self.inherits = ("encoder", "mlm", "heads") if setup.adds_classes else ("encoder", "mlm")
        self.sources = {}
        for task in () if options.external_only else tasks:
            rho2 = _rho2(settings, setup.schemes[task])
            objective = JointObjective(setup.task_loss(task, task), task_masking, rho2)
            self.sources[task] = Source(task, setup.layout(settings.rows, task), objective)
        assert options.rho1 is not None
        self.turns = Turns(options.rho1 if settings.uses_external else 0, len(self.sources))
        if settings.uses_external or options.external_only:
            layout = setup.layout(settings.rows, None)
            self.sources[None] = Source(None, layout, ExternalObjective(masking))


class Finetune(Stage):
    """One task's loss alone."""

    name = "finetune"
    shared = False
    has_mlm = False

    def __init__(self, settings: Settings, setup: Setup, tasks: tuple[int, ...]) -> None:
        options = settings.finetune
        spec = dataclasses.replace(setup.spec, embedding_dropout=options.embedding_dropout)
        if options.dropout is not None:
            spec = dataclasses.replace(spec, dropout=options.dropout)
        super().__init__(settings, dataclasses.replace(setup, spec=spec), tasks)
        (task,) = tasks
        reach = _REACH_FOR_TAGS if setup.schemes[task].marks_spans and setup.keeps_heads else 1
        objective = TaskObjective(setup.task_loss(task, 0), reach * options.adversarial)
        self.seed = (settings.finetune_seed, 1)
        self.inherits = ("encoder", "heads") if setup.keeps_heads else ("encoder",)
        self.sources = {0: Source(task, setup.layout(settings.rows, task), objective)}
        self.turns = Turns(0, 1)
        self.eval_every = options.eval_every


# In order, with the shared ones first. The last one's best checkpoint is a task's classifier.
STAGES: dict[str, type[Stage]] = {stage.name: stage for stage in (Joint, Finetune)}
LAST = list(STAGES)[-1]


def of(settings: Settings, setup: Setup) -> list[Stage]:
    """Each shared stage once, and each other once for every task. Some may have no steps."""
    tasks = tuple(range(len(setup.schemes)))
    stages = []
    for stage in STAGES.values():
        groups = [tasks] if stage.shared else [(task,) for task in tasks]
        stages += [stage(settings, setup, group) for group in groups]
    return stages
