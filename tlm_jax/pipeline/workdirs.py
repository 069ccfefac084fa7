"""What a workdir means for a job, before any work: the settings it keeps, or a refusal."""

from tlm_jax.config import checking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts
from tlm_jax.pipeline import overwriting, preparation
from tlm_jax.readers import input_paths, model_files
from tlm_jax.runs import run_folder
from tlm_jax.training import checkpoints


def remembering(request: Request, workdir: str) -> Request:
    """With the settings of the RUN, and of the data steps, that have been started there."""
    if stored := artifacts.peek(workdir, run_folder.FORMAT):
        values = run_folder.remembered_values(stored)
        request = request.remembering(values, stored.recipe, workdir)
    return preparation.remembering_data(request, workdir)


def rho1_of(workdir: str) -> int | None:
    """The ρ1 that a run has begun with, which a later release might size otherwise."""
    return run_folder.stored_config(workdir).get("joint.rho1")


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


def _way_to_keep_joint(stored: artifacts.Folder, changes: list[str]) -> str:
    """Advice, if only fine-tuning has changed: `--overwrite` would repeat the long stage too."""
    trained = stored.settings.get("joint.steps") in checkpoints.saved_steps(stored.path, "joint")
    if not trained or not all(change.startswith(("finetune.", "task.")) for change in changes):
        return ""
    return (
        "To keep its joint stage, fine-tune in a new workdir with "
        f"--config.init_from={checkpoints.folder_of(stored.path, 'joint')} --config.joint.steps=0. "
    )


def check_name(workdir: str) -> None:
    if set(workdir) & set("[*?"):
        raise TlmError(
            f"The workdir {workdir} has [, * or ? in its path. Orbax takes those for a pattern, "
            "and writes checkpoints that cannot be read. Choose another, or name it by a link."
        )


def own_steps(settings: Settings) -> list[str]:
    """Returns the data steps that a job may make in its workdir, as it is not given them."""
    given = {"index": settings.index, "selection": settings.selection.path}
    return [step for step in overwriting.DATA_STEPS if not (settings.records or given.get(step))]


def check(settings: Settings, workdir: str, overwrite: bool) -> None:
    """Refuses, before any data step, a workdir that training would refuse."""
    check_name(workdir)
    _check_source_is_safe(settings.init_from, workdir)
    stored = artifacts.peek(workdir, run_folder.FORMAT)
    if overwrite:
        tables = [*settings.task.path, *settings.corpus.path, *settings.selection.path]
        models = [settings.init_from, settings.vocabulary.name]
        inputs = [*input_paths.of_tables(tables), *input_paths.of_models(models)]
        overwriting.check(workdir, inputs, own_steps(settings))
    elif stored is None:
        artifacts.check_replaceable(workdir, run_folder.FORMAT)
    elif changes := stored.changes(checking.binding_values(settings)):
        raise artifacts.mismatch(stored, changes, _way_to_keep_joint(stored, changes))
