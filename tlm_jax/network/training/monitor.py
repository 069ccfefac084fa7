"""Reads the steps' metrics a little late, and turns them into progress and rows of the log."""

import collections
import dataclasses
import math
import statistics
import time
from typing import NamedTuple

import jax
from tqdm import tqdm

from tlm_jax.network.training import optimizer
from tlm_jax.network.training.checkpoints import StageProgress
from tlm_jax.network.training.divergence import DivergedError
from tlm_jax.network.training.feeding import Feed
from tlm_jax.network.training.logs import Logs
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import Metrics

_LAG = 3  # steps between starting one and reading its loss, so the devices never wait for the host
_LOG_ROWS = 200
_MAX_LOG_INTERVAL = 100
_TIE = 1e-9  # scores that differ only in rounding are equal, and the earlier step is kept


class _Started(NamedTuple):
    metrics: Metrics
    tokens: int
    model_flops: float


class Monitor:
    """`logs` is None on all hosts but the first. `stopping` is set once any has had a signal."""

    def __init__(
        self, stage: Stage, start: StageProgress, logs: Logs | None, bar: tqdm, peak_flops: float
    ) -> None:
        self.progress = start
        self.stopping = False
        self._stage = stage
        self._logs = logs
        self._bar = bar
        self._peak_flops = peak_flops
        self._interval = min(_MAX_LOG_INTERVAL, max(1, stage.options.steps // _LOG_ROWS))
        self._began = time.monotonic() - start.seconds
        self._pending: collections.deque[_Started] = collections.deque()
        # Since the last row of the log:
        self._logged = start
        self._window: dict[str, list[float]] = collections.defaultdict(list)
        self._model_flops = 0.0

    def add(self, metrics: Metrics, feed: Feed) -> None:
        rows = self._stage.options.batch_size
        length = feed.batch.rows.tokens.shape[1]
        model_flops = rows * feed.objective.flops_a_row(self._stage.network, length)
        self._pending.append(_Started(metrics, rows * length, model_flops))
        if len(self._pending) > _LAG:
            self._read()

    def drain(self) -> None:
        while self._pending:
            self._read()

    def diverged(self, what: str) -> DivergedError:
        return DivergedError(
            f"Training diverged: {what} non-finite (NaN or infinite) at {self._stage.name} step "
            f"{self.progress.step}.",
            self.progress.step,
        )

    def _read(self) -> None:
        if self._window and self.progress.step % self._interval == 0:
            self.write()
        started = self._pending.popleft()
        values = {name: float(value) for name, value in jax.device_get(started.metrics).items()}
        if values.pop("stop"):
            self.stopping = True
        self._model_flops += started.model_flops
        self.progress = dataclasses.replace(
            self.progress,
            step=self.progress.step + 1,
            tokens=self.progress.tokens + started.tokens,
            seconds=time.monotonic() - self._began,
            loss=values["loss"],
        )
        if not all(map(math.isfinite, values.values())):
            raise self.diverged("the loss or its gradient is")
        for name, value in values.items():
            self._window[name].append(value)
        self._bar.update()

    def write(self, dev: float | None = None) -> None:
        """Logs the means since the row before, and a score on dev if there is one."""
        now = self.progress
        if dev is not None and (now.best_score is None or dev > now.best_score + _TIE):
            now = dataclasses.replace(now, best_step=now.step, best_score=dev)
            self.progress = now
        row = {name: statistics.fmean(values) for name, values in self._window.items()}
        if row:
            seconds = max(1e-9, now.seconds - self._logged.seconds)
            speed = (now.tokens - self._logged.tokens) / seconds
            options = self._stage.options_at(now.step - 1)
            row |= {
                "learning_rate": float(optimizer.learning_rate(options, now.step - 1)),
                "tokens": now.tokens,
                "flops": self._stage.flops(now.tokens),
                "tokens_per_second": round(speed, 1),
                "model_flop_utilisation": round(self._model_flops / seconds / self._peak_flops, 4),
            }
            best = "" if now.best_score is None else f", best dev {now.best_score:.1f}"
            text = f"loss {row['loss']:.3f}{best}, {speed:,.0f} tokens/s"
            self._bar.set_postfix_str(text, refresh=False)
        if dev is not None:
            row["dev"] = dev
        if self._logs:
            self._logs.write(now.step, row)
        self._logged = now
        self._window.clear()
        self._model_flops = 0.0

    def flush(self) -> None:
        if self._logs:
            self._logs.flush()
