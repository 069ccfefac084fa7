"""A finished RECORDS folder, opened for reading any record by its number."""

import bisect
import dataclasses
import functools
import itertools
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tlm_jax import artifacts, runners, storage
from tlm_jax.data.labels import Scheme
from tlm_jax.errors import TlmError
from tlm_jax.records import tfrecord, vocabulary

FORMAT = artifacts.Format("records", 1, ("external", "tasks", vocabulary.FILE))
INDEX_ENTRY = np.dtype([("offset", "<u8"), ("size", "<u4"), ("tokens", "<u4")])
_OPEN_FILES = 64  # well within the 256 that macOS allows a process
_REMEDY = "Copy the records again, or write them anew with write_records --overwrite."


def index_of(path: str) -> str:
    return path.removesuffix(".tfrecord") + ".index.npy"


class Record(NamedTuple):
    """`label` holds a class, a regression's value or several classes. `in_train` marks a leak."""

    tokens: list[int]
    label: Sequence[float] | None = None
    in_train: bool = False


class Examples(Protocol):
    """Records that can be read in any order, and whose lengths in tokens are known."""

    lengths: np.ndarray

    def __getitem__(self, number: int) -> Record: ...


class InMemory:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self.lengths = np.array([len(record.tokens) for record in records], np.int64)

    def __getitem__(self, number: int) -> Record:
        return self._records[number]


class _OpenFile:
    """Closed once nothing refers to it, so a cache may drop it while another thread reads."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, size: int, offset: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


class RecordFiles:
    """Several TFRecord files as one sequence. Remote ones are cached on this host's disk."""

    def __init__(self, folder: str, files: dict[str, dict[str, Any]]) -> None:
        def fetch(name: str) -> tuple[str, np.ndarray]:
            path, version = f"{folder}/{name}", files[name]["checksum"]
            index = storage.read_array(storage.local_copy(index_of(path), version))
            if (
                index.dtype != INDEX_ENTRY
                or storage.digest(index.tobytes()) != files[name]["index"]
            ):
                raise TlmError(f"{index_of(path)} is corrupt. {_REMEDY}")
            return storage.local_copy(path, version), index

        fetched = list(runners.map_threads(fetch, files, 8))
        self._paths = [path for path, _ in fetched]
        self._index = np.concatenate([np.empty(0, INDEX_ENTRY), *(index for _, index in fetched)])
        self._firsts = [0, *itertools.accumulate(len(index) for _, index in fetched)]
        self._open = functools.lru_cache(_OPEN_FILES)(_OpenFile)
        self.lengths = self._index["tokens"]

    def __getitem__(self, number: int) -> Record:
        file = bisect.bisect_right(self._firsts, number) - 1
        offset, size, _ = self._index.item(number)
        data = self._open(self._paths[file]).read(size, offset).ljust(1)  # none is truncation too
        try:
            features = tfrecord.decode(next(tfrecord.payloads(data)))
        except tfrecord.DamagedRecordError as error:
            place = number - self._firsts[file]
            raise TlmError(f"{self._paths[file]}: record {place} {error}. {_REMEDY}") from error
        return Record(features["input_ids"], features.get("label"), "in_train" in features)


@dataclasses.dataclass(frozen=True)
class TaskRecords:
    """`unseen` are the labels that only dev or test have. `counts` are of train, by class."""

    name: str
    fingerprint: str
    columns: dict[str, str]
    scheme: Scheme
    unseen: tuple[str, ...]
    counts: tuple[int, ...]
    splits: dict[str, Examples]


class Records:
    def __init__(self, path: storage.PathLike) -> None:
        folder = artifacts.load(path, FORMAT)
        self.path, self.fingerprint, self.counts = folder.path, folder.fingerprint, folder.counts
        self.vocabulary = vocabulary.load_stored(self.path, self.counts["vocabulary"])

    def verify(self) -> None:
        """Finds a damaged file now, and not hours into a run."""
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
        return RecordFiles(self.path, {n: files[n] for n in files if n.startswith(prefix)})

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
                Scheme.from_json(task["scheme"]),
                tuple(task["unseen_labels"]),
                tuple(task["class_counts"]),
                {split: self._files(f"tasks/{name}/{split}-") for split in task["examples"]},
            )
            for name, task in self.counts["tasks"].items()
        ]
