"""Gives each stage as many steps as fit into its part of the time that is really left."""

import dataclasses
from collections.abc import Callable

from tlm_jax.config.schema import Settings
from tlm_jax.fitting import costs
from tlm_jax.fitting.clock import Clock
from tlm_jax.fitting.machine import Machine
from tlm_jax.fitting.plan import Plan
from tlm_jax.io import progress
from tlm_jax.io.progress import log
from tlm_jax.model.network import Weights
from tlm_jax.records.store import TaskRecords
from tlm_jax.runs import run_folder
from tlm_jax.training import checkpoints, stages
from tlm_jax.training.loop import StageLoop
from tlm_jax.training.stages import Stage

_TIMING_SHARE = 0.008  # of the time, for each stage
_FEWEST_STEPS = 20
_PAUSES = 1.03  # feeding, logs and checkpoints, which the timed steps lack


@dataclasses.dataclass(frozen=True)
class Pacer:
    workdir: str
    plan: Plan
    clock: Clock
    machine: Machine
    settings: Settings
    task: TaskRecords

    def _seconds_to_end(self, stage: Stage, task_step: float) -> float:
        """All that follows the last stage's steps, or comes between them."""
        source = stage.sources[0]
        a_token = (
            task_step / source.objective.passes / stage.options.batch_size / source.layout.length
        )
        lengths = {
            name: split.lengths for name, split in self.task.splits.items() if name != "train"
        }
        if not source.layout.windows:
            lengths = {name: its.clip(max=source.layout.length) for name, its in lengths.items()}
        tokens = sum(float(its.sum()) for its in lengths.values())
        tokens += int(lengths["dev"].sum()) / self.settings.finetune.eval_every
        serial = costs.END + costs.of_predictions(
            sum(map(len, lengths.values())), self.task.scheme.outputs
        )
        return costs.FORWARD_SHARE * a_token * tokens + self.machine.slowness * serial

    def _seconds_for(self, stage: Stage, task_step: float) -> float:
        seconds = self.clock.left() - self._seconds_to_end(stage, task_step)
        if stage.name == stages.LAST:
            return seconds
        seconds -= self.machine.slowness * costs.COMPILE_FINETUNE
        return (1 - self.plan.finetune_share) * seconds

    def __call__(self, stage: Stage, loop: StageLoop, first_weights: Callable[[], Weights]) -> None:
        if saved := checkpoints.saved_steps(self.workdir, stage.name):
            began, seconds = self.plan.spans[stage.name]
            self.clock.set(began + seconds * saved[-1] / stage.options.steps)
            return
        if self.plan.repeats:
            return
        progress.name_phase("compiling")
        times = loop.time_steps(first_weights(), max(1.0, _TIMING_SHARE * self.clock.seconds))
        cycle = stage.mix.rho1 + 1
        a_step = (
            _PAUSES * sum(stage.mix.count(head, cycle) * t for head, t in times.items()) / cycle
        )
        steps = max(_FEWEST_STEPS, int(self._seconds_for(stage, times[0]) / a_step))
        log.info(f"The time allows {steps:,} {stage.name} steps of {1000 * a_step:,.0f} ms.")
        self.plan.spans[stage.name] = (self.clock.spent(), steps * a_step)
        self.plan.save(self.workdir)
        run_folder.set_steps(self.workdir, stage.name, steps)
        stage.options = dataclasses.replace(stage.options, steps=steps)
