"""Writes and reads a shard: `NAME.parquet` holds its passages, and `NAME.arrow` their postings."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tlm_jax.errors import TlmError
from tlm_jax.select import text_kernels
from tlm_jax.select.analyser import Analyser, buffers
from tlm_jax.store import notes, storage

POSTINGS = ".arrow"
PASSAGES = ".parquet"
SUFFIXES = (POSTINGS, PASSAGES)
SEGMENT_PASSAGES = 1 << 16  # so that a posting fits in 32 bits
_ROW_GROUP_PASSAGES = 2048  # a selection decompresses only the groups that it needs


class Segment(NamedTuple):
    """Holds the postings of up to 65,536 passages. A field that was not asked for is empty."""

    terms: np.ndarray  # uint64 hashes, sorted
    starts: np.ndarray  # uint32, where each term's postings start, and then their end
    postings: np.ndarray  # uint32, `passage << 16 | count`, by term and then by passage
    lengths: np.ndarray  # uint32, terms in each passage
    hashes: np.ndarray  # uint64, of each passage's text

    def find(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each term's postings start and end. An absent term has none."""
        first = np.searchsorted(self.terms, terms)
        after = first
        if len(self.terms):
            after = np.where(self.terms.take(first, mode="clip") == terms, first + 1, first)
        return self.starts[first], self.starts[after]


_TYPES = (pa.uint64(), pa.uint32(), pa.uint32(), pa.uint32(), pa.uint64())
_SCHEMA = pa.schema(zip(Segment._fields, map(pa.large_list, _TYPES), strict=True))


@dataclasses.dataclass(frozen=True)
class Shard:
    name: str
    passages: int
    terms: int
    text_bytes: int


def _invert(passages: pa.Array, analyser: Analyser) -> Segment:
    data, offsets = buffers(passages)
    slot_bits = max(10, int(offsets[-1] - offsets[0]).bit_length() - 6)
    while True:
        terms, numbers, postings, lengths = text_kernels.count_terms(
            data, offsets, analyser.table, slot_bits
        )
        if len(lengths):
            break
        slot_bits += 2
    order = np.argsort(terms)
    starts, postings = text_kernels.group_postings(order, numbers, postings)
    return Segment(terms[order], starts, postings, lengths, text_kernels.text_hashes(data, offsets))


def is_stored(folder: str, name: str) -> bool:
    return notes.reusable(*(f"{folder}/{name}{suffix}" for suffix in SUFFIXES))


def write(folder: str, name: str, rows: pa.Table, analyser: Analyser, max_words: int) -> Shard:
    """Cuts `rows` (text, source, row) into passages and indexes them, unless that is done."""
    path = f"{folder}/{name}{POSTINGS}"
    if is_stored(folder, name):
        with _opened(path) as file:
            return Shard(name, **json.loads(pa.ipc.open_file(file).schema.metadata[b"counts"]))
    data, offsets, owners = text_kernels.cut_passages(
        *buffers(rows["text"].combine_chunks()), analyser.table, max_words
    )
    texts = pa.LargeStringArray.from_buffers(len(owners), pa.py_buffer(offsets), pa.py_buffer(data))
    with notes.writing(f"{folder}/{name}{PASSAGES}") as file:
        pq.write_table(
            rows.drop_columns("text").take(owners).add_column(0, "text", texts),
            file,
            row_group_size=_ROW_GROUP_PASSAGES,
            compression="zstd",
            compression_level=1,
            use_dictionary=["source"],
            write_statistics=False,
            write_page_checksum=True,
        )
    segments = [
        _invert(texts[start : start + SEGMENT_PASSAGES], analyser)
        for start in range(0, len(texts), SEGMENT_PASSAGES)
    ]
    terms = sum(int(segment.lengths.sum()) for segment in segments)
    counts = {"passages": len(texts), "terms": terms, "text_bytes": len(data)}
    schema = _SCHEMA.with_metadata({"counts": json.dumps(counts)})
    with notes.writing(path) as file, pa.ipc.new_file(file, schema) as writer:
        for segment in segments:
            cells = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in segment]
            writer.write_batch(pa.record_batch(cells, schema=schema))
    return Shard(name, **counts)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pa.NativeFile]:
    try:
        with storage.open_read(path) if storage.is_remote(path) else pa.memory_map(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise TlmError(
            f"The index file {path} is missing or damaged ({error}). Copy the index again, or "
            "rebuild it with --overwrite."
        ) from error


def segments(path: str, fields: Sequence[str]) -> list[Segment]:
    """Returns the segments in a shard's file of postings, memory-mapped if they are local."""
    wanted = [Segment._fields.index(field) for field in fields] if storage.is_remote(path) else None
    with _opened(path) as file:
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        reader = pa.ipc.open_file(file, options=options)
        batches = [reader.get_batch(i) for i in range(reader.num_record_batches)]
    return [
        Segment(*(b[f].values.to_numpy() if f in fields else np.empty(0) for f in Segment._fields))
        for b in batches
    ]


def passages(path: str, positions: np.ndarray) -> pa.Table:
    """Returns the text, source and row of the shard's passages at the sorted `positions`."""
    groups, place = np.unique(positions // _ROW_GROUP_PASSAGES, return_inverse=True)
    with _opened(path) as file:
        reader = pq.ParquetFile(file, page_checksum_verification=True)
        table = reader.read_row_groups(groups.tolist(), use_threads=False)
    return table.take(place * _ROW_GROUP_PASSAGES + positions % _ROW_GROUP_PASSAGES)
