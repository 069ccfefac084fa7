"""The data steps that a config asks for: read the task, select, and write records. No JAX."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import MismatchError, TlmError
from tlm_jax.jobs import sources
from tlm_jax.model.runs import memory
from tlm_jax.model.runs.run import Run
from tlm_jax.read import demo, selected
from tlm_jax.read.selected import Selected
from tlm_jax.read.tasks import checks, reading
from tlm_jax.read.tasks.reading import Task
from tlm_jax.records import store, writing
from tlm_jax.store import artifacts
from tlm_jax.store.progress import log
from tlm_jax.store.runners import Resources

NO_CORPUS = (
    "There is no corpus to select from. Choose one of:\n"
    "  your own text         --config.corpus.path='GLOB'\n"
    "  2 GB of Wikipedia     tlm build-index --corpus wikipedia:2 --out INDEX, "
    "then --config.index=INDEX\n"
    "  the task's text only  --config.selection.method=none\n"
    "  a pretrained model    --config finetune --config.init_from=google-bert/bert-base-uncased"
)

_TOKENS_A_PASSAGE = 100
_MAX_TOP_K = 5000  # the paper's for its small tasks


class DataFolders(NamedTuple):
    """Where the steps write. With `overwrite`, a folder that other inputs made is replaced."""

    index_path: str
    selection: str
    records: str
    overwrite: bool = False

    @classmethod
    def below(cls, workdir: str, overwrite: bool = False) -> "DataFolders":
        return cls(f"{workdir}/index", f"{workdir}/selection", f"{workdir}/records", overwrite)

    def make(self, step: Callable[..., artifacts.Folder]) -> artifacts.Folder:
        try:
            return step(overwrite=False)
        except MismatchError:
            if not self.overwrite:
                raise
        return step(overwrite=True)


class Selection(NamedTuple):
    """The INDEX of the corpus, and the text that was selected. A job may do without either."""

    index_path: str = ""
    text: Selected | None = None


def with_published_data(settings: Settings) -> Settings:
    """Falls back on `selection.published` for whichever of the task and the text is not given."""
    published = settings.selection.published
    if not published or settings.task.path or settings.records:
        return settings
    values = {"task.path": [published.rpartition("/")[0]]}
    if not (settings.selection.path or settings.index or settings.corpus.path):
        method = settings.selection.method
        if settings.uses_external and method != "bm25":
            raise TlmError(f"selection.method={method} needs corpus.path or index.")
        values["selection.path"] = [published]
    return checking.with_values(settings, values)


def read_tasks(settings: Settings, records: str = "") -> list[Task]:
    """Reads the tasks. Rows that the model of `init_from` has met keep their splits.

    If `records` have been written already, the columns that they were read from are meant.
    """
    is_cut_by_content = settings.task.rules > 2
    earlier = memory.splits_of(Run.behind(settings.init_from)) if is_cut_by_content else {}
    stored = artifacts.peek(records, store.FORMAT) if records else None
    columns = (
        [task["columns"] for task in stored.counts.get("tasks", {}).values()] if stored else []
    )
    return checks.read_and_describe(settings.task, earlier, columns[0] if len(columns) == 1 else {})


def must_select(settings: Settings) -> bool:
    return settings.uses_external and not settings.selection.path


def reads_corpus(settings: Settings) -> bool:
    """The demo's corpus is a default, and is no source of vectors for a user's own task."""
    is_demo = settings.corpus.path == (demo.CORPUS,) and not settings.index
    suits_task = not is_demo or settings.task.path == (demo.TASK,)
    return must_select(settings) or (settings.uses_vectors and suits_task)


def as_queries(tasks: Sequence[Task], most: int) -> list[Task]:
    """Returns each task with an even sample of `most` training texts, or with all of them for 0."""

    def sampled(task: Task) -> Task:
        train = task.splits["train"]
        if not 0 < most < len(train):
            return task
        sample = [train[number * len(train) // most] for number in range(most)]
        return dataclasses.replace(
            task, splits=task.splits | {"train": sample}, sketched={}, facts={}
        )

    return list(map(sampled, tasks))


def two_digits(value: float, low: int, high: int) -> int:
    return min(high, max(low, round(float(f"{value:.2g}"))))


def top_k_for(tokens: int, queries: Iterable[str]) -> int:
    """Returns the K that selects so many tokens, if no two queries share a passage.

    Texts with the same words are one query: a relation task repeats a sentence with other marks.
    """
    distinct = len({hash(tuple(re.findall(r"\w+", text.lower()))) for text in queries})
    return two_digits(tokens / _TOKENS_A_PASSAGE / distinct, 1, _MAX_TOP_K)


def top_k(settings: Settings, tasks: Sequence[Task]) -> dict[str, Any]:
    """Returns K by its key, if it is open: as many passages as the joint stage can read once."""
    if settings.selection.top_k or not (tasks and must_select(settings)):
        return {}
    tokens = settings.joint.steps * settings.joint.batch_size * settings.rows.external_length
    queries = reading.training_texts(as_queries(tasks, settings.selection.max_queries))
    return {"selection.top_k": top_k_for(tokens, queries)}


def _index(settings: Settings, folders: DataFolders) -> str:
    """Returns the INDEX that is given or that the corpus makes, or nothing if there is neither."""
    if settings.index or not settings.corpus.path:
        return settings.index
    from tlm_jax.select import building  # Numba is slow to import

    resources = Resources(memory_gb=settings.memory_gb)
    build = functools.partial(building.build, settings.corpus, folders.index_path, resources)
    return folders.make(build).path


def _search(settings: Settings, index: str, tasks: Sequence[Task], folders: DataFolders) -> str:
    from tlm_jax.select import selection
    from tlm_jax.select.index import Index

    search = functools.partial(
        selection.select,
        Index(index),
        as_queries(tasks, settings.selection.max_queries),
        settings.selection,
        folders.selection,
        Resources(memory_gb=settings.memory_gb),
        seed=settings.seed,
        recipe=settings.recipe,
    )
    folder = folders.make(search)
    log.info(selection.summary(folder))
    return folder.path


def select(settings: Settings, tasks: Sequence[Task], folders: DataFolders) -> Selection:
    """Indexes the corpus and searches it, as far as the job needs either and is not given it."""
    if must_select(settings) and not (settings.index or settings.corpus.path):
        raise TlmError(NO_CORPUS)
    sources.vocabulary(settings)  # one that cannot be had is refused before the long steps
    index = _index(settings, folders) if reads_corpus(settings) else ""
    if not settings.uses_external:
        return Selection(index)
    settings = checking.with_values(settings, top_k(settings, tasks))
    paths = settings.selection.path or [_search(settings, index, tasks, folders)]
    return Selection(index, selected.open_selected(paths, settings.selection.top_k))


def write_records(
    settings: Settings,
    tasks: Sequence[Task],
    selection: Selection,
    out: str,
    resources: Resources | None = None,
    *,
    overwrite: bool = False,
) -> artifacts.Folder:
    """Tokenizes the tasks, and all of the selected text that holds no dev or test text."""
    overlap_words = settings.selection.overlap_words
    tokens = sources.vocabulary(settings) or settings.vocabulary.size
    text = selection.text and sources.guarded(selection.text, tasks, overlap_words)
    return writing.write(
        tasks,
        text,
        tokens,
        out,
        resources or Resources(memory_gb=settings.memory_gb),
        overlap_words=overlap_words,
        vectors=sources.vectors(settings, selection.index_path, tasks, text, tokens),
        recipe=settings.recipe,
        overwrite=overwrite,
    )


def records_for(settings: Settings, tasks: Sequence[Task], folders: DataFolders) -> str:
    """Selects, writes the records, and returns their path. A folder that is finished is reused."""
    selection = select(settings, tasks, folders)
    write = functools.partial(write_records, settings, tasks, selection, folders.records)
    folder = folders.make(write)
    log.info(writing.summary(folder))
    return folder.path
