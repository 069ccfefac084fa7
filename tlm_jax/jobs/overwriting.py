"""Replaces a workdir's RUN, and those of its data steps that were made again, with its draft's."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.model.runs.run import BUDGET_FILE, DATA_STEPS, FORMAT, SAMPLE_FILE, UNLISTED, Run
from tlm_jax.read import selected
from tlm_jax.records import store
from tlm_jax.store import artifacts, folders, notes, replacing, storage
from tlm_jax.store.progress import log

_IN_A_CHECKPOINT = re.compile(rf"checkpoints/({'|'.join(STAGE_NAMES)})/\d+/")


def _format_of(step: str) -> artifacts.Format:
    if step == "index":
        from tlm_jax.select import index  # Numba is slow to import

        return index.FORMAT
    return selected.FORMAT if step == "selection" else store.FORMAT


def _data_files(workdir: str, steps: Iterable[str]) -> Iterator[str]:
    for step in steps:
        if storage.exists(path := f"{workdir}/{step}"):
            yield from (f"{step}/{name}" for name in artifacts.own_files(path, _format_of(step)))


def _task_runs(run: artifacts.Folder) -> Iterator[artifacts.Folder]:
    """Yields the runs in `tasks/` that are parts of this one. A user may keep others there."""
    if len(run.inputs.get("tasks", ())) < 2:
        return
    for name in replacing.files_in(run.path, {"tasks"} & set(storage.names(run.path))):
        task, _, file = name.removeprefix("tasks/").partition("/")
        path = f"{run.path}/tasks/{task}"
        if file != artifacts.MANIFEST or (run.finished and task not in run.counts["tasks"]):
            continue
        if artifacts.kind_of(path) == FORMAT.kind:
            inner = artifacts.load(path, FORMAT, finished=False)
            if inner.settings == run.settings:
                yield inner


def _is_ours(workdir: str, name: str) -> bool:
    """Returns whether we wrote that file, which no manifest lists."""
    path = f"{workdir}/{name}"
    if name == BUDGET_FILE:  # a damaged one must be replaceable too
        content = storage.read_bytes(path)
        keys = (b'"repeats"', b'"choices"', b'"inputs"', b'"asked"', b'"spans"')
        return sum(key in content for key in keys) >= 2
    if name == SAMPLE_FILE and notes.read(path) is None:
        has_index = artifacts.kind_of(index := f"{workdir}/index") == "index"
        stored = artifacts.peek(index, _format_of("index")) if has_index else None
        is_indexed = stored is not None and list(stored.inputs.get("files", ())) == [name]
        return is_indexed and storage.exists(f"{workdir}/{BUDGET_FILE}")
    return True


def _unlisted_files(workdir: str) -> list[str]:
    names = {*UNLISTED, notes.path_of(f"/{SAMPLE_FILE}")[1:]}
    found = names & set(storage.names(workdir))
    return replacing.files_in(workdir, (name for name in found if _is_ours(workdir, name)))


def _run_files(workdir: str) -> list[str]:
    """Returns all that we wrote in the workdir, apart from its data steps."""
    names = _unlisted_files(workdir)
    if run := artifacts.peek(workdir, FORMAT):
        for folder in (run, *_task_runs(run)):
            waiting = _unlisted_files(folder.path) if folder is not run else ()
            files = (*folder.own_files(), *waiting, artifacts.MANIFEST)
            own = (f"{folder.path}/{name}" for name in files)
            names += [path.removeprefix(f"{workdir}/") for path in own]
    return names


def check_unlisted_files(workdir: str) -> None:
    """Refuses a workdir in which a user's file has the name of one that minutes add."""
    for name in (BUDGET_FILE, SAMPLE_FILE):
        if storage.exists(f"{workdir}/{name}") and not _is_ours(workdir, name):
            raise replacing.not_ours(f"{workdir}/{name}")


def check(workdir: str, inputs: Iterable[str], steps: Sequence[str]) -> None:
    """Refuses to replace a user's file or an input. The job may make those data `steps` again."""
    run = artifacts.peek(workdir, FORMAT)
    if not run and (taken := artifacts.Folder(workdir, FORMAT, {}, {}).own_files()):
        raise replacing.not_ours(f"{workdir}/{taken[0]}")  # named as ours, but with no manifest
    for folder in (run, *_task_runs(run)) if run else ():
        folder.check_replaceable()
        own = set(folder.own_files())
        for name in folders.files_under_our_names(folder.path, FORMAT):
            if _IN_A_CHECKPOINT.match(name) and name not in own:  # its step would seem to exist
                raise replacing.not_ours(f"{folder.path}/{name}")
    replaced = [*_run_files(workdir), *_data_files(workdir, steps)]
    replacing.check_spares(inputs, (f"{workdir}/{name}" for name in replaced))


def check_task_folders(workdir: str, tasks: Iterable[str]) -> None:
    """Refuses a user's file where the run of one of several tasks is going to write."""
    own = set(_run_files(workdir))
    for task in tasks:
        path = f"{workdir}/tasks/{task}"
        if f"tasks/{task}/{artifacts.MANIFEST}" not in own:
            for name in storage.names(path):
                if folders.matches(name, (*FORMAT.owns, artifacts.MANIFEST)):
                    raise replacing.not_ours(f"{path}/{name}")


def open_draft(workdir: str, steps: Sequence[str]) -> None:
    """Makes the draft ready to work in. The caller holds the workdir's lock."""
    draft = replacing.open_draft(workdir)
    for step in set(DATA_STEPS) - set(steps):  # an earlier try's, which must replace no input
        artifacts.discard(f"{draft}/{step}")
    log.info("The new run is made in %s, and replaces the old once it is finished.", draft)


def clear(draft: str) -> None:
    """Removes the run that another command began in the draft, and keeps its data steps."""
    first = [BUDGET_FILE, artifacts.MANIFEST]  # so that what a kill leaves is never continued
    for name in (*first, *storage.names(draft)):
        if name not in (*DATA_STEPS, *replacing.LOCKS):
            storage.remove(f"{draft}/{name}")


def swap(workdir: str, spent: Sequence[str]) -> None:
    """Swaps in a finished draft, and drops the `spent` data steps. The caller holds the lock."""
    draft = replacing.draft_of(workdir)
    steps = [
        step
        for step in DATA_STEPS
        if storage.exists(f"{draft}/{step}/{artifacts.MANIFEST}")
        and artifacts.load(f"{draft}/{step}", _format_of(step), finished=False).finished
    ]
    rest = set(storage.names(draft)) - {*DATA_STEPS, *replacing.LOCKS}
    new = [*replacing.files_in(draft, rest), *_data_files(draft, steps)]
    old = [*_run_files(workdir), *_data_files(workdir, sorted({*steps, *spent}))]
    replacing.swap(workdir, old, new, artifacts.MANIFEST)
    Run(workdir).keep_private()  # only now, or a failure would close the old run
