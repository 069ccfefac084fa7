"""Trains a RUN from RECORDS: the shared stages, then each task's own and its one test."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from tlm_jax.io import storage
from tlm_jax.io.progress import log
from tlm_jax.linear import baselines, suspects
from tlm_jax.model.network import Weights
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import hardware, hosts
from tlm_jax.scoring import mixing, results, split
from tlm_jax.scoring.mixing import NETWORK, Mix
from tlm_jax.scoring.split import Splits
from tlm_jax.training import calibration, inheriting
from tlm_jax.training.inheriting import Donor
from tlm_jax.training.loop import Session, StageLoop
from tlm_jax.training.run_starter import RunStarter
from tlm_jax.training.stages import Stage


def _totals(costs: Iterable[Results]) -> Results:
    costs = list(costs)
    keys = ("tokens", "flops", "model_flops", "seconds")
    # A task that the first release finished has no `model_flops`.
    return {key: sum(c[key] for c in costs) for key in keys if all(key in c for c in costs)}


class Guide(Protocol):
    """What `tlm fit` adds to a run of one task on one host."""

    def pace(self, stage: Stage, loop: StageLoop, first_weights: Callable[[], Weights]) -> None:
        """Comes before a stage trains, and may change the steps in its `options`."""

    def conclude(self, scores: Results, outputs: dict[str, np.ndarray], mix: Mix) -> Results:
        """The run's scores, given the classifier's raw outputs and the mix that calibrates them."""


class Trainer:
    def __init__(
        self, stages: Sequence[Stage], starter: RunStarter, session: Session, guide: Guide | None
    ) -> None:
        self._guide = guide
        self._stages = stages
        self._starter = starter
        self._session = session
        self._records = starter.records
        self._calibrates = starter.config["finetune"]["calibrate"]
        self._held_out: list[Splits] = []  # for each task

    @functools.cached_property
    def _peak_flops(self) -> float:
        return hardware.peak_flops(self._session.mesh, self._stages[0].network.execution.dtype)

    def _judge(self, splits: Splits, metric: str, outputs_NC: np.ndarray) -> float:
        members = {NETWORK: outputs_NC}
        mix = calibration.RAW
        if self._calibrates:
            mix = mixing.with_thresholds(mix, members, splits["dev"], metric)
        return mixing.score(mix, members, splits["dev"], metric)

    def _score(self, number: int, path: str, outputs: dict[str, np.ndarray]) -> Results:
        """Stores the classifier's predictions, and returns its scores beside the baseline's."""
        task = self._records.tasks[number]
        splits = self._held_out[number]
        metric = self._starter.metrics[number]
        mix = calibration.RAW
        if self._calibrates:
            mix = calibration.fit(outputs["dev"], splits["dev"], metric)
        members = {name: {NETWORK: its} for name, its in outputs.items()}
        guess = mix.guess(task.scheme, members["dev"])
        if len(guess) > 1 and (guess == guess[0]).all():
            log.warning(
                "The model predicts one class only, for every dev text. Train for longer. With a "
                "config, you can also lower finetune.learning_rate or set task.class_weights."
            )
        scores = {"task": task.name, **calibration.as_results(mix)}
        if self._guide:
            return self._guide.conclude(scores, outputs, mix)
        originals = functools.partial(self._records.originals, task)
        results.write_predictions(path, splits, members, mix, originals)
        self._write_suspects(number, path)
        splits = {"train": split.of_records(self._records, task, "train"), **splits}
        scores |= results.of(splits, members, mix, metric)
        return scores | {"baseline": baselines.linear(splits, metric, task.fingerprint)}

    def _write_suspects(self, number: int, path: str) -> None:
        if found := suspects.of_records(self._records, self._records.tasks[number]):
            storage.write_bytes(f"{path}/{run_folder.SUSPECTS_FILE}", found)

    def _train_in_turn(
        self, stages: Iterable[Stage], path: str, donor: Donor
    ) -> tuple[Results, Results, Donor]:
        """Returns each stage's cost, the classifier's scores if there is one, and the last model.

        A stage hands on its best checkpoint if it is scored on dev, and otherwise its last.
        """
        costs = {}
        scores: Results = {}
        for stage in stages:
            is_classifier = stage.name == self._stages[-1].name
            if not stage.options.steps and not is_classifier:
                continue
            loop = StageLoop(stage, self._records, self._session, path)
            number = stage.tasks[0]
            splits = self._held_out[number]
            judge = functools.partial(self._judge, splits, self._starter.metrics[number])
            first_weights = functools.partial(donor, stage)
            peak_flops = self._peak_flops
            if self._guide:
                self._guide.pace(stage, loop, first_weights)
            done = loop.train(first_weights, judge, peak_flops)
            costs[stage.name] = {
                "steps": done.step,
                "tokens": done.tokens,
                "flops": stage.flops(done.tokens),
                "model_flops": stage.model_flops(),
                "seconds": round(done.seconds, 1),
                "loss": done.loss,
            }
            step = done.step if done.best_step is None else done.best_step
            donor = inheriting.from_stage(stage, functools.partial(loop.weights, step))
            if is_classifier:
                weights = loop.weights(step)
                outputs = {name: loop.scorer.outputs(weights, name) for name in splits}
                scores = hosts.on_leader(functools.partial(self._score, number, path, outputs))
                scores |= {"best_step": step, "parameters": stage.network.parameters}
        return costs, scores, donor

    def _train_task(self, number: int, path: str, donor: Donor, shared: Results) -> Results:
        """`shared` has the costs of the stages that this RUN has trained before."""
        own = (s for s in self._stages if not s.shared and s.tasks == (number,))
        costs, scores, _ = self._train_in_turn(own, path, donor)
        costs = shared | costs
        return self._finish(path, scores, costs, _totals(costs.values()))

    def _one_of_several(self, number: int, path: str, donor: Donor) -> Results:
        finished = hosts.on_leader(lambda: self._starter.start(path, [number]))
        return finished or self._train_task(number, path, donor, {})

    def _finish(self, path: str, scores: Results, costs: Results, totals: Results) -> Results:
        joint_loss = costs["joint"]["loss"] if "joint" in costs else None
        found = scores | {"joint_loss": joint_loss, **totals, "stages": costs}
        return hosts.on_leader(lambda: run_folder.finish(path, found))

    def train(self, path: str) -> Results:
        """Does what is left of the RUN that has been started in `path`, and returns its results."""
        tasks = self._records.tasks
        mesh = self._session.mesh
        for task in tasks:
            self._held_out.append(
                hosts.on_all(functools.partial(split.of_run, path, self._records, task))
            )
            split.check_dev(self._held_out[-1], task.name)
        if start := self._starter.init_from:
            donor = inheriting.from_model(start, [task.scheme for task in tasks], mesh)
        else:
            donor = inheriting.from_records(self._records, mesh)
        shared = (stage for stage in self._stages if stage.shared)
        costs, _, donor = self._train_in_turn(shared, path, donor)
        if len(tasks) == 1:
            return self._train_task(0, path, donor, costs)
        each = {
            task.name: self._one_of_several(number, f"{path}/tasks/{task.name}", donor)
            for number, task in enumerate(tasks)
        }
        totals = _totals([*costs.values(), *each.values()])
        return self._finish(path, {"tasks": each}, costs, totals)
