"""Trains a RUN from RECORDS: the joint stage, then each task's fine-tuning and its one test."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings, StageOptions
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.model import flops
from tlm_jax.model.network import Network, Weights, head_name
from tlm_jax.pipeline import resolving, sizing
from tlm_jax.records import streams
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.runtime import devices, hardware, hosts
from tlm_jax.runtime import mesh as meshes
from tlm_jax.tasks.reading import metrics_for, resolve_metric
from tlm_jax.training import checkpoints, loop, scoring, trained
from tlm_jax.training.checkpoints import StageProgress
from tlm_jax.training.evaluation import Answers, Evaluator
from tlm_jax.training.masking import Masking
from tlm_jax.training.objective import Mix, Objective
from tlm_jax.training.step import Stepper

Results = dict[str, Any]

_JOINT, _FINETUNE = 0, 1  # with the seed, these key every random choice of a stage


def _cost(network: Network, stage: StageOptions, done: StageProgress) -> Results:
    return {
        "steps": done.step,
        "tokens": done.tokens,
        "flops": flops.training_flops(network.parameters, done.tokens, stage),
        "seconds": round(done.seconds, 1),
        "loss": done.loss,
    }


def _totals(costs: list[Results]) -> Results:
    return {key: sum(cost[key] for cost in costs) for key in ("tokens", "flops", "seconds")}


class Trainer:
    def __init__(
        self,
        settings: Settings,
        records: Records,
        start: trained.Trained | None,
        session: loop.Session,
    ) -> None:
        self._records, self._start, self._session = records, start, session
        self._tasks = hosts.on_all(lambda: records.tasks)
        self._binding = checking.binding_values(settings)  # with ρ1 open, as a rerun has it
        self._settings = sizing.with_rho1(settings, resolving.task_rows(settings, self._tasks))
        asked = metrics_for(settings.task, len(self._tasks))
        self._metrics = [
            resolve_metric(m, t.scheme.kind) for m, t in zip(asked, self._tasks, strict=True)
        ]
        self._spec = resolving.spec_for(
            settings, records.vocabulary.size, start.spec if start else None
        )
        meshes.check_fits(self._spec, session.mesh)
        self._check_inputs()
        self._keeps_heads = resolving.keeps_heads(settings, start, self._tasks)
        self._execution, self._why_kernel = devices.choose_execution(
            settings.device,
            self._spec,
            session.mesh,
            resolving.lengths(settings),
            meshes.rows_a_pass(settings, session.mesh),
        )

    @functools.cached_property
    def _peak_flops(self) -> float:
        return hardware.peak_flops(self._session.mesh, self._execution.dtype)

    def _check_inputs(self) -> None:
        settings, records, start = self._settings, self._records, self._start
        if settings.uses_external and not records.counts["external"]["records"]:
            raise TlmError(
                f"The records {records.path} hold no selected text. Write them with a selection, "
                "or set selection.method=none to train on the task alone."
            )
        if settings.finetune.steps:
            return
        if settings.joint.steps:
            if resolving.joint_mix(settings, len(self._tasks)).task_steps(
                settings.joint.steps
            ) < len(self._tasks):
                log.warning("finetune.steps=0 scores a head that so few joint.steps never train.")
        elif not resolving.has_heads_for(start, self._tasks):
            raise TlmError(
                "With no steps at all, init_from must have a head with this task's labels. "
                "Set finetune.steps to train one."
            )

    def _layout(self, task: TaskRecords | None) -> Layout:
        rows, tokens = self._settings.rows, self._records.vocabulary
        length = rows.task_length if task else rows.external_length
        return Layout(
            length, rows.packed, tokens.pad or 0, tokens.sep, task.scheme if task else None
        )

    def _task_source(
        self, task: TaskRecords, head: int, masking: Masking | None, seed: tuple[int, int]
    ) -> tuple[Objective, streams.Stream]:
        train, kind = task.splits["train"], task.scheme.kind
        weights = resolving.class_weights(kind, task.counts, len(train.lengths))
        settings = self._settings
        rho2 = settings.joint.rho2 if masking else 0.0
        adversarial = 0.0 if masking else settings.finetune.adversarial
        objective = Objective(
            head, masking, rho2, kind, weights * settings.task.class_weights, adversarial
        )
        return objective, streams.stream(train, self._layout(task), (*seed, head + 1))

    def _inherited(self, *parts: str) -> Weights:
        """Those parts of the model of `init_from`, on the mesh."""
        if self._start is None:
            return {}
        weights = hosts.on_all(self._start.weights)
        for part in parts:
            if part not in weights:
                log.warning("init_from has no %s head, so that starts from random weights.", part)
        kept = {part: weights[part] for part in parts if part in weights}
        return meshes.put_weights(kept, self._session.mesh)

    def _open(self, path: str, numbers: list[int], overwrite: bool) -> Results:
        """Starts a RUN for those tasks, and returns its results if it is finished already."""
        settings, records = self._settings, self._records
        inputs = {
            "vocabulary": records.vocabulary.hash,
            "records": records.fingerprint,
            "tasks": numbers,
            "init_from": self._start and self._start.identity,
        }
        folder = artifacts.start(path, trained.FORMAT, self._binding, inputs, overwrite=overwrite)
        if not folder.finished:
            storage.write_json(f"{path}/{trained.CONFIG_FILE}", dataclasses.asdict(settings))
            records.vocabulary.save(path)
            tasks = [(self._tasks[i], self._metrics[i]) for i in numbers]
            trained.Description(
                self._spec,
                tuple(task.scheme for task, _ in tasks),
                settings.rows.task_length,
                records.vocabulary.hash,
                tuple(
                    trained.Origin(task.fingerprint, task.columns, metric) for task, metric in tasks
                ),
            ).save(path)
        return folder.counts

    def _announce(self) -> None:
        mesh, length = self._session.mesh, self._settings.rows.task_length
        log.info(
            "Training %s (%d layers of width %d) on %d × %s, mesh %s, in %s. Attention: %s, as %s.",
            *(self._spec.arch, self._spec.layers, self._spec.width, mesh.size),
            mesh.devices.flat[0].device_kind,
            " × ".join(f"{axis} {size}" for axis, size in mesh.shape.items()),
            *(self._execution.dtype, self._execution.kernel, self._why_kernel),
        )
        for task in self._tasks:
            share = np.mean(task.splits["train"].lengths > length)
            tell = log.warning if share > 0.25 else log.info
            tell(
                "%s: %.1f%% of the texts are cut short at rows.task_length=%d.",
                task.name,
                100 * share,
                length,
            )

    def _joint(self, path: str) -> tuple[Results, Callable[[], Weights]]:
        """Returns the stage's cost, and a function that reads its last weights."""
        settings, tokens = self._settings, self._records.vocabulary
        network = Network(
            self._spec, tuple(t.scheme.outputs for t in self._tasks), True, self._execution
        )
        masking = Masking(settings.joint.mask_rate, tokens.size, tokens.mask, tokens.special)
        seed = settings.seed, _JOINT
        sources: dict[int | None, tuple[Objective, streams.Stream]] = {
            i: self._task_source(task, i, masking, seed) for i, task in enumerate(self._tasks)
        }
        if settings.uses_external:
            log.info("ρ1 is %d, and ρ2 is %g.", settings.joint.rho1, settings.joint.rho2)
            external = hosts.on_all(lambda: self._records.external)
            sources[None] = (
                Objective(None, masking),
                streams.stream(external, self._layout(None), (*seed, 0)),
            )
        stepper = Stepper(network, settings.joint, self._session.mesh)
        mix, first = (
            resolving.joint_mix(settings, len(self._tasks)),
            lambda: self._inherited("encoder", "mlm"),
        )
        done = loop.train(
            loop.Plan(
                "joint", settings.joint, seed, stepper, mix, sources, first, self._peak_flops
            ),
            self._session,
            path,
        )
        last = functools.partial(
            checkpoints.read_weights, path, "joint", done.step, stepper.shapes.weights
        )
        return _cost(network, settings.joint, done), last

    def _finetune(self, path: str, number: int, base: Callable[[], Weights]) -> Results:
        settings, task, metric = self._settings, self._tasks[number], self._metrics[number]
        options, seed = settings.finetune, (settings.finetune_seed, _FINETUNE)
        dropout = self._spec.dropout if options.dropout is None else options.dropout
        spec = dataclasses.replace(self._spec, dropout=dropout)
        network = Network(spec, (task.scheme.outputs,), False, self._execution)
        stepper, evaluator = (
            Stepper(network, options, self._session.mesh),
            Evaluator(network, self._session.mesh),
        )
        dev = hosts.on_all(lambda: Answers(task, "dev"))

        def outputs(weights: Weights, split: str) -> np.ndarray:
            return evaluator.outputs(
                weights, task.splits[split], self._layout(task), options.batch_size
            )

        def first_weights() -> Weights:
            weights = base()
            if not self._keeps_heads:
                return {"encoder": weights["encoder"]} if weights else {}
            head = weights["heads"][head_name(number)]
            if self._start and not settings.joint.steps:
                head = resolving.head_in_units(head, self._start.schemes[number], task.scheme)
            return {"encoder": weights["encoder"], "heads": {head_name(0): head}}

        plan = loop.Plan(
            *("finetune", options, seed, stepper, Mix(0, 1)),
            sources={0: self._task_source(task, 0, None, seed)},
            first_weights=first_weights,
            peak_flops=self._peak_flops,
            score=lambda weights: dev.scores(outputs(weights, "dev"))[metric],
            score_every=max(1, round(options.eval_every * options.steps)),
        )
        done = loop.train(plan, self._session, path)
        assert done.best_step is not None
        best = checkpoints.read_weights(path, "finetune", done.best_step, stepper.shapes.weights)
        return scoring.write(path, task, metric, functools.partial(outputs, best)) | {
            "best_step": done.best_step,
            "parameters": network.parameters,
            "stages": {"finetune": _cost(network, options, done)},
        }

    def _finish(self, path: str, results: Results) -> Results:
        def write() -> Results:
            storage.write_json(f"{path}/{trained.RESULTS_FILE}", results)
            return artifacts.load(path, trained.FORMAT, finished=False).finish(results).counts

        return hosts.on_leader(write)

    def _one_of_several(self, path: str, number: int, base: Callable[[], Weights]) -> Results:
        if finished := hosts.on_leader(lambda: self._open(path, [number], overwrite=False)):
            return finished
        results = self._finetune(path, number, base)
        return self._finish(
            path, results | {"joint_loss": None} | _totals([*results["stages"].values()])
        )

    def run(self, path: str, *, overwrite: bool) -> Results:
        """Does what is left of the run in `path`, and returns its results."""
        if overwrite:  # or else a fault in the records would be found with the old run gone
            hosts.on_leader(self._records.verify)
        if finished := hosts.on_leader(
            lambda: self._open(path, [*range(len(self._tasks))], overwrite)
        ):
            log.info("The run %s is already finished.", path)
            return finished
        if not overwrite:
            hosts.on_leader(self._records.verify)
        self._announce()
        stages: Results = {}
        if self._settings.joint.steps:
            stages["joint"], base = self._joint(path)
        else:
            parts = ("encoder", "heads") if self._keeps_heads else ("encoder",)
            base = functools.partial(self._inherited, *parts)
        if len(self._tasks) == 1:
            results = self._finetune(path, 0, base)
            stages |= results.pop("stages")
            costs = [*stages.values()]
        else:
            each = {
                task.name: self._one_of_several(f"{path}/tasks/{task.name}", number, base)
                for number, task in enumerate(self._tasks)
            }
            results, costs = {"tasks": each}, [*stages.values(), *each.values()]
        joint_loss = stages["joint"]["loss"] if "joint" in stages else None
        return self._finish(
            path, results | {"joint_loss": joint_loss, **_totals(costs), "stages": stages}
        )
