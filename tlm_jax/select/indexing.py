"""Indexes one part of a corpus: a large file, or a few small ones.

Parts are what Beam's workers share out. Shards are named after the content of their part, so
those that exist are the ones that a killed or extended build need not make again.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from tlm_jax.errors import TlmError
from tlm_jax.read import tables
from tlm_jax.read.columns import ColumnError, Columns
from tlm_jax.read.files import File, UnreadableFileError
from tlm_jax.select import index, shards
from tlm_jax.select.analyser import Analyser
from tlm_jax.store import artifacts, notes, storage
from tlm_jax.store.progress import log

CorpusPart = dict[File, str]  # each file, and the identity of its content

_ROW_BYTES = 64  # what a row costs beside its text, so that tiny rows fill a shard too
_ROWS = pa.schema({"text": pa.large_string(), "source": pa.string(), "row": pa.int64()})
_BATCH_BYTES = 1 << 20


class Chunk(NamedTuple):
    """Holds the rows of one shard."""

    name: str
    rows: pa.Table


class EndOfPart(NamedTuple):
    """Follows the last chunk of a part."""

    part: CorpusPart
    shard_names: list[str]
    skipped: dict[str, str]


class _BadFileError(Exception):
    def __init__(self, file: File, reason: str) -> None:
        self.file = file
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Indexer:
    path: str
    columns: Columns
    max_words: int
    shard_bytes: int
    skip_bad_files: bool

    @property
    def folder(self) -> str:
        return f"{self.path}/shards"

    def _key(self, part: CorpusPart) -> str:
        return storage.digest([self.shard_bytes, [(file.name, part[file]) for file in part]])

    def receipt(self, part: CorpusPart) -> str:
        """Returns the path of the file that lists a finished part's shards."""
        return f"{self.folder}/{self._key(part)}.json"

    def is_done(self, part: CorpusPart) -> bool:
        receipt = self.receipt(part)
        return notes.reusable(receipt) and all(
            shards.is_stored(self.folder, shard["name"])
            for shard in storage.read_json(receipt)["shards"]
        )

    def analyser(self) -> Analyser:
        return index.load_analyser(artifacts.load(self.path, index.FORMAT, finished=False))

    def failure_note(self, file_name: str) -> str:
        """Returns the path of the note that lets a build go on once that file is mended."""
        return f"{self.folder}/unreadable-{storage.digest(file_name)}.json"

    def _batches(self, file: File) -> Iterator[pa.RecordBatch]:
        texts: list[str] = []
        numbers: list[int] = []
        empty = 0
        first_empty = 0
        size = 0
        limit = min(_BATCH_BYTES, self.shard_bytes // 4)
        try:
            with tables.open_table(file, self.columns) as table:
                for number, (line, text, _, _) in enumerate(table.rows):
                    if text:
                        texts.append(text)
                        numbers.append(number)
                        size += len(text) + _ROW_BYTES
                    else:
                        empty += 1
                        first_empty = first_empty or line
                    if size >= limit and texts:
                        yield pa.record_batch([texts, [file.name] * len(texts), numbers], _ROWS)
                        texts = []
                        numbers = []
                        size = 0
        except (UnreadableFileError, ColumnError) as error:
            raise _BadFileError(file, str(error)) from error
        if empty and table.columns["text"] != tables.EACH_LINE:
            message = "%s: left out %d rows with no text, the first at line %d."
            log.warning(message, file.path, empty, first_empty)
        if texts:
            yield pa.record_batch([texts, [file.name] * len(texts), numbers], _ROWS)

    def _tables(self, files: Iterable[File]) -> Iterator[pa.Table]:
        batches = []
        size = 0
        for file in files:
            for batch in self._batches(file):
                batches.append(batch)
                size += batch.nbytes
                if size >= self.shard_bytes:
                    yield pa.Table.from_batches(batches)
                    batches = []
                    size = 0
        if batches:
            yield pa.Table.from_batches(batches)

    def read(self, part: CorpusPart) -> Iterator[Chunk | EndOfPart]:
        """Streams a part. A skipped file is left out whole, wherever the damage is in it."""
        readable = dict(part)
        skipped: dict[str, str] = {}
        while True:
            names: list[str] = []
            try:
                for rows in self._tables(readable):
                    names.append(f"{self._key(readable)}-{len(names):05d}")
                    yield Chunk(names[-1], rows)
            except _BadFileError as bad:
                if not self.skip_bad_files:
                    storage.write_json(self.failure_note(bad.file.name), bad.file.name)
                    raise TlmError(
                        f"{bad.reason} The finished shards are kept. Mend or remove the file and "
                        "run again, or pass --skip_bad_files (corpus.skip_bad_files)."
                    ) from bad
                log.warning("Skipping a file. %s", bad.reason)
                skipped[bad.file.name] = bad.reason.replace(bad.file.path, bad.file.name)
                del readable[bad.file]
            else:
                yield EndOfPart(part, names, skipped)
                return

    def write(self, item: Chunk | EndOfPart, analyser: Analyser) -> shards.Shard | EndOfPart:
        if isinstance(item, EndOfPart):
            return item
        return shards.write(self.folder, item.name, item.rows, analyser, self.max_words)

    def record(
        self, results: Iterable[shards.Shard | EndOfPart]
    ) -> Iterator[shards.Shard | EndOfPart]:
        """Passes results on, and writes each part's receipt once its shards are stored."""
        written: dict[str, shards.Shard] = {}
        for result in results:
            if isinstance(result, EndOfPart):
                listed = [dataclasses.asdict(written.pop(name)) for name in result.shard_names]
                receipt = {"shards": listed, "skipped": result.skipped}
                notes.write_json(self.receipt(result.part), receipt)
            else:
                written[result.name] = result
            yield result

    def __call__(self, part: CorpusPart) -> None:
        """Indexes a part on this thread."""
        analyser = self.analyser()
        for _ in self.record(self.write(item, analyser) for item in self.read(part)):
            pass
