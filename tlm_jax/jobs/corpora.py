"""The unlabelled text of a job: files and INDEXes, of which the time may allow only a sample."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.jobs import preparation
from tlm_jax.model.runs.run import SAMPLE_FILE
from tlm_jax.read import model_files, sources, tables
from tlm_jax.read.columns import ColumnError, Columns
from tlm_jax.read.files import File
from tlm_jax.read.tasks.reading import Task, training_texts
from tlm_jax.store import artifacts, checksums, notes, runners, storage
from tlm_jax.store.progress import log

if TYPE_CHECKING:
    from tlm_jax.select.index import Index

_PLAIN_SUFFIXES = (".txt", ".text", ".md", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson")
_COMPRESSION = 3.5  # about how much more text a file of any other kind holds
_SHARDS_READ_IN_PART = 4  # for each shard's worth of a sample
_MOST_FILES = 64  # that a sample is drawn from
_CHECKED_BYTES_A_MINUTE = 500e6  # a slow disk reads them in a twentieth of it
_BYTES_FOR_A_FILE = 200e3  # as long as it takes to open one, or to ask a bucket for its checksum
# A smaller corpus is joined by the training texts, or its words would lack theirs.
_TIMES_THE_TASK = 10


@dataclasses.dataclass(frozen=True)
class Corpus:
    """`given` is what the user named. Each stands for some of the `files`, or for an index."""

    given: tuple[str, ...] = ()
    files: tuple[File, ...] = ()
    indexes: "tuple[Index, ...]" = ()
    columns: Columns = dataclasses.field(default_factory=Columns)

    @property
    def text_bytes(self) -> int:
        return _text_bytes(self.files) + sum(index.counts["text_bytes"] for index in self.indexes)

    @property
    def listing(self) -> str:
        """Its names and sizes, which are cheap to know even for the largest corpus."""
        parts = [f"the index {index.fingerprint}" for index in self.indexes]
        if listing := [(file.name, file.size) for file in self.files]:
            digest = storage.digest([listing, self.columns.text])
            parts.append(f"{len(listing)} files, listed with hash {digest}")
        return " and ".join(parts) or "none"

    def content(self, minutes: float) -> str | None:
        """Returns a hash of the files, unless reading them would take much of those minutes."""
        local_bytes = sum(file.size for file in self.files if not storage.is_remote(file.path))
        cost = local_bytes + _BYTES_FOR_A_FILE * len(self.files)
        if not self.files or cost > _CHECKED_BYTES_A_MINUTE * minutes:
            return None
        return storage.digest(_identities(self.files))

    def digest_of_sample(self, most_bytes: int) -> str:
        """Returns a hash of as much as a job with so large a sample reads."""
        digest = hashlib.sha256()
        for line in _lines(_sample(self, most_bytes)):
            digest.update(line)
        return digest.hexdigest()


def _identities(files: Sequence[File]) -> dict[str, str]:
    found = runners.map_threads(sources.identity, files, checksums.THREADS)
    return {file.name: identity for file, identity in zip(files, found, strict=True)}


def _text_bytes(files: Iterable[File]) -> int:
    """Returns about how much text the files hold."""
    return int(
        sum(
            f.size * (1 if f.path.lower().endswith(_PLAIN_SUFFIXES) else _COMPRESSION)
            for f in files
        )
    )


def _is_index(source: str) -> bool:
    return artifacts.kind_of(storage.resolve(source)) == "index"


def _open_index(path: str) -> "Index":
    from tlm_jax.select.index import Index  # Numba is slow to import

    return Index(path)


def _check_first_row(file: File, columns: Columns) -> None:
    try:
        with tables.open_table(file, columns) as table:
            next(table.rows, None)
    except ColumnError as error:
        raise TlmError(
            f"{error} For the corpus of fit, the flag is --corpus_column, and for that of a config "
            "the key is corpus.text_column."
        ) from error


def check_outside(corpus: Corpus, workdir: str) -> None:
    """Refuses a corpus that lies where the job writes its own sample and index."""
    paths = [index.path for index in corpus.indexes] + [file.path for file in corpus.files]
    for own in (f"{workdir}/index", f"{workdir}/{SAMPLE_FILE}"):
        if storage.exists(own) and any(model_files.contains(own, path) for path in paths):
            raise TlmError(f"The job would write over its corpus, {own}. Choose another workdir.")


def find(settings: Settings) -> Corpus:
    """Returns the corpus that the settings name. `corpus.path` may name INDEXes too."""
    options = settings.corpus
    given = () if settings.records else (settings.index,) if settings.index else options.path
    columns = Columns(text=options.text_column, encoding=options.encoding, sheet=options.sheet)
    given = tuple(dict.fromkeys(given))
    paths = [source for source in given if _is_index(source)]
    files = sources.find_corpus([source for source in given if source not in paths])
    if files:
        _check_first_row(files[0], columns)
    return Corpus(given, tuple(files), tuple(map(_open_index, paths)), columns)


def _sample_files(files: Sequence[File], columns: Columns, text_bytes: int) -> Iterator[str]:
    """Yields the first texts of files all over the corpus. What one lacks, later ones make up."""
    stride = 1 + len(files) // _MOST_FILES
    spread = files[::stride]
    rest = (file for number, file in enumerate(files) if number % stride)
    taken = 0
    for count, file in enumerate(itertools.chain(spread, rest), 1):
        if taken >= text_bytes:
            return
        due = text_bytes * min(1, count / len(spread))
        with tables.open_table(file, columns) as table:
            for row in table.rows:
                if row.text:
                    yield row.text
                    taken += len(row.text.encode())
                if taken >= due:
                    break


def _sample_index(index: "Index", text_bytes: int) -> Iterator[str]:
    """Yields the first passages of a few shards, since each that is read must be verified whole."""
    mean_bytes = index.counts["text_bytes"] / len(index.shards)
    count = min(len(index.shards), 2 + int(_SHARDS_READ_IN_PART * text_bytes / mean_bytes))
    numbers = [n * len(index.shards) // count for n in range(count)]
    share = min(1, text_bytes / sum(index.shards[number].text_bytes for number in numbers))
    for number in numbers:
        rows = index.firsts[number] + np.arange(math.ceil(share * index.shards[number].passages))
        yield from index.read(number, rows)["text"].to_pylist()


def _sample(corpus: Corpus, text_bytes: int) -> Iterator[str]:
    """Gives each source that was named an equal share, and what a small one leaves to the rest."""
    parts = [
        (its.counts["text_bytes"], functools.partial(_sample_index, its)) for its in corpus.indexes
    ]
    unread = {file.path for file in corpus.files}
    named = (sources.find(source, corpus=True) for source in corpus.given if not _is_index(source))
    for files in sorted(named, key=_text_bytes):
        own = [file for file in files if file.path in unread]  # a larger source may have them too
        unread -= {file.path for file in own}
        parts.append((_text_bytes(own), functools.partial(_sample_files, own, corpus.columns)))
    for number, (_, read) in enumerate(sorted(parts, key=lambda part: part[0])):
        for text in read(max(0, text_bytes) // (len(parts) - number)):
            text_bytes -= len(text.encode())
            yield text


def _lines(texts: Iterable[str]) -> Iterator[bytes]:
    return (orjson.dumps({"text": text}) + b"\n" for text in texts)


def is_as_read(corpus: Corpus, most_bytes: int, workdir: str) -> bool:
    """Returns whether the files still have all that the job in `workdir` took from them.

    It serves for a `fit.json` of version 2 or lower that has no hash of the corpus.
    """
    if not (corpus.files and most_bytes):
        return True
    if storage.exists(sample := f"{workdir}/{SAMPLE_FILE}"):
        drawn = b"".join(_lines(_sample_files(corpus.files, corpus.columns, most_bytes)))
        return storage.read_bytes(sample).endswith(drawn)  # the task's own texts may come first
    if artifacts.kind_of(f"{workdir}/index") != "index":
        return True
    from tlm_jax.select.index import FORMAT  # Numba is slow to import

    indexed = artifacts.load(f"{workdir}/index", FORMAT, finished=False).inputs["files"]
    return list(indexed) == [SAMPLE_FILE] or indexed == _identities(corpus.files)


def _write(path: str, texts: Iterable[str]) -> None:
    if not notes.reusable(path):
        with notes.writing(path) as file:
            file.writelines(_lines(texts))


def config_values(
    corpus: Corpus, most_bytes: int, tasks: Sequence[Task], workdir: str
) -> dict[str, Any]:
    """Returns the values that name the corpus, or a sample that is first written in `workdir`.

    The training texts of `tasks` join a corpus that is too small to give their words vectors.
    """
    if not corpus.given:
        return {}
    sample = f"{workdir}/{SAMPLE_FILE}"
    own_bytes = sum(map(len, training_texts(tasks)))
    is_small = min(corpus.text_bytes, most_bytes) < _TIMES_THE_TASK * own_bytes
    is_mixed = corpus.indexes and len(corpus.given) > 1
    if corpus.text_bytes <= most_bytes and not (is_small or is_mixed):
        return {"index": corpus.indexes[0].path} if corpus.indexes else {}
    if corpus.text_bytes > most_bytes:
        log.info(
            f"The time allows for {most_bytes / 1e6:,.0f} MB of the corpus's "
            f"{corpus.text_bytes / 1e6:,.0f} MB, so it is sampled."
        )
    own: Iterable[str] = ()
    if is_small:
        rows = sum(len(task.splits["train"]) for task in tasks) * most_bytes // own_bytes
        own = training_texts(preparation.as_queries(tasks, rows // len(tasks)))
    _write(sample, itertools.chain(own, _sample(corpus, most_bytes)))
    plain = dict.fromkeys(("index", "corpus.text_column", "corpus.encoding", "corpus.sheet"), "")
    return plain | {"corpus.path": (sample,)}
