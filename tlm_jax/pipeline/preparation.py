"""The data steps, from raw text to RECORDS, as functions and as a config asks for them. No JAX."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config import checking, history, schema, tracking
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.io.runners import DEFAULT_MEMORY_GB, Resources
from tlm_jax.pipeline import remembering, sizing
from tlm_jax.readers import selected
from tlm_jax.records import store, vocabulary, writing
from tlm_jax.tasks import checks, reading
from tlm_jax.tasks.reading import Task

Paths = storage.PathLike | Sequence[storage.PathLike]

NO_CORPUS = (
    "There is no corpus to select from. Choose one of:\n"
    "  your own text         --config.corpus.path='GLOB'\n"
    "  2 GB of Wikipedia     tlm build-index --corpus wikipedia:2 --out INDEX, "
    "then --config.index=INDEX\n"
    "  the task's text only  --config.selection.method=none\n"
    "  a pretrained model    --config finetune --config.init_from=google-bert/bert-base-uncased"
)


@dataclasses.dataclass(frozen=True)
class _Places:
    index: str
    selection: str
    records: str


_KINDS = [field.name for field in dataclasses.fields(_Places)]
_PlacesFor = Callable[[Settings], _Places]  # is given the settings once K is settled


def _sized(settings: Settings, found: Sequence[Task]) -> Settings:
    top_k = sizing.top_k(settings, reading.training_texts(found))
    return dataclasses.replace(
        settings, selection=dataclasses.replace(settings.selection, top_k=top_k)
    )


def read_and_describe(options: schema.TaskOptions) -> list[Task]:
    found = reading.read_tasks(options)
    for task in found:
        checks.describe(task)
    return found


def build_index(
    corpus: Paths,
    out: storage.PathLike,
    *,
    max_words: int | None = None,
    text_column: str | None = None,
    encoding: str | None = None,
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

    The arguments are the flags of `tools/build_index.py`.
    """
    from tlm_jax.retrieval import building  # Numba is slow to import, and training needs none

    request = Request().giving(
        {
            "corpus.path": corpus,
            "corpus.max_words": max_words,
            "corpus.text_column": text_column,
            "corpus.encoding": encoding,
            "corpus.skip_bad_files": skip_bad_files,
        }
    )
    if not overwrite:
        request = remembering.index(request, out, append=append)
    options = request.settings.corpus
    resources = Resources(threads, memory_gb, runner, beam_options)
    shard_mb = building.DEFAULT_SHARD_MB if shard_mb is None else shard_mb
    return building.build(
        options, out, resources, shard_mb=shard_mb, append=append, overwrite=overwrite
    ).counts


def select_data(
    index: storage.PathLike,
    task: Paths,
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

    The arguments are the flags of `tools/select_data.py`. `task_options` holds keys of a config's
    `task` section, such as `text_column`. With no `top_k`, it is the one that `cpu.py` would take.
    """
    from tlm_jax.retrieval import selection
    from tlm_jax.retrieval.index import Index

    request = Request().giving(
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
    stored = None if overwrite else artifacts.peek(storage.resolve(out), selected.FORMAT)
    if stored:
        request = remembering.selection(request, out)
        engine = engine or stored.settings["engine"]
        if engine == stored.settings["engine"]:
            scoring = scoring or stored.settings["scoring"]
    settings = request.settings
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
    found = read_and_describe(settings.task)
    return selection.select(
        opened,
        found,
        _sized(settings, found).selection,
        out,
        resources,
        seed=settings.seed,
        engine=engine,
        scoring=scoring,
        overwrite=overwrite,
    ).counts


def _records(
    settings: Settings,
    found: Sequence[Task],
    tokens: vocabulary.Vocabulary | None,
    out: storage.PathLike,
    resources: Resources,
    recipe: str,
    overwrite: bool,
) -> artifacts.Folder:
    paths = settings.selection.path
    text = selected.open_selected(paths, settings.selection.top_k) if paths else None
    return writing.write(
        found,
        text,
        tokens or settings.vocabulary.size,
        out,
        resources,
        recipe=recipe,
        overwrite=overwrite,
    )


def write_records(
    task: Paths,
    config: ConfigDict,
    out: storage.PathLike,
    *,
    selection: Paths | None = None,
    top_k: int | None = None,
    overwrite: bool = False,
    runner: str = "",
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Tokenizes a task and a selection with the config's vocabulary. Returns the manifest's counts.

    The whole selection is written, whatever K the config has, unless `top_k` is given.
    """
    request = tracking.as_request(config)
    stored = None if overwrite else artifacts.peek(storage.resolve(out), store.FORMAT)
    if stored:
        request = remembering.records(request, out)
        top_k = top_k or stored.settings["top_k"]
    chosen = Request().giving({"selection.path": selection, "selection.top_k": top_k})
    settings = dataclasses.replace(request.settings, selection=chosen.settings.selection)
    resources = Resources(0, settings.memory_gb, runner, beam_options)
    found = read_and_describe(dataclasses.replace(settings.task, path=checking.as_paths(task)))
    tokens = vocabulary.choose(settings.init_from, settings.vocabulary.name)
    return _records(settings, found, tokens, out, resources, request.recipe, overwrite).counts


def _with_published_data(settings: Settings) -> Settings:
    """Falls back on `selection.published` for whichever of the task and the text is not given."""
    task, selection = settings.task, settings.selection
    if not selection.published:
        return settings
    if not (task.path or selection.path or settings.index or settings.corpus.path):
        if settings.uses_external and selection.method != "bm25":
            raise TlmError(f"selection.method={selection.method} needs corpus.path or index.")
        selection = dataclasses.replace(selection, path=(selection.published,))
    task = dataclasses.replace(task, path=task.path or (selection.published.rpartition("/")[0],))
    return dataclasses.replace(settings, task=task, selection=selection)


def _reusing(step: Callable[..., artifacts.Folder], overwrite: bool) -> artifacts.Folder:
    """Runs a step. Even with `overwrite`, a folder made from the same inputs is kept."""
    try:
        return step(overwrite=False)
    except MismatchError:
        if not overwrite:
            raise
    return step(overwrite=True)


def _select(
    settings: Settings, found: Sequence[Task], places: _Places, recipe: str, overwrite: bool
) -> str:
    from tlm_jax.retrieval import building, selection
    from tlm_jax.retrieval.index import Index

    resources, index = Resources(memory_gb=settings.memory_gb), settings.index
    if not index:
        build = functools.partial(building.build, settings.corpus, places.index, resources)
        index = _reusing(build, overwrite).path
    arguments = Index(index), found, settings.selection, places.selection, resources
    folder = _reusing(
        functools.partial(selection.select, *arguments, seed=settings.seed, recipe=recipe),
        overwrite,
    )
    log.info(selection.summary(folder))
    return folder.path


def _prepare(settings: Settings, places_for: _PlacesFor, recipe: str, overwrite: bool) -> str:
    if settings.records:
        return storage.resolve(settings.records)
    settings = _with_published_data(settings)
    paths = settings.selection.path if settings.uses_external else ()
    must_select = settings.uses_external and not paths
    found = read_and_describe(settings.task)
    if must_select and not (settings.index or settings.corpus.path):
        raise TlmError(NO_CORPUS)
    tokens = vocabulary.choose(settings.init_from, settings.vocabulary.name)
    settings = _sized(settings, found) if must_select else settings
    places = places_for(settings)
    if must_select:
        paths = (_select(settings, found, places, recipe, overwrite),)
    settings = dataclasses.replace(
        settings, selection=dataclasses.replace(settings.selection, path=paths)
    )
    arguments = (
        settings,
        found,
        tokens,
        places.records,
        Resources(memory_gb=settings.memory_gb),
        recipe,
    )
    folder = _reusing(functools.partial(_records, *arguments), overwrite)
    log.info(writing.summary(folder))
    return folder.path


def remembering_data(request: Request, workdir: str) -> Request:
    """With the settings of those data folders in `workdir` that the job is going to use."""
    if request.settings.records:
        return request
    settings = _with_published_data(request.settings)
    if settings.uses_external and not settings.selection.path:
        if not settings.index:
            request = remembering.index(request, f"{workdir}/index")
        request = remembering.selection(request, f"{workdir}/selection")
    return remembering.records(request, f"{workdir}/records")


def records_for(settings: Settings, workdir: str, *, recipe: str, overwrite: bool) -> str:
    """Runs the data steps that are missing, in `workdir`, and returns the path of the RECORDS."""
    places = _Places(*(f"{workdir}/{kind}" for kind in _KINDS))
    return _prepare(settings, lambda _: places, recipe, overwrite)


def _shared_places(folder: str, settings: Settings) -> _Places:
    keys = history.naming_values(settings)
    index = [keys["corpus"]]
    seed = settings.seed if settings.selection.method == "random" else None
    selection = [*index, keys["index"], keys["task"], keys["selection"], seed]
    records = [*selection, keys["vocabulary"], keys["init_from"], settings.uses_external]
    names = zip(_KINDS, map(storage.digest, (index, selection, records)), strict=True)
    return _Places(*(f"{folder}/{kind}-{key}" for kind, key in names))


def shared_records(settings: Settings, folder: str) -> str:
    """Like `records_for`, in folders named after their settings, so that runs share them."""
    return _prepare(settings, functools.partial(_shared_places, folder), "", False)
