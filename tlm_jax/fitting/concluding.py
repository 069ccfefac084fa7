"""The end of a job: chooses on dev, scores the choice on test, and stores it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tlm_jax.blending import bootstrap, mixing, split
from tlm_jax.blending.aligner import Aligner
from tlm_jax.blending.mixing import Mix
from tlm_jax.blending.stored import Blend
from tlm_jax.io import progress, storage
from tlm_jax.linear.model import LinearModel
from tlm_jax.records import originals
from tlm_jax.runs import predictions, run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.tasks.reading import Task
from tlm_jax.tasks.splits import SPLITS
from tlm_jax.training.trained import Origin


class Contest:
    """The members' outputs for dev and test, gathered as each member is fitted."""

    def __init__(self, task: Task, metric: str) -> None:
        self.splits = split.splits_of(task)
        self.suspects: bytes | None = None  # kept here until there is a RUN to store it in
        self._task = task
        self._metric = metric
        self._outputs: dict[str, dict[str, np.ndarray]] = {
            s: {} for s in task.splits if s != "train"
        }
        self._members: dict[str, LinearModel | Aligner] = {}
        self._temperature = 1.0

    def enter(self, name: str, member: LinearModel | Aligner) -> None:
        self._members[name] = member
        for split_name, outputs in self._outputs.items():
            outputs[name] = member.outputs(self.splits[split_name].texts)

    def enter_network(self, outputs: Mapping[str, np.ndarray], temperature: float) -> None:
        self._temperature = temperature
        for split_name, its_outputs in outputs.items():
            self._outputs[split_name][mixing.NETWORK] = its_outputs

    def _guess(self, mix: Mix, name: str) -> np.ndarray:
        return mix.guess(self._task.scheme, self._outputs[name])

    def _store(self, run: str, mix: Mix) -> None:
        task = self._task
        origin = Origin(task.fingerprint, task.columns, self._metric, task.reading)
        arrays = {name: member.to_arrays() for name, member in self._members.items()}
        weights = dict(mix.weights)
        if mixing.NETWORK in weights:  # it was weighed raw, and will be opened calibrated
            weights[mixing.NETWORK] *= self._temperature
        Blend(run, task.scheme, origin, dataclasses.replace(mix, weights=weights)).save(arrays)
        if self.suspects:
            storage.write_bytes(f"{run}/{run_folder.SUSPECTS_FILE}", self.suspects)
        scheme = task.scheme.with_thresholds(mix.thresholds)
        for name, outputs in self._outputs.items():
            has_text = np.array([example.has_text for example in task.splits[name]])
            readings = scheme.readings(mix.outputs(outputs))
            predictions.write(run, name, scheme, readings, has_text, originals.of(task, name))

    def _on_test(self, mix: Mix) -> Results:
        test = self.splits["test"]
        guess = self._guess(mix, "test")
        scores = test.scores(guess)
        leaked = np.array(self._task.in_train("test"))
        results = {
            "test": scores[self._metric],
            "test_scores": scores,
            "test_texts_in_train": int(leaked.sum()),
        }
        if leaked.any() and not leaked.all():
            results["test_without_train_texts"] = test.scores(guess, ~leaked)[self._metric]
        return results

    def conclude(self, run: str) -> Results:
        """Stores the choice and its predictions in `run`, and returns the run's scores."""
        progress.name_phase("blending")
        metric = self._metric
        dev = self.splits["dev"]
        mixes = mixing.candidates(self._outputs["dev"], dev, metric)
        scores = {name: dev.scores(self._guess(mix, "dev")) for name, mix in mixes.items()}
        on_dev = {name: its[metric] for name, its in scores.items()}
        choice = mixing.choose(on_dev, len(dev))
        mix = mixes[choice]
        linear = mixes[mixing.LINEAR]
        self._store(run, mix)
        results: Results = {
            "task": self._task.name,
            "metric": metric,
            "dev": on_dev[choice],
            "dev_scores": scores[choice],
            "test": None,
            "baseline": {"dev": on_dev[mixing.LINEAR], "test": None},
            "examples": {name: len(self.splits.get(name, ())) for name in SPLITS},
            "choice": choice,
            "candidates": on_dev,
            "thresholds": mix.thresholds,
        }
        absent = {
            name: self._task.scheme.absent(self.splits[name].truth)
            for name in self._outputs
            if self.splits[name].labels
        }
        if any(absent.values()):
            results["absent_classes"] = {name: names for name, names in absent.items() if names}
        last = "test" if "test" in self.splits and self.splits["test"].labels else "dev"
        linear_guess = self._guess(linear, last)
        if last == "test":
            results |= self._on_test(mix)
            results["baseline"]["test"] = self.splits["test"].scores(linear_guess)[metric]
        of_score, of_gap = bootstrap.intervals(
            self.splits[last], self._guess(mix, last), linear_guess, metric
        )
        return results | {"intervals": {"split": last, "score": of_score, "gap": of_gap}}
