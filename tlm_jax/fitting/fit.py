"""`fit`: the job with the recipe `fit`, and arguments in place of a config."""

from typing import Any

from tlm_jax.config import arguments, checking, loading
from tlm_jax.config.schema import FIT_RECIPE, Settings
from tlm_jax.errors import MismatchError
from tlm_jax.fitting import tables
from tlm_jax.jobs import job
from tlm_jax.jobs.data_steps import PathOrPaths
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.read.tasks import reading
from tlm_jax.store import storage


def settings_for(
    corpus: PathOrPaths | None, minutes: float | None, metric: str | None, seed: int | None
) -> Settings:
    values = {"corpus.path": corpus, "minutes": minutes, "task.metric": metric, "seed": seed}
    return checking.of_arguments(values, loading.load_settings(FIT_RECIPE))


@arguments.checked
def fit(
    task: Any,
    *,
    more: PathOrPaths | None = None,
    corpus: PathOrPaths | None = None,
    corpus_column: str = "",
    init_from: storage.PathLike | None = None,
    minutes: float | None = None,
    metric: str | None = None,
    workdir: storage.PathLike | None = None,
    seed: int | None = None,
    repeat: storage.PathLike | None = None,
    overwrite: bool = False,
    **task_options: Any,
) -> Results:
    """Fits the best model that the minutes allow. The arguments are the flags of `tlm fit`.

    Args:
        task: a file of texts and labels, or a folder of splits. Or a table of pandas or Polars, a
            Hugging Face dataset, or a dictionary of those by split.
        more: further labelled files, such as those of `tlm suggest`, whose rows join train.
        corpus: unlabelled text or an INDEX, or a list of those.
        corpus_column: the corpus's column of text; found by name if empty.
        init_from: a pretrained model or a run to fine-tune, in place of a new network.
        minutes: for the whole call; 10 if not given.
        metric: what to choose by; macro-F1, or Pearson's correlation, if not given.
        workdir: the RUN folder; `runs/TASK` if not given.
        seed: of the network.
        repeat: a finished run, whose choices are taken in place of measuring.
        overwrite: fit afresh, and replace the run in `workdir` once the new one is finished.
        task_options: how to read the task, such as `text_column` and `label_column`.

    Returns:
        The content of `results.json`, and under `workdir` the path to give to `load`.
    """
    values = {f"task.{key}": value for key, value in task_options.items()}
    values |= {"task.more": more, "corpus.text_column": corpus_column or None}
    values["init_from"] = init_from
    with tables.as_path(task) as source:
        values["task.path"] = [source]
        settings = checking.of_arguments(values, settings_for(corpus, minutes, metric, seed))
        path = storage.resolve(workdir or f"runs/{reading.name_of(source)}")
        if not overwrite and (run := Run.find(path)) and run.folder.recipe != FIT_RECIPE:
            raise MismatchError(
                f"{path} holds a run that `fit` did not make. Choose another workdir, or pass "
                "--overwrite to replace this one."
            )
        repeated = storage.resolve(repeat) if repeat else ""
        return job.run(settings, path, overwrite=overwrite, repeat=repeated) | {"workdir": path}
