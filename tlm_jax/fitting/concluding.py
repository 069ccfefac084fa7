"""The end of a job: chooses on dev, scores the choice on test, and stores it."""

import functools
from collections.abc import Mapping

import numpy as np

from tlm_jax.blending.aligner import Aligner
from tlm_jax.blending.stored import Blend
from tlm_jax.io import progress, storage
from tlm_jax.linear.model import LinearModel
from tlm_jax.records import originals
from tlm_jax.runs import run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.scoring import mixing, results, split
from tlm_jax.scoring.mixing import Mix
from tlm_jax.tasks.reading import Task
from tlm_jax.training import calibration
from tlm_jax.training.trained import Origin


class Contest:
    """The members' outputs for dev and test, gathered as each member is fitted."""

    def __init__(self, task: Task, metric: str, as_published: bool) -> None:
        self.splits = split.of_task(task, as_published)
        split.check_dev(self.splits, task.name)
        self.suspects: bytes | None = None  # kept here until there is a RUN to store it in
        self._task = task
        self._metric = metric
        self._outputs: dict[str, dict[str, np.ndarray]] = {
            s: {} for s in task.splits if s != "train"
        }
        self._members: dict[str, LinearModel | Aligner] = {}
        self._network = calibration.RAW

    def enter(self, name: str, member: LinearModel | Aligner) -> None:
        self._members[name] = member
        for split_name, outputs in self._outputs.items():
            outputs[name] = member.outputs(self.splits[split_name].texts)

    def enter_network(self, outputs: Mapping[str, np.ndarray], calibrated: Mix) -> Results:
        """Returns the scores of the network alone."""
        self._network = calibrated
        for split_name, its_outputs in outputs.items():
            self._outputs[split_name][mixing.NETWORK] = its_outputs
        thresholds = {"thresholds": calibrated.thresholds} if calibrated.thresholds else {}
        return self._scores(calibrated) | thresholds

    def _scores(self, mix: Mix) -> Results:
        def guess(name: str) -> np.ndarray:
            return mix.guess(self._task.scheme, self._outputs[name])

        return results.plain_scores(self.splits, guess, self._metric)

    def _store(self, run: str, mix: Mix) -> None:
        task = self._task
        origin = Origin(task.fingerprint, task.columns, self._metric, task.reading)
        arrays = {name: member.to_arrays() for name, member in self._members.items()}
        stored = calibration.for_folded(mix, calibration.as_results(self._network))
        Blend(run, task.scheme, origin, stored).save(arrays)
        if self.suspects:
            storage.write_bytes(f"{run}/{run_folder.SUSPECTS_FILE}", self.suspects)
        rows = functools.partial(originals.of, task)
        results.write_predictions(run, self.splits, self._outputs, mix, rows)

    def conclude(self, run: str) -> Results:
        """Stores the choice and its predictions in `run`, and returns the run's scores."""
        progress.name_phase("blending")
        metric = self._metric
        dev = self.splits["dev"]
        members = self._outputs["dev"]
        mixes = mixing.candidates(members, dev, metric)
        on_dev = {name: mixing.score(mix, members, dev, metric) for name, mix in mixes.items()}
        choice = mixing.choose(on_dev, len(dev.counted))
        mix = mixes[choice]
        linear = mixes[mixing.LINEAR]
        self._store(run, mix)
        return {
            "task": self._task.name,
            **results.of(self.splits, self._outputs, mix, metric, linear),
            "baseline": self._scores(linear),
            "choice": choice,
            "candidates": on_dev,
            "thresholds": mix.thresholds,
        }
