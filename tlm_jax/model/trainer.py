"""Trains a job's network: the stages that its tasks share, once, and then each task's own."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures

import jax
import numpy as np

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Array
from tlm_jax.model import mixing
from tlm_jax.model.member import NETWORK, Chunk
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.timing import pace
from tlm_jax.model.timing import steps as timed_steps
from tlm_jax.model.timing.budget import Budget
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hardware, hosts, signals, watchdog
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training import checkpoints, inheriting, stages
from tlm_jax.network.training.inheriting import Donor
from tlm_jax.network.training.loop import Session, StageLoop
from tlm_jax.network.training.stages import Setup, Stage
from tlm_jax.records.store import Records
from tlm_jax.store import progress
from tlm_jax.store.runners import Resources

_TIMING_SHARE = 0.008  # of the minutes, for each stage


def _as_results(costs: Results, others: Iterable[Results] = ()) -> Results:
    """Returns each stage's cost, and the totals, which also count those of the `others`."""
    parts = [*costs.values(), *others]
    keys = ("tokens", "flops", "model_flops", "seconds")
    # A task that was finished in format 1 has no `model_flops`.
    totals = {key: sum(c[key] for c in parts) for key in keys if all(key in c for c in parts)}
    joint_loss = costs["joint"]["loss"] if "joint" in costs else None
    return {"joint_loss": joint_loss, **totals, "stages": costs}


def _out_of_fold(task: TaskData, loop: StageLoop, first_weights: Weights) -> np.ndarray:
    """Repeats the last stage for each fold. The stages before it have seen no label."""
    progress.name_phase("cross-validating")

    def outputs(learnt: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        return loop.scorer.outputs(loop.trained_aside(first_weights, learnt), "dev")[unseen]

    return task.out_of_fold(outputs)


@dataclasses.dataclass
class Trainer:
    """
    Attributes:
        start: the model of `init_from`, if any.
        run: the job's own, which has the shared stages.
        check_lock: raises if the workdir was taken over.
    """

    settings: Settings
    setup: Setup
    records: Records
    start: Model | None
    run: Run
    budget: Budget | None
    check_lock: Callable[[], None]
    _is_stopping: bool = False

    def __post_init__(self) -> None:
        assert self.setup.execution.mesh
        self._mesh = self.setup.execution.mesh
        self._shared_by_stages = Session(
            self._mesh, self.settings.checkpoint, threading.Event(), self.check_lock
        )

    @functools.cached_property
    def _peak_flops(self) -> float:
        return hardware.peak_flops(self._mesh, self.setup.execution.dtype)

    @property
    def on_accelerator(self) -> bool:
        return meshes.is_accelerator(self._mesh)

    def watching(self) -> contextlib.AbstractContextManager[watchdog.Watchdog]:
        return watchdog.watching(self.settings.device.stall_minutes, self._mesh)

    @contextlib.contextmanager
    def _session(self) -> Iterator[Session]:
        try:
            with signals.stop_on_signals() as stop, self.watching() as guard:
                if self._is_stopping:  # the signal came as the stage before this one ended
                    stop.set()
                yield dataclasses.replace(self._shared_by_stages, stop=stop, watchdog=guard)
                self._is_stopping = stop.is_set()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise TlmError(
                "A step does not fit in a device's memory. Raise joint.accumulation, "
                "finetune.accumulation or mesh.fsdp, or set device.remat: the run continues with "
                f"any of those. {str(error).splitlines()[0][:300]}"
            ) from error

    @contextlib.contextmanager
    def compiling_ahead(self) -> Iterator[None]:
        """Compiles the steps on the spare cores, while this one fits the other members."""
        cores = Resources().cores
        saved = (checkpoints.saved_steps(self.run.path, name) for name in stages.STAGES)
        pool = futures.ThreadPoolExecutor(cores)
        try:
            # Several hosts may compile together, and must then do so in the same order.
            has_spare = cores > 1 and hosts.count() == 1
            if self.budget and has_spare and not (self.budget.repeats or any(saved)):
                session = self._shared_by_stages
                work = [
                    pool.submit(lowered.compile)
                    for stage in stages.of(self.settings, self.setup)
                    if stage.options.steps and stage.tasks[0] == 0
                    for lowered in StageLoop(stage, self.records, session, "").lowered_steps()
                ]
                self._shared_by_stages = dataclasses.replace(session, compiling=work)
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def _as_outputs(self, task: TaskData, split: str, logits: np.ndarray) -> Array:
        """Returns the head's outputs for a split as a member gives them."""
        chunk = Chunk(task.splits[split].texts, self.records.vocabulary, None, task.scheme)
        return chunk.tokenized.tag_scores(logits) if chunk.marks_spans else logits

    def _judge(self, task: TaskData, logits: np.ndarray) -> float:
        members = {NETWORK: self._as_outputs(task, "dev", logits)}
        dev = task.splits["dev"]
        mix = mixing.RAW
        if self.settings.finetune.calibrate:
            mix = mixing.for_checkpoint(members, dev, task.metric)
        # Hosts must agree on the best step, and their libraries may round differently.
        return hosts.gather(mixing.score(mix, members, dev, task.metric))[0]

    def _fit_to_minutes(
        self, budget: Budget, stage: Stage, loop: StageLoop, run: Run, donor: Donor
    ) -> None:
        """Times the stage's real steps, and gives it as many as its part of the time pays for."""
        if saved := hosts.on_leader(lambda: checkpoints.saved_steps(run.path, stage.name)):
            span = budget.choices[stage.name]
            budget.set_spent(span["began"] + span["seconds"] * saved[-1] / stage.options.steps)
        elif stage.options.steps and stage.tasks[0] == 0 and not budget.repeats:
            progress.name_phase("compiling")
            times = loop.time_steps(donor(stage), max(1.0, _TIMING_SHARE * budget.seconds))
            arguments = self.settings, stage, self.records.tasks, times, budget
            span, values = hosts.on_leader(lambda: timed_steps.of_stage(*arguments))
            if "joint.rho1" in values:
                stage.turns = dataclasses.replace(stage.turns, rho1=values["joint.rho1"])
            self.settings = budget.record(stage.name, span, self.settings, values)
            stage.options = self.settings.stages[stage.name]
        stage.cuts = budget.choices.get(stage.name, {}).get("cuts", ())
        if stage.tasks[0] == 0 and not budget.repeats:
            loop.pace = functools.partial(self._keep_pace, budget, stage, run)

    def _keep_pace(self, budget: Budget, stage: Stage, run: Run, done: int) -> None:
        span = budget.choices[stage.name]
        if not pace.is_time_to_look(span, done, stage.options.steps):
            return
        if steps := hosts.gather(pace.shortened(span, done, stage.options.steps, budget.spent()))[
            0
        ]:
            stage.cuts = [*stage.cuts, [done, stage.options.steps]]
            span = span | {"seconds": span["allowed"], "cuts": stage.cuts}
            values = {f"{stage.name}.steps": steps}
            self.settings = budget.record(stage.name, span, self.settings, values)
            hosts.on_leader(lambda: run.store(self.settings))
            stage.options = self.settings.stages[stage.name]

    def _train_stage(
        self, stage: Stage, loop: StageLoop, run: Run, donor: Donor, task: TaskData | None = None
    ) -> tuple[Results, int]:
        """Returns the stage's cost, and the step that it hands on: its best, or else its last."""
        if self.budget and stage.options.steps:
            self._fit_to_minutes(self.budget, stage, loop, run, donor)
            hosts.on_leader(lambda: run.store(self.settings))
        judge = functools.partial(self._judge, task) if task and not task.folds else None
        done = loop.train(functools.partial(donor, stage), judge, self._peak_flops)
        cost = {
            "steps": done.step,
            "tokens": done.tokens,
            "flops": stage.flops(done.tokens),
            "model_flops": stage.model_flops(),
            "seconds": round(done.seconds, 1),
            "loss": done.loss,
        }
        return cost, done.step if done.best_step is None else done.best_step

    @functools.cached_property
    def _shared(self) -> tuple[Results, Donor]:
        """Trains the shared stages, and gives their costs and the weights that they end with."""
        if start := self.start:
            read = functools.partial(start.network.weights, start.mix)
            donor = inheriting.from_model(read, start.schemes, self.setup.schemes, self._mesh)
        else:
            donor = inheriting.from_records(self.records, self._mesh)
        costs = {}
        for stage in stages.of(self.settings, self.setup):
            if stage.shared and stage.options.steps:
                with self._session() as session:
                    loop = StageLoop(stage, self.records, session, self.run.path)
                    costs[stage.name], step = self._train_stage(stage, loop, self.run, donor)
                donor = inheriting.from_stage(stage, functools.partial(loop.weights, step))
        return costs, donor

    def train(self, task: TaskData, run: Run) -> tuple[dict[str, np.ndarray], Results]:
        """Does what is left of a task's training, in its own run.

        Returns the best checkpoint's outputs for dev and test, and the facts for `results.json`.
        """
        shared, donor = self._shared
        costs = dict(shared) if run == self.run else {}
        number = [each.name for each in self.records.tasks].index(task.name)
        with self._session() as session:
            for stage in stages.of(self.settings, self.setup):
                is_own = not stage.shared and stage.tasks == (number,)
                if is_own and (stage.options.steps or stage.name == stages.LAST):
                    loop = StageLoop(stage, self.records, session, run.path)
                    costs[stage.name], step = self._train_stage(stage, loop, run, donor, task)
                    first_weights = functools.partial(donor, stage)
                    donor = inheriting.from_stage(stage, functools.partial(loop.weights, step))
                    parameters = stage.network.parameters
            weights = loop.weights(step)
            outputs = {"dev": _out_of_fold(task, loop, first_weights())} if task.folds else {}
            for name in task.held_out:
                if name not in outputs:
                    outputs[name] = self._as_outputs(task, name, loop.scorer.outputs(weights, name))
        return outputs, {"best_step": step, "parameters": parameters, **_as_results(costs)}

    def costs_of_all(self, tasks: Iterable[Results]) -> Results:
        """Returns what a run of several tasks has cost, from the results of each."""
        return _as_results(self._shared[0], tasks)
