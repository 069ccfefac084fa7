"""Opens a finished RECORDS folder, and reads any record by its number."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tlm_jax import kinds
from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read.tasks.row_facts import WEIGHT, RowFacts
from tlm_jax.records import (
    bulk_reading,
    originals,
    ragged,
    stored_vocabulary,
    tfrecord,
    vocabulary,
    word_vectors,
)
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store import artifacts, migrations, runners, storage

FORMAT = artifacts.Format(
    "records",
    version=migrations.version_of("records"),
    owns=("external", "tasks", vocabulary.FILE, word_vectors.FILE),
    numbered=r"(external/part-\d{5,}|tasks/.+/(train|dev|test))-\d{5,}\.(tfrecord|index\.npy)",
    counted=(
        *("vocabulary", "vocabulary_size", "external.records", "external.tokens", "selections"),
        *(f"files.*.{key}" for key in ("bytes", "checksum", "index")),
        *(f"tasks.*.{key}" for key in ("scheme", "fingerprint", "columns", "examples")),
        *(f"tasks.*.{key}" for key in ("unseen_labels", "class_counts", "unknown_share")),
    ),
)
INDEX_ENTRY = np.dtype([("offset", "<u8"), ("size", "<u4"), ("tokens", "<u4")])
_RECORDS_AT_ONCE = 2048
_REMEDY = "Copy the records again, or write them anew with write_records --overwrite."


def index_of(path: str) -> str:
    return path.removesuffix(".tfrecord") + ".index.npy"


class Record(NamedTuple):
    """Holds one example. Its `label` is a class, a regression's value or several classes."""

    tokens: list[int]
    label: Sequence[float] | None = None


class Examples(Protocol):
    """Gives records in any order, and knows their lengths in tokens without reading them."""

    lengths: np.ndarray

    def __getitem__(self, number: int) -> Record: ...

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        """Returns the int32 tokens of these records and, if `labelled`, their labels."""


def _read_singly(
    examples: Examples, numbers: np.ndarray, labelled: bool
) -> tuple[Ragged, Ragged | None]:
    records = [examples[number] for number in numbers.tolist()]
    tokens = Ragged.of([record.tokens for record in records], np.int32)
    if not labelled:
        return tokens, None
    labels = [record.label for record in records if record.label is not None]
    assert len(labels) == len(records)
    return tokens, Ragged.of(labels, np.float64)


def _in_runs(examples: Examples) -> list[np.ndarray]:
    count = len(examples.lengths)
    return np.split(np.arange(count), range(_RECORDS_AT_ONCE, count, _RECORDS_AT_ONCE))


def _columns(examples: Examples, labelled: bool) -> Iterator[list[Any]]:
    """Yields the label of each record if `labelled`, and otherwise its tokens."""
    for run in _in_runs(examples):
        tokens, labels = examples.read(run, labelled=labelled)
        column = tokens if labels is None else labels
        yield from (each.tolist() for each in np.split(column.values, column.starts[1:]))


class InMemory:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self.lengths = np.array([len(record.tokens) for record in records], np.int64)

    def __getitem__(self, number: int) -> Record:
        return self._records[number]

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        return _read_singly(self, numbers, labelled)


class Preloaded:
    """Decodes all of some labelled examples at the first `read`, and keeps them in memory."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self.lengths = examples.lengths

    def __getitem__(self, number: int) -> Record:
        return self._examples[number]

    @functools.cached_property
    def _columns(self) -> list[tuple[Ragged, np.ndarray]]:
        """Returns the tokens and the labels, each with its starts."""
        decoded = [self._examples.read(run, labelled=True) for run in _in_runs(self._examples)]
        columns = [Ragged.joined(column) for column in zip(*decoded, strict=True)]
        return [(column, column.starts) for column in columns]

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        tokens, labels = (
            ragged.gather(column.values, starts[numbers], column.lengths[numbers])
            for column, starts in self._columns
        )
        return tokens, labels if labelled else None


def _fetch(path: str, facts: dict[str, Any]) -> tuple[str, np.ndarray]:
    """Returns a TFRecord file's local path, and its index, checked by the manifest's `facts`."""
    try:
        index = storage.read_array(storage.local_copy(index_of(path)))
        local_path = storage.local_copy(path)
    except FileNotFoundError as error:
        raise TlmError(f"{path} or its index is missing. {_REMEDY}") from error
    if index.dtype != INDEX_ENTRY or storage.digest(index.tobytes()) != facts["index"]:
        raise TlmError(f"{index_of(path)} is corrupt. {_REMEDY}")
    return local_path, index


class RecordFiles:
    """Reads several TFRecord files as one sequence. Remote ones are cached on the local disk."""

    def __init__(self, folder: str, files: dict[str, dict[str, Any]]) -> None:
        def fetch(name: str) -> tuple[str, np.ndarray]:
            return _fetch(f"{folder}/{name}", files[name])

        fetched = list(runners.map_threads(fetch, files, 8))
        indexes = [index for _, index in fetched]
        self._paths = [path for path, _ in fetched]
        self._mapped = bulk_reading.MappedFiles(self._paths)
        self._index = np.concatenate([np.empty(0, INDEX_ENTRY), *indexes])
        self._firsts = np.cumsum([0, *map(len, indexes)])  # each file's first record
        self.lengths = self._index["tokens"]

    def __getitem__(self, number: int) -> Record:
        file = self._firsts.searchsorted(number, "right") - 1
        offset, size, _ = self._index.item(number)
        with open(self._paths[file], "rb", buffering=0) as opened:
            opened.seek(offset)
            data = opened.read(size)
        try:
            features = tfrecord.decode(tfrecord.first_payload(data))
        except tfrecord.DamagedRecordError as error:
            place = number - self._firsts[file]
            raise TlmError(f"{self._paths[file]}: record {place} {error}. {_REMEDY}") from error
        return Record(features["input_ids"], features.get("label"))

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        entries = self._index.take(numbers)
        files = self._firsts.searchsorted(numbers, "right") - 1
        sizes = entries["size"].astype(np.int64)
        data = self._mapped.gather(files, entries["offset"].astype(np.int64), sizes)
        if data is not None:
            with contextlib.suppress(bulk_reading.UnusualRecordError):
                return bulk_reading.decode(data, sizes, labelled)
        return _read_singly(self, numbers, labelled)  # which names the record, if one is damaged


@dataclasses.dataclass(frozen=True)
class TaskRecords:
    """Holds one task's splits, and what the manifest says of the task.

    Attributes:
        unseen: the labels that only dev or test have.
        counts: the training examples of each class.
        reading: how the task's files were read. It is empty if the manifest does not say.
        facts: the groups, dates and weights of the splits that have any.
    """

    name: str
    fingerprint: str
    columns: dict[str, str]
    scheme: Scheme
    unseen: tuple[str, ...]
    counts: tuple[int, ...]
    splits: dict[str, Examples]
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    facts: dict[str, RowFacts] = dataclasses.field(default_factory=dict)

    @property
    def weights(self) -> np.ndarray | None:
        """Those of the training rows, if they have any."""
        return self.facts.get("train", {}).get(WEIGHT)

    def labels(self, split: str) -> list[list[float]]:
        """Returns each record's label, or an empty list if the split has no labels."""
        examples = self.splits[split]
        if examples[0].label is None:
            return []
        labels = _columns(examples, labelled=True)
        return [list(map(int, each)) for each in labels] if self.scheme.labels else list(labels)


class Records:
    def __init__(self, path: storage.PathLike) -> None:
        folder = artifacts.load(path, FORMAT)
        self._folder = folder
        self.path = folder.path
        self.fingerprint = folder.fingerprint
        self.counts = folder.counts
        self.vocabulary = stored_vocabulary.load(folder, self.counts["vocabulary"])

    def verify(self) -> None:
        """Finds a damaged file now, and not hours into a run."""
        if self.vector_size:
            self.read_vectors()
        self._folder.verify(map(index_of, self.counts["files"]))
        self._folder.verify(name for name in self._folder.checksums if name.endswith(".parquet"))
        for name, facts in self.counts["files"].items():
            path = f"{self.path}/{name}"
            if not storage.exists(path):
                raise TlmError(f"{path} is missing. {_REMEDY}")
            if (size := storage.size(path)) < facts["bytes"]:
                raise TlmError(f"{path} is truncated: {size} of {facts['bytes']} bytes. {_REMEDY}")
            if storage.checksum(path) != facts["checksum"]:
                raise TlmError(f"{path} is corrupt: its checksum does not match. {_REMEDY}")

    def _files(self, prefix: str) -> RecordFiles:
        files = self.counts["files"]
        chosen = {name: facts for name, facts in files.items() if name.startswith(prefix)}
        self._folder.verify(map(index_of, chosen))
        return RecordFiles(self.path, chosen)

    def _expecting_keys(self) -> contextlib.AbstractContextManager[None]:
        return storage.expecting_keys(f"{self.path}/{artifacts.MANIFEST}")

    def _scheme(self, task: dict[str, Any]) -> Scheme:
        with self._expecting_keys():
            return kinds.from_json(task["scheme"])

    def _facts(self, task: str, splits: Iterable[str]) -> dict[str, RowFacts]:
        names = {split: originals.facts_file(task, split) for split in splits}
        return {
            split: originals.facts_from_bytes(self._folder.read(name))
            for split, name in names.items()
            if name in self._folder.checksums
        }

    @functools.cached_property
    def external(self) -> RecordFiles:
        return self._files("external/")

    @functools.cached_property
    def tasks(self) -> list[TaskRecords]:
        return [
            TaskRecords(
                name,
                task["fingerprint"],
                task["columns"],
                self._scheme(task),
                tuple(task["unseen_labels"]),
                tuple(task["class_counts"]),
                {split: self._files(f"tasks/{name}/{split}-") for split in task["examples"]},
                task.get("reading", {}),
                self._facts(name, task["examples"]),
            )
            for name, task in self.counts["tasks"].items()
        ]

    @property
    def vector_size(self) -> int:
        return self.counts.get("vectors", {}).get("size", 0)

    def read_vectors(self) -> word_vectors.WordVectors:
        with self._expecting_keys():
            checksum = self.counts["vectors"]["checksum"]
        return word_vectors.WordVectors.load(self._folder, checksum)

    def texts(self, task: TaskRecords, split: str) -> list[TextOrPair]:
        """Returns a split's texts as the user gave them, or decoded if only tokens were kept."""
        if (table := self.originals(task, split)) is not None:
            return originals.texts(table)
        decode = self.vocabulary.tokenizer.decode
        texts: list[TextOrPair] = []
        for tokens in _columns(task.splits[split], labelled=False):
            middle = tokens.index(self.vocabulary.sep)
            first = decode(tokens[:middle])
            texts.append((first, decode(tokens[middle:])) if task.scheme.paired else first)
        return texts

    def labels(self, task: TaskRecords, split: str) -> Sequence[Sequence[float]]:
        """Returns a split's encoded labels, if any. The records have spans only as tags."""
        if not task.scheme.marks_spans:
            return task.labels(split)
        whole = dataclasses.replace(task.scheme, labels=task.scheme.labels + task.unseen)
        return whole.encode(originals.spans(self.originals(task, split)))[0]

    def originals(self, task: TaskRecords, split: str) -> pa.Table | None:
        """Returns the rows as the user gave them, or None if the folder does not have them."""
        name = originals.file_name(task.name, split)
        if name not in self._folder.checksums:
            return None
        return originals.from_bytes(self._folder.read(name))

    def originals_checksum(self, task: TaskRecords, split: str) -> str:
        """Returns the checksum of those rows, which also covers their files and lines."""
        return self._folder.checksums.get(originals.file_name(task.name, split), "")

    def train_split(self, task: int) -> Examples:
        return self.tasks[task].splits["train"]
