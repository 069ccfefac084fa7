"""The unlabelled text of a job: files or an INDEX, of which the time may allow only a sample."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, checksums, notes, runners, storage
from tlm_jax.io.progress import log
from tlm_jax.pipeline import sizing
from tlm_jax.pipeline.overwriting import SAMPLE_FILE
from tlm_jax.readers import model_files, sources, tables
from tlm_jax.readers.columns import ColumnError, Columns
from tlm_jax.readers.files import File
from tlm_jax.tasks.reading import Task, training_texts

if TYPE_CHECKING:
    from tlm_jax.retrieval.index import Index

_PLAIN_SUFFIXES = (".txt", ".text", ".md", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson")
_COMPRESSION = 3.5  # about how much more text a file of any other kind holds
_SHARDS_READ_IN_PART = 4  # for each shard's worth of a sample
_MOST_FILES = 64  # that a sample is drawn from
_CHECKED_BYTES_A_MINUTE = 500e6  # a slow disk reads them in a twentieth of it
_BYTES_FOR_A_FILE = 200e3  # as long as it takes to open one, or to ask a bucket for its checksum
_TIMES_THE_TASK = (
    10  # a smaller corpus is joined by the training texts, or its words would lack theirs
)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """`given` is what the user named. It stands for `files`, or for an `index`."""

    given: tuple[str, ...] = ()
    files: tuple[File, ...] = ()
    text_bytes: int = 0
    index: "Index | None" = None
    column: str = ""

    @property
    def listing(self) -> str:
        """Its names and sizes, which are cheap to know even for the largest corpus."""
        if self.index:
            return f"the index {self.index.fingerprint}"
        if not self.files:
            return "none"
        listing = [(file.name, file.size) for file in self.files]
        return f"{len(listing)} files, listed with hash {storage.digest([listing, self.column])}"

    def content(self, minutes: float) -> str | None:
        """Returns a hash of the files, unless reading them would take much of those minutes."""
        local_bytes = sum(file.size for file in self.files if not storage.is_remote(file.path))
        cost = local_bytes + _BYTES_FOR_A_FILE * len(self.files)
        if not self.files or cost > _CHECKED_BYTES_A_MINUTE * minutes:
            return None
        return storage.digest(_identities(self.files))


def _identities(files: Sequence[File]) -> dict[str, str]:
    found = runners.map_threads(sources.identity, files, checksums.THREADS)
    return {file.name: identity for file, identity in zip(files, found, strict=True)}


def _of_index(path: str) -> Corpus:
    from tlm_jax.retrieval.index import Index  # Numba is slow to import

    index = Index(path)
    return Corpus((index.path,), (), index.counts["text_bytes"], index)


def _check_first_row(file: File, column: str) -> None:
    try:
        with tables.open_table(file, Columns(text=column)) as table:
            next(table.rows, None)
    except ColumnError as error:
        raise TlmError(f"{error} For the corpus of fit, the flag is --corpus_column.") from error


def check_outside(corpus: Corpus, workdir: str) -> None:
    """Refuses a corpus that lies where the job writes its own sample and index."""
    paths = [corpus.index.path] if corpus.index else [file.path for file in corpus.files]
    for own in (f"{workdir}/index", f"{workdir}/{SAMPLE_FILE}"):
        if storage.exists(own) and any(model_files.contains(own, path) for path in paths):
            raise TlmError(f"The job would write over its corpus, {own}. Choose another workdir.")


def find(given: Sequence[str], column: str = "") -> Corpus:
    if len(given) == 1 and artifacts.kind_of(storage.resolve(given[0])) == "index":
        return _of_index(given[0])
    files = sources.find_corpus(given)
    if files:
        _check_first_row(files[0], column)
    sizes = (
        f.size * (1 if f.path.lower().endswith(_PLAIN_SUFFIXES) else _COMPRESSION) for f in files
    )
    return Corpus(tuple(given), tuple(files), int(sum(sizes)), column=column)


def _sample_files(corpus: Corpus, text_bytes: int) -> Iterator[str]:
    """The first texts of files from all over the corpus. What one lacks, those after it make up."""
    files = corpus.files
    stride = 1 + len(files) // _MOST_FILES
    spread = files[::stride]
    rest = (file for number, file in enumerate(files) if number % stride)
    taken = 0
    for count, file in enumerate(itertools.chain(spread, rest), 1):
        if taken >= text_bytes:
            return
        due = text_bytes * min(1, count / len(spread))
        with tables.open_table(file, Columns(text=corpus.column)) as table:
            for row in table.rows:
                if row.text:
                    yield row.text
                    taken += len(row.text.encode())
                if taken >= due:
                    break


def _sample_index(index: "Index", text_bytes: int) -> Iterator[str]:
    """The first passages of a few shards, since each that is read must be verified whole."""
    mean_bytes = index.counts["text_bytes"] / len(index.shards)
    count = min(len(index.shards), 2 + int(_SHARDS_READ_IN_PART * text_bytes / mean_bytes))
    numbers = [n * len(index.shards) // count for n in range(count)]
    share = min(1, text_bytes / sum(index.shards[number].text_bytes for number in numbers))
    for number in numbers:
        rows = index.firsts[number] + np.arange(math.ceil(share * index.shards[number].passages))
        yield from index.read(number, rows)["text"].to_pylist()


def _lines(texts: Iterable[str]) -> Iterator[bytes]:
    return (orjson.dumps({"text": text}) + b"\n" for text in texts)


def is_as_read(corpus: Corpus, most_bytes: int, workdir: str) -> bool:
    """Whether the files still have all that the job in `workdir` took from them.

    It reads no more than the job did, so it serves where the plan has no hash of the content.
    """
    if not (corpus.files and most_bytes):
        return True
    if storage.exists(sample := f"{workdir}/{SAMPLE_FILE}"):
        drawn = b"".join(_lines(_sample_files(corpus, most_bytes)))
        return storage.read_bytes(sample).endswith(drawn)  # the task's own texts may come first
    if artifacts.kind_of(f"{workdir}/index") != "index":
        return True
    from tlm_jax.retrieval.index import FORMAT  # Numba is slow to import

    indexed = artifacts.load(f"{workdir}/index", FORMAT, finished=False).inputs["files"]
    return list(indexed) == [SAMPLE_FILE] or indexed == _identities(corpus.files)


def _write(path: str, texts: Iterable[str]) -> None:
    if not notes.reusable(path):
        with notes.writing(path) as file:
            file.writelines(_lines(texts))


def config_values(corpus: Corpus, most_bytes: int, task: Task, workdir: str) -> dict[str, Any]:
    """Those that name the corpus, or a sample of it that is first written into `workdir`."""
    if not corpus.given:
        return {}
    sample = f"{workdir}/{SAMPLE_FILE}"
    own_bytes = sum(map(len, training_texts([task])))
    is_small = min(corpus.text_bytes, most_bytes) < _TIMES_THE_TASK * own_bytes
    if corpus.text_bytes <= most_bytes and not is_small:
        return (
            {"index": corpus.given[0]}
            if corpus.index
            else {"corpus.path": corpus.given, "corpus.text_column": corpus.column}
        )
    if corpus.text_bytes > most_bytes:
        log.info(
            f"The time allows for {most_bytes / 1e6:,.0f} MB of the corpus's "
            f"{corpus.text_bytes / 1e6:,.0f} MB, so it is sampled."
        )
    own = training_texts(
        [sizing.as_queries(task, len(task.splits["train"]) * most_bytes // own_bytes)]
    )
    sampled = (
        _sample_index(corpus.index, most_bytes)
        if corpus.index
        else _sample_files(corpus, most_bytes)
    )
    _write(sample, itertools.chain(own if is_small else (), sampled))
    return {"corpus.path": (sample,)}
