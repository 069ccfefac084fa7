"""A finished INDEX, opened for reading. Passages are numbered through the shards, from 0."""

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.retrieval import shards
from tlm_jax.retrieval.analyser import Analyser

_READ_AT_ONCE = 16_384
ANALYSER_FILE = "analyser.bin"
_SIZES = ("passages", "terms", "text_bytes")
FORMAT = artifacts.Format(
    "index",
    version=2,  # It has checksums, and its analyser may know clusters. Version 1 is read as it is.
    owns=("shards", ANALYSER_FILE),
    numbered=r"shards/(unreadable-)?[0-9a-f]{16}(-\d{5,})?\.(arrow|parquet|json)",
    counted=(*_SIZES, "files", "skipped", *(f"shards.*.{key}" for key in ("name", *_SIZES))),
)


def load_analyser(folder: artifacts.Folder) -> Analyser:
    try:
        return Analyser.from_bytes(folder.read(ANALYSER_FILE))
    except zlib.error as error:
        remedy = FORMAT.remedy(folder.path)
        raise TlmError(f"{folder.path}/{ANALYSER_FILE} is damaged. {remedy}") from error


class Index:
    def __init__(self, path: storage.PathLike) -> None:
        folder = artifacts.load(path, FORMAT)
        self._verified = functools.cache(folder.verified)  # each file once, when it is first read
        self._folder = folder
        self.path = folder.path
        self.counts = folder.counts
        self.shards = [shards.Shard(**shard) for shard in self.counts["shards"]]
        self.firsts = [0, *itertools.accumulate(shard.passages for shard in self.shards)]
        self.passages: int = self.counts["passages"]
        self.mean_length: float = self.counts["terms"] / self.passages
        # The order of the files settles ties. How they were cut into shards changes nothing.
        self.fingerprint = storage.digest([folder.fingerprint, self.counts["files"]])

    @functools.cached_property
    def analyser(self) -> Analyser:
        return load_analyser(self._folder)

    def _file(self, shard: int, suffix: str) -> str:
        return self._verified(f"shards/{self.shards[shard].name}{suffix}")

    def segments(
        self, shard: int, fields: Sequence[str] = shards.Segment._fields
    ) -> list[shards.Segment]:
        return shards.segments(self._file(shard, shards.POSTINGS), fields)

    def all_segments(self, *fields: str) -> Iterator[shards.Segment]:
        for shard in range(len(self.shards)):
            yield from self.segments(shard, fields)

    def read(self, shard: int, numbers: np.ndarray) -> pa.Table:
        """The passages of one shard that have the sorted `numbers`."""
        positions = numbers.astype(np.int64) - self.firsts[shard]
        return shards.passages(self._file(shard, shards.PASSAGES), positions)

    def text(self, number: int) -> str:
        shard = int(np.searchsorted(self.firsts, number, "right")) - 1
        return self.read(shard, np.array([number]))["text"][0].as_py()

    def texts(self) -> Iterator[str]:
        for shard, (first, end) in enumerate(itertools.pairwise(self.firsts)):
            yield from self.read(shard, np.arange(first, end))["text"].to_pylist()

    def texts_at(self, numbers: np.ndarray) -> Iterator[pa.Array]:
        """Yields the passages that have the sorted `numbers`, a few MB at a time."""
        for shard, its_numbers in enumerate(
            np.split(numbers, numbers.searchsorted(self.firsts[1:-1]))
        ):
            for start in range(0, len(its_numbers), _READ_AT_ONCE):
                rows = self.read(shard, its_numbers[start : start + _READ_AT_ONCE])
                yield rows["text"].combine_chunks()

    def sample(self, text_bytes: int) -> np.ndarray:
        """Returns the number of every n-th passage, for about so many bytes or all there are."""
        return np.arange(0, self.passages, -(-self.counts["text_bytes"] // text_bytes))
