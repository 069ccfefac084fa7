"""The three data steps as public functions, whose arguments are their commands' flags. No JAX."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config import arguments, checking, settling, tracking
from tlm_jax.errors import TlmError
from tlm_jax.jobs import preparation, remembering
from tlm_jax.read import input_paths, selected
from tlm_jax.read.tasks import checks, reading
from tlm_jax.records import store
from tlm_jax.store import artifacts, storage
from tlm_jax.store.runners import DEFAULT_MEMORY_GB, Resources

_TOKENS_TO_SELECT = 24_576_000  # where no K is given: enough for any recipe for a CPU

PathOrPaths = storage.PathLike | Sequence[storage.PathLike]


@arguments.checked
def build_index(
    corpus: PathOrPaths,
    out: storage.PathLike,
    *,
    max_words: int | None = None,
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_bad_files: bool = False,
    append: bool = False,
    overwrite: bool = False,
    shard_mb: float | None = None,
    threads: int = 0,
    memory_gb: float = DEFAULT_MEMORY_GB,
    runner: str = "",
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Cuts a corpus into passages and indexes them. Returns the manifest's counts.

    The arguments are the flags of `tlm build-index`.
    """
    from tlm_jax.select import building, index  # Numba is slow to import

    settings = checking.of_arguments(
        {
            "corpus.path": corpus,
            "corpus.max_words": max_words,
            "corpus.text_column": text_column,
            "corpus.encoding": encoding,
            "corpus.sheet": sheet,
            "corpus.skip_bad_files": skip_bad_files,
        }
    )
    if not overwrite:
        settings = remembering.index(settings, out, append=append)
    if not (overwrite or append):
        artifacts.verify_if_finished(out, index.FORMAT)
    options = settings.corpus
    resources = Resources(threads, memory_gb, runner, beam_options)
    shard_mb = building.DEFAULT_SHARD_MB if shard_mb is None else shard_mb
    return building.build(
        options, out, resources, shard_mb=shard_mb, append=append, overwrite=overwrite
    ).counts


@arguments.checked
def select_data(
    index: storage.PathLike,
    task: PathOrPaths,
    out: storage.PathLike,
    *,
    top_k: int | None = None,
    method: str | None = None,
    queries: str | None = None,
    overlap_words: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    scoring: str | None = None,
    task_options: dict[str, Any] | None = None,
    overwrite: bool = False,
    threads: int = 0,
    memory_gb: float = DEFAULT_MEMORY_GB,
    runner: str = "",
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Selects the passages for a task. Returns the manifest's counts.

    The arguments are the flags of `tlm select-data`. `task_options` holds keys of a config's
    `task` section, such as `text_column`. With no `top_k`, it is sized for 25M tokens.
    """
    from tlm_jax.select import selection
    from tlm_jax.select.index import Index

    settings = checking.of_arguments(
        {
            "seed": seed,
            "selection.top_k": top_k,
            "selection.method": method,
            "selection.queries": queries,
            "selection.overlap_words": overlap_words,
            "task.path": task,
            **{f"task.{key}": value for key, value in (task_options or {}).items()},
        }
    )
    if overwrite:
        tables = input_paths.of_tables([*settings.task.path, *settings.task.more])
        artifacts.check_spares(tables, out, selected.FORMAT)
    else:
        artifacts.verify_if_finished(out, selected.FORMAT)
        settings = remembering.selection(settings, out)
        engine = engine or remembering.argument(out, selected.FORMAT, "engine", "tlm")
        if engine == "tlm":
            scoring = scoring or remembering.argument(out, selected.FORMAT, "scoring", "lucene")
    engine = engine or "tlm"
    scoring = scoring or ("okapi" if engine == "rank_bm25" else "lucene")
    if (engine, scoring) not in (("tlm", "lucene"), ("tlm", "okapi"), ("rank_bm25", "okapi")):
        raise TlmError(
            f"The engine {engine} has no scoring {scoring}: tlm has lucene and okapi, and "
            "rank_bm25 has okapi."
        )
    if settings.selection.method == "none":
        raise TlmError("The method none selects nothing. Run write_records with no selection.")
    resources = Resources(threads, memory_gb, runner, beam_options)
    opened = Index(index)
    tasks = checks.read_and_describe(settings.task)
    top_k = settings.selection.top_k or preparation.top_k_for(
        _TOKENS_TO_SELECT, reading.training_texts(tasks)
    )
    return selection.select(
        opened,
        tasks,
        dataclasses.replace(settings.selection, top_k=top_k),
        out,
        resources,
        seed=settings.seed,
        engine=engine,
        scoring=scoring,
        overwrite=overwrite,
    ).counts


@arguments.checked
def write_records(
    task: PathOrPaths,
    config: ConfigDict,
    out: storage.PathLike,
    *,
    selection: PathOrPaths | None = None,
    top_k: int | None = None,
    overwrite: bool = False,
    runner: str = "",
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Tokenizes a task and a selection with the config's vocabulary. Returns the manifest's counts.

    A new folder gets the whole selection, whatever K the config has, unless `top_k` is given.
    """
    settings = checking.with_values(tracking.as_settings(config), {"task.path": task})
    out = storage.resolve(out)
    if not overwrite:
        artifacts.verify_if_finished(out, store.FORMAT)
        settings = remembering.records(settings, out)
        top_k = top_k or remembering.argument(out, store.FORMAT, "top_k", None)
    settings = settling.settled(settings)
    chosen = checking.of_arguments(
        {"selection.path": selection, "selection.top_k": top_k}
    ).selection
    resources = Resources(0, settings.memory_gb, runner, beam_options)
    if overwrite:
        tables = input_paths.of_tables([*settings.task.path, *settings.task.more, *chosen.path])
        models = input_paths.of_models([settings.init_from, settings.vocabulary.name])
        artifacts.check_spares([*tables, *models], out, store.FORMAT)
    tasks = preparation.read_tasks(settings, "" if overwrite else out)
    text = selected.open_selected(chosen.path, chosen.top_k) if chosen.path else None
    inputs = preparation.Selection(settings.index, text)
    return preparation.write_records(
        settings, tasks, inputs, out, resources, overwrite=overwrite
    ).counts
