"""The run of each of a job's tasks: the job's own if it has one task, and else one inside it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from tlm_jax.config.schema import FIT_RECIPE, Settings
from tlm_jax.jobs import overwriting
from tlm_jax.jobs.workdirs import Workdir
from tlm_jax.model.linear.features import characters_in
from tlm_jax.model.runs import memory
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.model.scoring.split import Split, TaskData
from tlm_jax.model.trainer import Trainer
from tlm_jax.network.runtime import hosts
from tlm_jax.network.training import recovery
from tlm_jax.read.tasks.known import Known
from tlm_jax.records import casing, stored_vocabulary, vocabulary, windows

_PIECES = 32768  # at most. Only words that several texts have become pieces
_CHARACTERS = 2_000_000  # of training text to learn them from, which takes about a second


def _sample(split: Split, characters: int) -> list[str]:
    """Returns an even sample of about so many characters, in which a pair is one text."""
    rows = split.even_rows(1 + len(split) * characters // characters_in(split.texts))
    texts = (split.texts[row] for row in rows)
    return [(t if isinstance(t, str) else "\n".join(t))[:characters] for t in texts]


def _rows_of_spans(task: TaskData) -> Iterator[casing.Labelled]:
    train = task.splits["train"]
    for text, label in zip(train.texts, train.labels, strict=True):
        yield task.scheme, str(text), label


def own_tokenizer(tasks: Sequence[TaskData]) -> vocabulary.Vocabulary:
    share = _CHARACTERS // len(tasks)
    sample = [text for task in tasks for text in _sample(task.splits["train"], share)]
    tokens = vocabulary.train(sample, _PIECES)
    rows = [row for task in tasks if task.scheme.marks_spans for row in _rows_of_spans(task)]
    return casing.cased(tokens, rows)[0] if rows else tokens


@dataclasses.dataclass(frozen=True)
class TaskRuns:
    """`run` is the job's own. `trainer` is None if the job has no network."""

    run: Run
    settings: Settings
    tasks: Sequence[TaskData]
    trainer: Trainer | None

    @functools.cached_property
    def _trained_on(self) -> Known:
        """All tasks train one encoder, so each task's model has met the texts of all."""
        parts = [task.sketch("train") for task in self.tasks]
        if self.trainer and self.trainer.start and self.trainer.start.run:
            parts.append(memory.trained_on(self.trainer.start.run))
        return Known.joined(parts)

    @functools.cached_property
    def tokenizer(self) -> vocabulary.Vocabulary:
        """That of the records, or with no network one that is trained on the training texts."""
        return self.trainer.records.vocabulary if self.trainer else own_tokenizer(self.tasks)

    def _begin(self, run: Run, numbers: Sequence[int]) -> Results:
        """Describes the run of the tasks with those numbers. Returns its results, if it has any."""
        trainer = self.trainer
        tasks = [self.tasks[number] for number in numbers]
        if trainer is None:
            several = {"tasks": list(numbers)} if len(numbers) > 1 else {}
            run.bind({"task": " ".join(task.origin.fingerprint for task in tasks)} | several)
        else:
            run.bind(
                {
                    "vocabulary": trainer.records.vocabulary.hash,
                    "records": trainer.records.fingerprint,
                    "tasks": list(numbers),
                    "init_from": trainer.start.network.identity if trainer.start else None,
                }
            )
        if results := run.results:
            run.verify()
            return results
        run.store(trainer.settings if trainer else self.settings)
        memory.save_trained_on(run, self._trained_on)
        stored_vocabulary.save(self.tokenizer, run.path)
        if trainer:
            schemes = tuple(task.scheme for task in tasks)
            origins = tuple(task.origin for task in tasks)
            length = self.settings.rows.task_length
            limit = windows.limit_for(length)
            Description(
                trainer.setup.spec, schemes, length, self.tokenizer.hash, origins, limit
            ).save(run)
        return {}

    def begin(self, workdir: Workdir) -> Results:
        """Ties the job's run to its inputs. Returns its results, if it is finished already."""

        def begin() -> Results:
            if workdir.overwrite and len(self.tasks) > 1:
                overwriting.check_task_folders(workdir.path, (task.name for task in self.tasks))
            results = self._begin(self.run, range(len(self.tasks)))
            if self.trainer and not results:
                self.trainer.records.verify()
            return results

        return hosts.on_leader(begin)

    def _begin_one(self, run: Run, number: int) -> Results:
        Run.start(run.path, self.run.folder.settings, self.settings)
        return self._begin(run, [number])

    @functools.cached_property
    def marked(self) -> list[TaskData]:
        """The tasks, which know the rows of dev and test that were trained on."""
        as_published = self.settings.task.score_trained_on
        return [task.marked(self._trained_on, as_published) for task in self.tasks]

    def each(self) -> Iterator[tuple[TaskData, Run, Results]]:
        """Yields each task with its run, and that run's results if it is finished already."""
        tasks = hosts.on_all(lambda: self.marked)
        for task in tasks:
            task.check_dev()
        if len(tasks) == 1:
            yield tasks[0], self.run, {}
            return
        for number, task in enumerate(tasks):
            run = self.run.of_task(task.name)
            yield task, run, hosts.on_leader(functools.partial(self._begin_one, run, number))

    def conclude(self, each: dict[str, Results]) -> Results:
        """Finishes the job's run from the results of each task, and returns its own."""
        if len(each) == 1:
            (results,) = each.values()
        else:
            costs = self.trainer.costs_of_all(each.values()) if self.trainer else {"stages": {}}
            results = hosts.on_leader(lambda: self.run.finish({"tasks": each} | costs))
        keep = self.settings.checkpoint.keep
        lean = self.settings.recipe == FIT_RECIPE
        names = list(results.get("tasks", ()))
        hosts.on_leader(lambda: recovery.drop_spares(self.run.path, keep, names, lean=lean))
        return results
