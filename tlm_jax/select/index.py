"""Opens a finished INDEX for reading. Passages are numbered through the shards, from 0."""

import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.select import shards
from tlm_jax.select.analyser import Analyser
from tlm_jax.store import artifacts, migrations, storage

_READ_AT_ONCE = 16_384
_PASSAGES_A_DOCUMENT = 128  # a longer one counts as several, or a few books would share no words
ANALYSER_FILE = "analyser.bin"
_SIZES = ("passages", "terms", "text_bytes")
FORMAT = artifacts.Format(
    "index",
    version=migrations.version_of("index"),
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


def documents(tables: Iterable[pa.Table]) -> Iterator[str]:
    """Yields the passages of `tables`, with those of one row of the corpus joined."""
    passages = (passage for rows in tables for passage in rows.to_pylist())
    for _, same in itertools.groupby(passages, lambda row: (row["source"], row["row"])):
        texts = [passage["text"] for passage in same]
        for start in range(0, len(texts), _PASSAGES_A_DOCUMENT):
            yield "\n".join(texts[start : start + _PASSAGES_A_DOCUMENT])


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
        """Returns the passages of one shard that have the sorted `numbers`."""
        positions = numbers.astype(np.int64) - self.firsts[shard]
        return shards.passages(self._file(shard, shards.PASSAGES), positions)

    def text(self, number: int) -> str:
        shard = int(np.searchsorted(self.firsts, number, "right")) - 1
        return self.read(shard, np.array([number]))["text"][0].as_py()

    def texts(self) -> Iterator[str]:
        for shard, (first, end) in enumerate(itertools.pairwise(self.firsts)):
            yield from self.read(shard, np.arange(first, end))["text"].to_pylist()

    def rows_at(self, numbers: np.ndarray) -> Iterator[pa.Table]:
        """Yields the text, source and row of the passages that have the sorted `numbers`."""
        by_shard = np.split(numbers, numbers.searchsorted(self.firsts[1:-1]))
        for shard, its_numbers in enumerate(by_shard):
            for start in range(0, len(its_numbers), _READ_AT_ONCE):
                yield self.read(shard, its_numbers[start : start + _READ_AT_ONCE])

    def texts_at(self, numbers: np.ndarray) -> Iterator[pa.Array]:
        """Yields the passages that have the sorted `numbers`, a few MB at a time."""
        return (rows["text"].combine_chunks() for rows in self.rows_at(numbers))

    def sample(self, text_bytes: int) -> np.ndarray:
        """Returns the number of every n-th passage, for about so many bytes or all there are."""
        return np.arange(0, self.passages, -(-self.counts["text_bytes"] // text_bytes))
