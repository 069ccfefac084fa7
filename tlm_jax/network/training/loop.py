"""The training loop of one stage: stepping, scoring on dev, saving and stopping."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config.schema import CheckpointOptions
from tlm_jax.errors import StoppedError, TlmError
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hosts
from tlm_jax.network.runtime.watchdog import Watchdog
from tlm_jax.network.training import checkpoints, divergence, feeding, recovery
from tlm_jax.network.training.checkpoints import Checkpoints, StageProgress
from tlm_jax.network.training.evaluation import TaskScorer
from tlm_jax.network.training.feeding import Feed
from tlm_jax.network.training.logs import Logs
from tlm_jax.network.training.monitor import Monitor
from tlm_jax.network.training.objective import Objective
from tlm_jax.network.training.optimizer import Schedule
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import State, Stepper
from tlm_jax.records import streams
from tlm_jax.records.store import InMemory, Records
from tlm_jax.store import progress
from tlm_jax.store.progress import log

Judge = Callable[[np.ndarray], float] | None  # scores the outputs for dev, if a stage does

_UNTIMED_STEPS = 4  # one compiles, and the next few may still find their memory cold
_STEPS_IN_FLIGHT = 4


@dataclasses.dataclass(frozen=True)
class Session:
    """What the stages of a process share.

    Attributes:
        check_lock: raises if the workdir was taken over.
        steppers: those of the stages that are being compiled ahead, by name and tasks.
        compiling: that work.
    """

    mesh: Mesh
    checkpoint: CheckpointOptions
    stop: threading.Event
    check_lock: Callable[[], None]
    watchdog: Watchdog = dataclasses.field(default_factory=Watchdog)
    steppers: dict[tuple[str, tuple[int, ...]], Stepper] = dataclasses.field(default_factory=dict)
    compiling: Sequence[futures.Future] = ()


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


class StageLoop:
    """A stage on this process's devices, whose checkpoints and logs are in the RUN `run`."""

    def __init__(self, stage: Stage, records: Records, session: Session, run: str) -> None:
        self._stage = stage
        self._records = records
        self._session = session
        self._run = run
        self._stepper = session.steppers.get((stage.name, stage.tasks)) or Stepper(
            stage.network, stage.options, session.mesh
        )
        self._key = np.array(stage.seed, np.uint32)
        self.pace: Callable[[int], None] = lambda done: None  # it may shorten the stage

    @functools.cached_property
    def scorer(self) -> TaskScorer:
        """For the task of the stage's first head."""
        stage = self._stage
        return TaskScorer(
            self._records.tasks[stage.tasks[0]],
            stage.network,
            self._session.mesh,
            stage.sources[0].layout,
            stage.options.batch_size,
        )

    @functools.cached_property
    def _streams(self) -> dict[int | None, streams.Stream]:
        return feeding.open_streams(self._stage, self._records)

    def weights(self, step: int) -> Weights:
        """Those of a checkpoint, on the mesh."""
        shapes = self._stepper.shapes.weights
        return checkpoints.read_weights(self._run, self._stage.name, step, shapes)

    def _first_steps(self) -> Iterator[tuple[int | None, Objective, tuple[Any, ...]]]:
        """Each source, its objective, and the arguments of its first step but for the state."""
        stage = self._stage
        for head, stream in self._streams.items():
            feed = feeding.feed(stage, head, stream, 0, self._session.mesh, stop=False)
            rest = feed.batch, feed.stop_B, self._key, np.int32(0), Schedule.of(stage.options)
            yield head, feed.objective, rest

    def lowered_steps(self) -> Iterator[jax.stages.Lowered]:
        """For another thread to compile. A later loop of this stage and session then finds that."""
        stepper = self._stepper
        self._session.steppers[self._stage.name, self._stage.tasks] = stepper
        for _, objective, rest in self._first_steps():
            yield stepper.step.lower(objective, stepper.shapes, *rest)

    def _time_feeding(self, head: int | None) -> float:
        """How long a host takes to build a batch. A fast device has to wait for it."""
        stage = self._stage
        feed = functools.partial(feeding.feed, stage, head, self._streams[head])
        began = time.monotonic()
        for number in range(1, 1 + _STEPS_IN_FLIGHT):
            feed(number, self._session.mesh, stop=False)
        return (time.monotonic() - began) / _STEPS_IN_FLIGHT

    def time_steps(self, weights: Weights, seconds: float) -> dict[int | None, float]:
        """How long a step on each source takes, from about `seconds` of steps that are discarded.

        Training then finds them compiled.
        """
        stage = self._stage
        self._session.watchdog.expect(f"timing the {stage.name} stage", slow=True)
        state = self._stepper.start(self._key, weights)
        futures.wait(self._session.compiling)
        times = {}
        for head, objective, rest in self._first_steps():
            step = functools.partial(self._stepper.step, objective)
            for _ in range(_UNTIMED_STEPS):
                state, _ = step(state, *rest)
            jax.block_until_ready(state)
            began = time.monotonic()
            count = 0
            end = began + seconds / len(stage.sources)
            while not count or hosts.gather(time.monotonic() < end)[0]:
                for _ in range(_STEPS_IN_FLIGHT):
                    state, _ = step(state, *rest)
                jax.block_until_ready(state)
                count += _STEPS_IN_FLIGHT
            times[head] = max((time.monotonic() - began) / count, self._time_feeding(head))
        return times

    def trained_aside(self, first_weights: Weights, rows: np.ndarray) -> Weights:
        """Runs a task's own stage on some rows of train, and neither logs nor saves it."""
        stage = self._stage
        session = self._session
        task = self._records.tasks[stage.tasks[0]]
        chosen = InMemory([task.splits["train"][row] for row in rows.tolist()])
        weights = None if task.weights is None else task.weights[rows]
        stream = streams.stream(chosen, stage.sources[0].layout, (*stage.seed, 1), weights)
        feeds = feeding.feeds(stage, {0: stream}, session.mesh, session.stop, 0)
        state = self._stepper.start(self._key, first_weights)
        schedule = Schedule.of(stage.options)
        for step, feed in enumerate(feeds):
            if session.stop.is_set():
                raise StoppedError("Stopped. Run the same command to continue.")
            session.watchdog.expect("cross-validation", slow=not step)
            state, metrics = self._stepper.step(
                feed.objective, state, feed.batch, feed.stop_B, self._key, np.int32(step), schedule
            )
            if not np.isfinite(metrics["loss"]):
                raise TlmError("A fold's training diverged. Lower finetune.learning_rate.")
        return state.weights

    def _pause(
        self, state: State, monitor: Monitor, saves: Checkpoints, judge: Judge, is_due: bool
    ) -> None:
        """Scores if that is due. Saves if that `is_due`, or if the step is the best or the last."""
        monitor.drain()
        name = self._stage.name
        step = monitor.progress.step
        self._session.watchdog.expect(f"scoring and saving at {name} step {step}", slow=True)
        if not _all_finite(state):
            raise monitor.diverged("the weights or the optimiser's averages are")
        if judge and self._stage.is_scored_after(step):
            monitor.write(judge(self.scorer.outputs(state.weights, "dev")))
        else:
            monitor.write()
        is_last = step == self._stage.options.steps
        is_best = step == monitor.progress.best_step
        if is_last or is_best or monitor.stopping or is_due:
            hosts.on_all(self._session.check_lock)
            monitor.flush()
            with saves.times.saving(step):
                saves.save(state, monitor.progress)
        if monitor.stopping and not is_last:
            saves.wait()
            raise StoppedError(
                f"Stopped, and saved at {name} step {step}. Run the same command to continue."
            )

    def _take_steps(
        self,
        feeds: Iterator[Feed],
        state: State,
        monitor: Monitor,
        saves: Checkpoints,
        judge: Judge,
    ) -> None:
        session = self._session
        compiled: set[Objective] = set()
        paused = False
        for step, feed in enumerate(feeds, monitor.progress.step):
            schedule = Schedule.of(self._stage.options_at(step))
            # Another host may still be compiling or saving, until a step that needs it has ended.
            slow = paused or feed.objective not in compiled
            work = f"{self._stage.name} step {step + 1}"
            session.watchdog.expect(work, slow=slow)
            state, metrics = self._stepper.step(
                feed.objective, state, feed.batch, feed.stop_B, self._key, np.int32(step), schedule
            )
            if slow:
                jax.block_until_ready(metrics)
                compiled.add(feed.objective)
                session.watchdog.expect(work)
            monitor.add(metrics, feed)
            saves.check()
            # One host has nobody to agree with, and need not wait for its flag to come back.
            if jax.process_count() == 1 and session.stop.is_set():
                monitor.stopping = True
            done = step + 1
            if done == self._stage.options.steps:
                break
            self.pace(done)
            is_due = saves.times.is_due(done)
            paused = is_due or monitor.stopping or self._stage.is_scored_after(done)
            if paused:
                self._pause(state, monitor, saves, judge, is_due)
        self._pause(state, monitor, saves, judge, True)

    def _open_logs(self, step: int) -> Logs | None:
        return Logs(self._run, self._stage.name, step) if hosts.is_leader() else None

    def train(
        self, first_weights: Callable[[], Weights], judge: Judge, peak_flops: float
    ) -> StageProgress:
        """Runs what is left of the stage. `judge` picks the best step, if dev is scored."""
        stage = self._stage
        session = self._session
        steps = stage.options.steps
        session.watchdog.expect(f"the start of the {stage.name} stage", slow=True)
        opened = hosts.on_all(lambda: self._streams)
        start = recovery.resume_point(self._run, stage.name, steps)
        saves = Checkpoints(self._run, stage.name, session.checkpoint, start or StageProgress())
        with divergence.explained(self._run, stage.name), contextlib.closing(saves):
            if start and start.step == steps:
                return start
            if start:
                log.info("Continuing from %s step %d of %d.", stage.name, start.step, steps)
                state = saves.restore(start.step, self._stepper.shapes)
                if not _all_finite(state):
                    raise recovery.not_finite(self._run, stage.name, start.step)
            else:
                start = StageProgress()
                state = self._stepper.start(self._key, first_weights())
            logs = hosts.on_all(functools.partial(self._open_logs, start.step))
            feeds = feeding.feeds(stage, opened, session.mesh, session.stop, start.step)
            with progress.bar(stage.name, steps, "step", start.step) as bar:
                monitor = Monitor(stage, start, logs, bar, peak_flops)
                try:
                    self._take_steps(feeds, state, monitor, saves, judge)
                finally:
                    session.watchdog.expect(f"the end of the {stage.name} stage", slow=True)
            return monitor.progress
