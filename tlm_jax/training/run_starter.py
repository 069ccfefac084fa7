"""Starts a RUN, or finds that these inputs have started it already."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from tlm_jax.io import artifacts
from tlm_jax.model.spec import Spec
from tlm_jax.records import stored_vocabulary
from tlm_jax.records.store import Records
from tlm_jax.runs import memory, run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.tasks.known import Known
from tlm_jax.training.trained import Description, Origin, Trained


@dataclasses.dataclass(frozen=True)
class RunStarter:
    """What a RUN says of itself, before any training.

    Attributes:
        binding: the settings that it cannot be continued without, as they were asked for.
        config: every setting, resolved.
        length: of a task's rows.
        metrics: one for each task.
    """

    recipe: str
    binding: dict[str, Any]
    config: dict[str, Any]
    records: Records
    init_from: Trained | None
    spec: Spec
    length: int
    metrics: Sequence[str]

    @functools.cached_property
    def _trained_on(self) -> Known:
        """All tasks train one encoder, so each task's model has met the texts of all."""
        parts = [Known.of(self.records.texts(task, "train")) for task in self.records.tasks]
        if self.init_from and self.init_from.run:
            parts.append(memory.trained_on(self.init_from.run))
        return Known.joined(parts)

    def _description(self, numbers: Sequence[int]) -> Description:
        tasks = self.records.tasks
        return Description(
            self.spec,
            tuple(tasks[n].scheme for n in numbers),
            self.length,
            self.records.vocabulary.hash,
            tuple(
                Origin(tasks[n].fingerprint, tasks[n].columns, self.metrics[n], tasks[n].reading)
                for n in numbers
            ),
        )

    def start(self, path: str, numbers: Sequence[int]) -> Results:
        """For the tasks with those numbers. Returns the results, which are empty until the end."""
        inputs = {
            "vocabulary": self.records.vocabulary.hash,
            "records": self.records.fingerprint,
            "tasks": list(numbers),
            "init_from": self.init_from.identity if self.init_from else None,
        }
        folder = artifacts.start(path, run_folder.FORMAT, self.binding, inputs, recipe=self.recipe)
        if folder.finished:
            run_folder.verify(folder)
        else:
            run_folder.write_config(path, self.config)
            stored_vocabulary.save(self.records.vocabulary, path)
            self._description(numbers).save(path)
            memory.save_trained_on(folder, self._trained_on)
        return folder.counts
