"""A job's workdir: the settings that it keeps, what it refuses, its lock and its replacement."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from tlm_jax.config import checking, settling
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.jobs import overwriting, preparation, remembering
from tlm_jax.model.runs.run import BUDGET_FILE, DATA_STEPS, FORMAT, MEMBERS_FOLDER, SAMPLE_FILE, Run
from tlm_jax.model.timing import budget as budgets
from tlm_jax.model.timing.budget import Budget
from tlm_jax.network.runtime import hosts
from tlm_jax.network.training import checkpoints
from tlm_jax.read import input_paths, model_files
from tlm_jax.store import artifacts, locking, replacing, storage


def _stored(folder: str, is_timed: bool) -> tuple[dict[str, Any], str]:
    """Returns the settings that a run keeps, migrated to today's keys, and its recipe."""
    run = Run.find(folder)
    values = run.config if run else {}
    if (is_timed or values.get("minutes")) and (budget := budgets.read(folder)):
        values |= budget["settings"]
    remembered = {key: value for key, value in values.items() if checking.is_remembered(key)}
    chosen = {key: value for key, value in remembered.items() if not checking.is_open(key, value)}
    return chosen, run.folder.recipe if run else ""


def _way_to_keep_joint(folder: str, stored: dict[str, Any], changes: list[str]) -> str:
    """Advises a user who changes only fine-tuning, as `--overwrite` would repeat the long stage."""
    trained = stored.get("joint.steps") in checkpoints.saved_steps(folder, "joint")
    if not trained or not all(change.startswith(("finetune.", "task.")) for change in changes):
        return ""
    return (
        "To keep its joint stage, fine-tune in a new workdir with "
        f"--config.init_from={checkpoints.folder_of(folder, 'joint')} --config.joint.steps=0. "
    )


def _continued(settings: Settings, folder: str, remedy: str) -> tuple[Settings, set[str]]:
    """Reads a folder's settings, and refuses a given value that contradicts one."""
    stored, recipe = _stored(folder, bool(settings.minutes))
    run = Run.find(folder)
    asked = run.folder.settings if run and settings.minutes else {}
    settings = settling.continued(settings, stored, folder, recipe, asked)
    if changes := settling.contradictions(settings, stored):
        advice = _way_to_keep_joint(folder, stored, changes) + remedy
        raise MismatchError(
            f"The run {folder} was made with other settings: {artifacts.listed(changes)}. {advice}"
        )
    return remembering.data_steps(preparation.with_published_data(settings), folder), set(stored)


def _check_source_is_safe(init_from: str, workdir: str) -> None:
    if not init_from or model_files.is_hub_id(init_from):
        return
    source = model_files.locate(init_from).folder
    if model_files.same_folder(source, workdir) or any(
        model_files.contains(f"{run}/{part}", other)
        for run, other in ((source, workdir), (workdir, source))
        for part in ("tasks", "checkpoints")
    ):
        raise TlmError(
            "--workdir must differ from init_from, which is never changed, and be no part of it."
        )


def _own_steps(settings: Settings) -> list[str]:
    """Returns the data steps that a job may make in its workdir, as it is not given them."""
    given = {"index": settings.index and not settings.minutes, "selection": settings.selection.path}
    return [step for step in DATA_STEPS if not (settings.records or given.get(step))]


@dataclasses.dataclass
class Workdir:
    """
    Attributes:
        asked: the settings, before any folder has had its say.
        overwrite: whether the job works in a draft, which then replaces what is at `path`.
        repeat: a finished run with minutes, whose settings and choices are taken.
        afresh: whether a draft that is there already is given up.
        check_lock: raises if another job has taken the workdir over.
    """

    path: str
    asked: Settings
    overwrite: bool = False
    repeat: str = ""
    afresh: bool = False
    check_lock: Callable[[], None] = lambda: None
    _is_new: bool = False

    @property
    def folder(self) -> str:
        """Where the job writes."""
        return replacing.draft_of(self.path) if self.overwrite else self.path

    @property
    def run(self) -> Run:
        return Run(self.folder)

    @property
    def data_folders(self) -> preparation.DataFolders:
        return preparation.DataFolders.below(self.folder, self.overwrite)

    def _settled(self) -> Settings:
        settings = self.asked
        fixed: set[str] = set()
        replacing.recover(self.path)
        if self.repeat:
            if not budgets.read(artifacts.load(self.repeat, FORMAT).path):
                raise TlmError(f"repeat: {self.repeat} has no {BUDGET_FILE}, so it had no minutes.")
            remedy = "To repeat it, give the same task and corpus, and no more."
            settings, fixed = _continued(settings, self.repeat, remedy)
        if not self.overwrite:
            remedy = "Choose another folder, or pass --overwrite to replace this one."
            settings, own = _continued(settings, self.path, remedy)
            fixed |= own
        settings = remembering.given_records(preparation.with_published_data(settings))
        return settling.settled(settings, fixed)

    def _check(self, settings: Settings) -> None:
        if set(self.path) & set("[*?"):
            raise TlmError(
                f"The workdir {self.path} has [, * or ? in its path. Orbax takes those for a "
                "pattern, and writes checkpoints that cannot be read. Choose another, or name it "
                "by a link."
            )
        _check_source_is_safe(settings.init_from, self.path)
        if settings.minutes:
            overwriting.check_unlisted_files(self.path)
        if self.overwrite:
            tables = [*settings.task.path, *settings.task.more]
            tables += [*settings.corpus.path, *settings.selection.path]
            models = [settings.init_from, settings.vocabulary.name]
            inputs = [*input_paths.of_tables(tables), *input_paths.of_models(models)]
            inputs += [f"{self.repeat}/{BUDGET_FILE}"] if self.repeat else []
            overwriting.check(self.path, inputs, _own_steps(settings))
        elif not Run.find(self.path):
            artifacts.check_replaceable(self.path, FORMAT)

    def settings(self) -> Settings:
        """Returns the job's settings, unless the workdir cannot serve them.

        Only the first host reads the workdir, as the others are not yet known to share it.
        """
        asked = checking.values_of(self.asked)

        def changes() -> dict[str, Any]:
            settings = self._settled()
            self._check(settings)
            return {k: v for k, v in checking.values_of(settings).items() if v != asked[k]}

        return checking.with_values(self.asked, hosts.on_leader(changes))

    def resumes(self, settings: Settings) -> bool:
        """Returns whether the job goes on with what is in its folder.

        A draft is given up unless it was begun with these very settings.
        """
        if not self.overwrite:
            return True
        with contextlib.suppress(TlmError):
            begun = None if self.afresh else artifacts.peek(self.folder, FORMAT)
            self.drafted()  # raises if they are damaged
            return begun is not None and begun.settings == checking.remembered_values(settings)
        return False

    def drafted(self) -> dict[str, Any]:
        """Returns the values that an earlier try of the same command has settled in the draft."""
        return _stored(self.folder, bool(self.asked.minutes))[0]

    def _start(self, settings: Settings, budget: Budget | None) -> None:
        if self.overwrite:
            overwriting.open_draft(self.path, _own_steps(settings))
            if not self.resumes(settings):
                overwriting.clear(self.folder)
        self._is_new = Run.find(self.folder) is None
        if self._is_new and not (budget and self.run.has(BUDGET_FILE)):
            storage.remove(f"{self.folder}/{MEMBERS_FOLDER}")  # of a job that was deleted
            if budget:
                storage.remove(f"{self.folder}/{SAMPLE_FILE}")
                budget.save()
        Run.start(self.folder, checking.remembered_values(settings), settings)

    def _spent_steps(self, settings: Settings) -> list[str]:
        """Returns the data steps that go with the old run, if that is a `fit` which has its own."""
        with contextlib.suppress(TlmError):
            old = budgets.read(self.path)
            if old and old["choices"].get("data", {}).get("in_workdir"):
                return _own_steps(settings)
        return []

    @contextlib.contextmanager
    def opened(self, settings: Settings, budget: Budget | None) -> Iterator[Run]:
        """Locks the workdir, and starts its run. A draft is swapped in once the block has ended."""
        self.run.keep_private()
        with contextlib.ExitStack() as stack:
            lock = hosts.only_on_leader(lambda: stack.enter_context(locking.exclusive(self.path)))
            self.check_lock = lock or self.check_lock
            hosts.check_shared(self.path)
            hosts.on_leader(lambda: self._start(settings, budget))
            yield self.run
            if self.overwrite:
                hosts.on_all(self.check_lock)  # and no host is still reading the draft
                hosts.on_leader(lambda: overwriting.swap(self.path, self._spent_steps(settings)))

    @contextlib.contextmanager
    def withdrawn_on_error(self, budget: Budget | None) -> Iterator[None]:
        """Takes a new run's settings back if its inputs are refused, so that they can be mended.

        Those that a clock has chosen stay, as the data steps have been begun with them.
        """
        try:
            yield
        except TlmError:
            if self._is_new and not (budget and budget.choices):
                self.run.withdraw()
                if budget:
                    storage.remove(f"{self.folder}/{BUDGET_FILE}")
            raise
