"""The work of `fit`, in order: the linear model, the data steps, the network, and the choice."""

import dataclasses
import functools
import io
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tlm_jax.blending import aligner
from tlm_jax.blending.aligner import Aligner
from tlm_jax.config import checking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import NothingSelectedError
from tlm_jax.fitting import corpora, linear_fitting, machine, sizes
from tlm_jax.fitting import plan as plans
from tlm_jax.fitting.clock import Clock
from tlm_jax.fitting.concluding import Contest
from tlm_jax.fitting.corpora import Corpus
from tlm_jax.fitting.pacing import Pacer
from tlm_jax.fitting.plan import Plan
from tlm_jax.io import artifacts, locking, notes, progress, storage
from tlm_jax.io.progress import log
from tlm_jax.linear import suspects
from tlm_jax.linear.model import LinearModel
from tlm_jax.model.network import Weights
from tlm_jax.pipeline import job, preparation
from tlm_jax.pipeline.overwriting import MEMBERS_FOLDER
from tlm_jax.records import originals
from tlm_jax.records.store import Records
from tlm_jax.runs import memory, run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import devices
from tlm_jax.scoring import mixing
from tlm_jax.tasks.reading import Task
from tlm_jax.training.loop import StageLoop
from tlm_jax.training.stages import Stage

_SUSPECTS_SHARE = 0.04  # of the time that is left, at most


@dataclasses.dataclass
class Job:
    """It makes each choice that its plan still lacks."""

    task: Task
    options: TaskOptions
    corpus: Corpus
    workdir: str
    plan: Plan
    clock: Clock
    overwrite: bool

    def __post_init__(self) -> None:
        self._contest = Contest(self.task, self.plan.asked["metric"], self.options.score_trained_on)
        self._splits = self._contest.splits

    @functools.cached_property
    def _machine(self) -> machine.Machine:
        return machine.measure()

    def _settings(self, paths: dict[str, Any]) -> Settings:
        asked = self.plan.asked
        settings = dataclasses.replace(self.plan.settings(paths), task=self.options)
        # What the plan chose for training has keys of `task` too, and they go over the user's.
        chosen = {"task.metric": asked["metric"], "seed": asked["seed"]}
        if not self.plan.settings({}).task.balance_labels:  # the plan itself balances them
            chosen["task.balance_labels"] = False
        return checking.with_values(settings, chosen | (self.plan.training or {}))

    def _fitted_once(self, name: str, fit: Callable[[], LinearModel | Aligner]) -> dict[str, Any]:
        """A member's arrays. They wait in the workdir until the end, for a job that is killed."""
        path = f"{self.workdir}/{MEMBERS_FOLDER}/{name}.npz"
        if notes.reusable(path):
            return dict(np.load(io.BytesIO(storage.read_bytes(path)), allow_pickle=False))
        arrays = fit().to_arrays()
        with notes.writing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
        return arrays

    def _new_linear(self) -> LinearModel:
        plan = self.plan
        metric = plan.asked["metric"]
        if plan.linear:
            return linear_fitting.fit(self._splits, metric, plan.linear)
        reserved = sizes.seconds_to_predict(self._splits, self._machine)
        model, plan.linear = linear_fitting.fit_in_time(
            self._splits, metric, lambda: self.clock.left() - reserved
        )
        plan.save(self.workdir)
        if plan.linear.rows < len(self._splits["train"]):
            log.warning(
                f"The linear model learns from only {plan.linear.rows:,} of the "
                f"{len(self._splits['train']):,} training rows, to keep within its time and memory."
            )
        return model

    def _fit_linear(self) -> None:
        progress.name_phase("linear model")
        arrays = self._fitted_once(mixing.LINEAR, self._new_linear)
        self._contest.enter(mixing.LINEAR, LinearModel.from_arrays(arrays, self.task.scheme.paired))

    def _find_suspects(self) -> None:
        table = originals.of(self.task, "train")
        if table is None:
            return
        progress.name_phase("checking labels")
        plan = self.plan
        scheme = self.task.scheme
        if plan.suspect_rows is None:
            seconds = _SUSPECTS_SHARE * self.clock.left() / self._machine.slowness
            plan.suspect_rows = suspects.rows_in(scheme, table, seconds)
            plan.save(self.workdir)
        label_of = self._splits["train"].labels.__getitem__
        self._contest.suspects = suspects.as_csv(scheme, table, label_of, plan.suspect_rows)

    def _size_data(self) -> None:
        plan = self.plan
        spare = sizes.seconds_to_train(self._splits, self._machine, self.clock.left())
        if spare > 0:
            values, plan.corpus_bytes = sizes.of_data(
                self._splits, self.corpus.text_bytes, self._machine, self.clock.left()
            )
            plan.data = plans.with_recipe(values)
        else:
            plan.data = {}
            needed = math.ceil((self.clock.seconds - 1.3 * spare) / 60)
            log.warning(
                "The minutes are too few for a network on this machine, so you get the linear "
                f"model. A network needs about {needed}."
            )
        plan.save(self.workdir)

    def _finish_with_linear(self) -> Results:
        inputs = {"task": self.task.fingerprint}
        folder = artifacts.start(self.workdir, run_folder.FORMAT, {}, inputs, recipe=plans.RECIPE)
        run_folder.write_config(self.workdir, {"task": dataclasses.asdict(self.options)})
        memory.save_trained_on(folder, self.task.known("train"))
        scores = self._contest.conclude(self.workdir)
        return run_folder.finish(self.workdir, scores | {"network": None, "stages": {}})

    def _write_records(self) -> Records:
        progress.name_phase("reading")
        plan = self.plan
        paths = corpora.config_values(self.corpus, plan.corpus_bytes, self.task, self.workdir)
        settings = dataclasses.replace(plan, training=None).settings(paths)
        settings = dataclasses.replace(settings, task=self.options)
        try:
            path = preparation.records_for(settings, self.workdir, "", self.overwrite, [self.task])
        except NothingSelectedError as error:
            log.warning("%s The network reads only the task.", error)
            plan.data = (plan.data or {}) | {"selection.method": "none"}
            plan.save(self.workdir)
            return self._write_records()
        return Records(path)

    def _size_training(self, records: Records) -> None:
        plan = self.plan
        (task,) = records.tasks
        seconds = self.clock.left()
        if task.scheme.paired:
            plan.aligner_steps, taken = sizes.of_aligner(task, self._machine, seconds)
            seconds -= taken
        has_selection = records.counts["external"]["records"] > 0
        plan.training, plan.finetune_share = sizes.of_training(
            task, has_selection, self._machine, seconds
        )
        plan.save(self.workdir)

    def _fit_aligner(self, records: Records) -> None:
        progress.name_phase("aligning")
        length = aligner.length_for(records.tasks[0].splits["train"].lengths)
        tokens = records.vocabulary
        given = records.read_vectors()
        steps = self.plan.aligner_steps
        fit = functools.partial(Aligner.fit, self._splits["train"], tokens, given, length, steps)
        arrays = self._fitted_once(mixing.ALIGNER, fit)
        model = Aligner.from_arrays(arrays, tokens, jax.device_put(given.vectors))
        self._contest.enter(mixing.ALIGNER, model)

    def run(self) -> Results:
        plan = self.plan
        with locking.exclusive(self.workdir):
            self._fit_linear()
            self._find_suspects()
            if plan.data is None:
                self._size_data()
            if not plan.data:
                return self._finish_with_linear()
            records = self._write_records()
            if plan.training is None:
                self._size_training(records)
        settings = self._settings({"records": records.path})
        if plan.aligner_steps:
            devices.prepare()
            job.start_devices(settings)  # before anything else fixes their number
            self._fit_aligner(records)
        pacer = Pacer(self.workdir, plan, self.clock, self._machine, settings, records.tasks[0])
        progress.name_phase("compiling")
        request = Request(settings, frozenset(checking.KEYS), plans.RECIPE)
        return job.run(request, self.workdir, overwrite=False, guide=_Guide(pacer, self._contest))


@dataclasses.dataclass(frozen=True)
class _Guide:
    pacer: Pacer
    contest: Contest

    def pace(self, stage: Stage, loop: StageLoop, first_weights: Callable[[], Weights]) -> None:
        self.pacer(stage, loop, first_weights)

    def conclude(self, scores: Results, outputs: dict[str, np.ndarray], mix: mixing.Mix) -> Results:
        network = self.contest.enter_network(outputs, mix)
        return scores | self.contest.conclude(self.pacer.workdir) | {"network": network}
