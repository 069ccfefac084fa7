"""The training loop of a stage: feeding, logging, scoring on dev, saving and stopping."""

import collections
import contextlib
import dataclasses
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import schema
from tlm_jax.errors import StoppedError, TlmError
from tlm_jax.io import progress, runners
from tlm_jax.io.progress import log
from tlm_jax.model import flops
from tlm_jax.model.network import Weights
from tlm_jax.records.packing import Batch
from tlm_jax.records.streams import Stream
from tlm_jax.runs.logs import Logs
from tlm_jax.runtime import hosts
from tlm_jax.runtime import mesh as meshes
from tlm_jax.runtime.watchdog import Watchdog
from tlm_jax.training import optimizer
from tlm_jax.training.checkpoints import Checkpoints, StageProgress
from tlm_jax.training.objective import Mix, Objective
from tlm_jax.training.step import Metrics, State, Stepper

_LAG = 3  # steps between starting one and reading its loss, so the devices never wait for the host
_PREFETCH = 2
_LOG_ROWS, _MAX_LOG_INTERVAL = 200, 100


@dataclasses.dataclass(frozen=True)
class Session:
    """What the stages of a process share. `check_lock` raises if the workdir was taken over."""

    mesh: Mesh
    checkpoint: schema.CheckpointOptions
    stop: threading.Event
    check_lock: Callable[[], None]
    watchdog: Watchdog = dataclasses.field(default_factory=Watchdog)


@dataclasses.dataclass(frozen=True)
class Plan:
    """One stage. `sources` are by task, and under None for the selected text."""

    name: str
    options: schema.StageOptions
    seed: tuple[int, int]
    stepper: Stepper
    mix: Mix
    sources: dict[int | None, tuple[Objective, Stream]]
    first_weights: Callable[[], Weights]
    peak_flops: float
    score: Callable[[Weights], float] | None = None
    score_every: int = 1


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """SIGTERM or Ctrl-C sets the event. A second Ctrl-C interrupts at once."""
    stop = threading.Event()

    def handle(number: int, _: Any) -> None:
        if number == signal.SIGINT and stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(
                    signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL
                )
        yield stop


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


class _Monitor:
    """Reads the steps' metrics a little late, and turns them into progress and rows of the log."""

    def __init__(
        self, plan: Plan, start: StageProgress, logs: Logs | None, bar: progress.tqdm
    ) -> None:
        self.progress, self.stopping = start, False
        self._plan, self._logs, self._bar = plan, logs, bar
        self._pending: collections.deque[tuple[Metrics, int, float]] = collections.deque()
        self._window: dict[str, list[float]] = collections.defaultdict(list)
        self._interval = min(_MAX_LOG_INTERVAL, max(1, plan.options.steps // _LOG_ROWS))
        self._logged, self._clock = start, time.monotonic() - start.seconds
        self._parameters, self._work = plan.stepper.network.parameters, 0.0

    def add(self, metrics: Metrics, objective: Objective, rows: int, length: int) -> None:
        rate = objective.masking.rate if objective.masking else 0.0
        network = self._plan.stepper.network
        a_row = flops.model_flops_a_row(
            network.spec, network.execution, length, rate, mlm_only=objective.task is None
        )
        work = rows * a_row * flops.passes(self._plan.options)
        self._pending.append((metrics, rows * length, work))
        if len(self._pending) > _LAG:
            self._read()

    def drain(self) -> None:
        while self._pending:
            self._read()

    def diverged(self, what: str) -> TlmError:
        name = self._plan.name
        return TlmError(
            f"Training diverged: {what} non-finite (NaN or infinite) at {name} step "
            f"{self.progress.step}. The last good checkpoint is kept. Start again with a lower "
            f"{name}.learning_rate."
        )

    def _read(self) -> None:
        if self._window and self.progress.step % self._interval == 0:
            self.write()
        metrics, tokens, work = self._pending.popleft()
        self._work += work
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        self.stopping |= bool(values.pop("stop"))
        self.progress = dataclasses.replace(
            self.progress,
            step=self.progress.step + 1,
            tokens=self.progress.tokens + tokens,
            seconds=time.monotonic() - self._clock,
            loss=values["loss"],
        )
        if not all(map(math.isfinite, values.values())):
            raise self.diverged("the loss or its gradient is")
        for name, value in values.items():
            self._window[name].append(value)
        self._bar.update()

    def write(self, **more: float) -> None:
        """Logs the means since the row before."""
        now, before = self.progress, self._logged
        row = {name: statistics.fmean(values) for name, values in self._window.items()}
        if row:
            seconds = max(1e-9, now.seconds - before.seconds)
            speed = (now.tokens - before.tokens) / seconds
            row |= {
                "learning_rate": float(optimizer.learning_rate(self._plan.options, now.step - 1)),
                "tokens": now.tokens,
                "flops": flops.training_flops(self._parameters, now.tokens, self._plan.options),
                "tokens_per_second": round(speed, 1),
                "model_flop_utilisation": round(self._work / seconds / self._plan.peak_flops, 4),
            }
            best = "" if now.best_score is None else f", best dev {now.best_score:.1f}"
            text = f"loss {row['loss']:.3f}{best}, {speed:,.0f} tokens/s"
            self._bar.set_postfix_str(text, refresh=False)
        if self._logs:
            self._logs.write(now.step, row | more)
        self._window.clear()
        self._logged, self._work = now, 0.0

    def flush(self) -> None:
        if self._logs:
            self._logs.flush()


def _own_batch(stream: Stream, number: int, size: int, own: np.ndarray) -> Batch:
    """The rows `own` of a stream's batch of that number. Those from `size` on are empty."""
    filled = (number * size + own[own < size]).tolist()
    if len(filled) == len(own):
        return stream.batch(filled)
    empty = stream.layout.blank(len(own) - len(filled))
    if not filled:
        return empty
    return jax.tree.map(lambda *parts: np.concatenate(parts), stream.batch(filled), empty)


def _inputs(plan: Plan, session: Session, first: int) -> Iterator[tuple[Objective, Any, jax.Array]]:
    """Each step's objective, batch and stop flags, put on the devices ahead of time."""
    padded = meshes.padded_size(plan.options, session.mesh)
    own = meshes.own_rows(session.mesh, padded)

    def make(step: int) -> tuple[Objective, Any, jax.Array]:
        source, number = plan.mix.at(step)
        objective, stream = plan.sources[source]
        batch = _own_batch(stream, number, plan.options.batch_size, own)
        stop = np.full(len(own), session.stop.is_set())
        placed, stop_B = meshes.put_rows((batch, stop), session.mesh, padded)
        return objective, placed, stop_B

    return runners.map_threads(make, range(first, plan.options.steps), 1, ahead=_PREFETCH)


def _pause(
    plan: Plan, session: Session, state: State, monitor: _Monitor, saves: Checkpoints
) -> None:
    """Scores and saves, whichever is due."""
    monitor.drain()
    now, scored = monitor.progress, {}
    session.watchdog.expect(f"scoring and saving at {plan.name} step {now.step}", slow=True)
    if not _all_finite(state):
        raise monitor.diverged("the weights are")
    is_last = now.step == plan.options.steps
    if plan.score and (is_last or now.step % plan.score_every == 0):
        scored = {"dev": plan.score(state.weights)}
        if now.best_score is None or scored["dev"] > now.best_score:
            now = monitor.progress = dataclasses.replace(
                now, best_step=now.step, best_score=scored["dev"]
            )
    monitor.write(**scored)
    if (
        is_last
        or monitor.stopping
        or now.best_step == now.step
        or now.step % session.checkpoint.every == 0
    ):
        hosts.on_all(session.check_lock)
        monitor.flush()
        saves.save(state, now)
    if monitor.stopping and not is_last:
        saves.wait()
        raise StoppedError(
            f"Stopped, and saved at {plan.name} step {now.step}. Run the same command to continue."
        )


def _warn_of_empty_rows(plan: Plan, mesh: Mesh) -> None:
    size, padded = plan.options.batch_size, meshes.padded_size(plan.options, mesh)
    if padded > size:
        log.warning(
            "%s.batch_size=%d is no multiple of accumulation × mesh.data × mesh.fsdp (%d × %d), so "
            "each batch gets %d empty rows. They change no update, but take devices' time.",
            plan.name,
            size,
            plan.options.accumulation,
            meshes.row_shards(mesh),
            padded - size,
        )


def _take_steps(
    plan: Plan, session: Session, state: State, monitor: _Monitor, saves: Checkpoints
) -> None:
    first, steps = monitor.progress.step, plan.options.steps
    key = np.array(plan.seed, np.uint32)
    compiled: set[Objective] = set()
    paused = False
    for step, (objective, batch, stop) in enumerate(_inputs(plan, session, first), first):
        # Another host may still be compiling or saving, until a step that needs it has ended.
        slow = paused or objective not in compiled
        work = f"{plan.name} step {step + 1}"
        session.watchdog.expect(work, slow=slow)
        state, metrics = plan.stepper.step(objective, state, batch, stop, key, np.int32(step))
        if slow:
            jax.block_until_ready(metrics)
            compiled.add(objective)
            session.watchdog.expect(work)
        monitor.add(metrics, objective, plan.options.batch_size, batch.rows.tokens.shape[1])
        saves.check()
        # One host has nobody to agree with, and need not wait for its flag to come back.
        monitor.stopping |= jax.process_count() == 1 and session.stop.is_set()
        done = step + 1
        scoring = plan.score is not None and done % plan.score_every == 0
        saving = monitor.stopping or done % session.checkpoint.every == 0
        paused = done < steps and (scoring or saving)
        if paused:
            _pause(plan, session, state, monitor, saves)
    _pause(plan, session, state, monitor, saves)


def train(plan: Plan, session: Session, run: str) -> StageProgress:
    """Runs what is left of a stage."""
    steps = plan.options.steps
    session.watchdog.expect(f"the start of the {plan.name} stage", slow=True)
    with contextlib.closing(Checkpoints(run, plan.name, session.checkpoint.keep)) as saves:
        key = np.array(plan.seed, np.uint32)
        if start := saves.progress():
            if start.step == steps:
                return start
            log.info("Continuing from %s step %d of %d.", plan.name, start.step, steps)
            state = saves.restore(start.step, plan.stepper.shapes)
        else:
            start, state = StageProgress(), plan.stepper.start(key, plan.first_weights())
        logs = hosts.on_all(lambda: Logs(run, plan.name, start.step) if hosts.is_leader() else None)
        _warn_of_empty_rows(plan, session.mesh)
        with progress.bar(plan.name, steps, "step", start.step) as bar:
            monitor = _Monitor(plan, start, logs, bar)
            try:
                _take_steps(plan, session, state, monitor, saves)
            finally:
                session.watchdog.expect(f"the end of the {plan.name} stage", slow=True)
        return monitor.progress
