"""The data steps that a config asks for, from raw text to RECORDS. No JAX."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from tlm_jax.config import checking, history
from tlm_jax.config.request import Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.io.progress import log
from tlm_jax.io.runners import Resources
from tlm_jax.pipeline import remembering, selection_source, sizing, vector_source, vocabulary_source
from tlm_jax.readers import demo, selected
from tlm_jax.records import store, writing
from tlm_jax.runs import memory
from tlm_jax.tasks import checks, reading
from tlm_jax.tasks.reading import Task

NO_CORPUS = (
    "There is no corpus to select from. Choose one of:\n"
    "  your own text         --config.corpus.path='GLOB'\n"
    "  2 GB of Wikipedia     tlm build-index --corpus wikipedia:2 --out INDEX, "
    "then --config.index=INDEX\n"
    "  the task's text only  --config.selection.method=none\n"
    "  a pretrained model    --config finetune --config.init_from=google-bert/bert-base-uncased"
)


@dataclasses.dataclass(frozen=True)
class _Outputs:
    """Where the steps write. With `overwrite`, a folder that other inputs made is replaced."""

    index: str
    selection: str
    records: str
    recipe: str = ""
    overwrite: bool = False

    def make(self, step: Callable[..., artifacts.Folder]) -> artifacts.Folder:
        try:
            return step(overwrite=False)
        except MismatchError:
            if not self.overwrite:
                raise
        return step(overwrite=True)


def _with_published_data(settings: Settings) -> Settings:
    """Falls back on `selection.published` for whichever of the task and the text is not given."""
    published = settings.selection.published
    if not published or settings.task.path:
        return settings
    values = {"task.path": [published.rpartition("/")[0]]}
    if not (settings.selection.path or settings.index or settings.corpus.path):
        method = settings.selection.method
        if settings.uses_external and method != "bm25":
            raise TlmError(f"selection.method={method} needs corpus.path or index.")
        values["selection.path"] = [published]
    return checking.with_values(settings, values)


def read_tasks(settings: Settings, records: str = "") -> list[Task]:
    """Rows that the model of `init_from` was trained on, or held out, keep their splits.

    If `records` have been written already, the columns that they were read from are meant.
    """
    is_cut_by_content = settings.task.reader_version > 2
    earlier = memory.splits_of(settings.init_from) if is_cut_by_content else {}
    stored = artifacts.peek(records, store.FORMAT) if records else None
    columns = (
        [task["columns"] for task in stored.counts.get("tasks", {}).values()] if stored else []
    )
    return checks.read_and_describe(settings.task, earlier, columns[0] if len(columns) == 1 else {})


def _must_select(settings: Settings) -> bool:
    return settings.uses_external and not settings.selection.path


def _reads_corpus(settings: Settings) -> bool:
    """The demo's corpus is a default, and is no source of vectors for a user's own task."""
    is_demo = settings.corpus.path == (demo.CORPUS,) and not settings.index
    suits_task = not is_demo or settings.task.path == (demo.TASK,)
    return _must_select(settings) or (settings.uses_vectors and suits_task)


def _index(settings: Settings, outputs: _Outputs) -> str:
    """The one that is given or that the corpus makes, or nothing if there is neither."""
    if settings.index or not settings.corpus.path:
        return settings.index
    from tlm_jax.retrieval import building  # Numba is slow to import

    resources = Resources(memory_gb=settings.memory_gb)
    build = functools.partial(building.build, settings.corpus, outputs.index, resources)
    return outputs.make(build).path


def _select(settings: Settings, index: str, tasks: Sequence[Task], outputs: _Outputs) -> str:
    from tlm_jax.retrieval import selection
    from tlm_jax.retrieval.index import Index

    resources = Resources(memory_gb=settings.memory_gb)
    select = functools.partial(
        selection.select,
        Index(index),
        tasks,
        settings.selection,
        outputs.selection,
        resources,
        seed=settings.seed,
        recipe=outputs.recipe,
    )
    folder = outputs.make(select)
    log.info(selection.summary(folder))
    return folder.path


def _prepare(
    settings: Settings,
    outputs_for: Callable[[Settings], _Outputs],
    read: Callable[[Settings], Sequence[Task]] = read_tasks,
) -> str:
    """`outputs_for` is given the settings once K is settled, and `read` gives their tasks."""
    if settings.records:
        return storage.resolve(settings.records)
    settings = _with_published_data(settings)
    tasks = read(settings)
    if _must_select(settings) and not (settings.index or settings.corpus.path):
        raise TlmError(NO_CORPUS)
    tokens = vocabulary_source.choose(settings) or settings.vocabulary.size
    queries = [sizing.as_queries(task, settings.selection.max_queries) for task in tasks]
    if _must_select(settings):
        settings = sizing.with_top_k(settings, reading.training_texts(queries))
    outputs = outputs_for(settings)
    index = _index(settings, outputs) if _reads_corpus(settings) else ""
    text = None
    if settings.uses_external:
        paths = settings.selection.path or [_select(settings, index, queries, outputs)]
        text = selected.open_selected(paths, settings.selection.top_k)
        text = selection_source.guarded(text, tasks, settings.selection.overlap_words)
    write = functools.partial(
        writing.write,
        tasks,
        text,
        tokens,
        outputs.records,
        Resources(memory_gb=settings.memory_gb),
        overlap_words=settings.selection.overlap_words,
        vectors=vector_source.choose(settings, index, tasks, text, tokens),
        recipe=outputs.recipe,
    )
    folder = outputs.make(write)
    log.info(writing.summary(folder))
    return folder.path


def _in_workdir(workdir: str, recipe: str = "", overwrite: bool = False) -> _Outputs:
    return _Outputs(
        f"{workdir}/index", f"{workdir}/selection", f"{workdir}/records", recipe, overwrite
    )


def remembering_data(request: Request, workdir: str) -> Request:
    """With the settings of those data folders in `workdir` that the job is going to use."""
    if request.settings.records:
        return request
    outputs = _in_workdir(workdir)
    must_select = _must_select(_with_published_data(request.settings))
    if (must_select or request.settings.uses_vectors) and not request.settings.index:
        request = remembering.index(request, outputs.index)
    if must_select:
        request = remembering.selection(request, outputs.selection)
    return remembering.records(request, outputs.records)


def records_for(
    settings: Settings, workdir: str, recipe: str, overwrite: bool, tasks: Sequence[Task] = ()
) -> str:
    """Runs the data steps that are missing, in `workdir`, and returns the path of the RECORDS."""
    outputs = _in_workdir(workdir, recipe, overwrite)
    return _prepare(
        settings, lambda _: outputs, lambda it: tasks or read_tasks(it, outputs.records)
    )


def _named_by_settings(folder: str, settings: Settings) -> _Outputs:
    keys = history.naming_values(settings)
    seed = settings.seed if settings.selection.method == "random" else None
    index = [keys["corpus"]]
    selection = [*index, keys["index"], keys["task"], keys["selection"], seed]
    if settings.task.reader_version > 2 and memory.run_of(settings.init_from):
        selection.append(keys["init_from"])  # whose rows keep their splits
    records = [*selection, keys["vocabulary"], keys["init_from"], settings.uses_external]
    if settings.vectors.size:
        records.append(settings.vectors.size)
    return _Outputs(
        f"{folder}/index-{storage.digest(index)}",
        f"{folder}/selection-{storage.digest(selection)}",
        f"{folder}/records-{storage.digest(records)}",
    )


def shared_records(settings: Settings, folder: str) -> str:
    """Like `records_for`, in folders named after their settings, so that runs share them."""
    return _prepare(settings, functools.partial(_named_by_settings, folder))
