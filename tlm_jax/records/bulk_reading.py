"""Gathers, checks and decodes many TFRecords at once, if they are laid out as we write them.

`tfrecord` reads any record, one at a time, and says what is wrong with a damaged one.

NumPy decodes, because with protobuf a batch takes six times as long, even in one call to it.
Arrow maps the files, because `np.memmap` keeps each one open, and RECORDS may have thousands.
"""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from tlm_jax.records import ragged, tfrecord
from tlm_jax.records.ragged import Ragged

_MAPS = 1 << 14  # Linux allows a process 65,530
_SIZE_CHECKS = 32  # for each gather, since a check of every file would cost as much as the rest

# Arrow's "binary view" of a string of over 12 bytes. The prefix serves only to compare strings.
_VIEW = np.dtype([("size", "i4"), ("prefix", "i4"), ("buffer", "i4"), ("offset", "i4")])
_SHORTEST_VIEW = 13
_FURTHEST_BYTE = 2**31 - 1

# The tags of protobuf's fields 1, 2 and 3, where a length and that many bytes follow.
_FIELD_1 = 0x0A
_FIELD_2 = 0x12
_FIELD_3 = 0x1A
_WIDER_VARINTS = np.array([1 << 7, 1 << 14, 1 << 21], np.int32)  # the least of 2, 3 and 4 bytes

# After any bytes, the four of their CRC-32C XOR this put the CRC back to that of no bytes, 0.
_CRC_RESET = 0x9BE09BAB


def _map(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


class MappedFiles:
    """Gathers spans from files that are mapped into memory, with no system call for each span."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._map = functools.lru_cache(_MAPS)(_map)

    def gather(
        self, files: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray | None:
        """Returns the spans' bytes end to end, in a new array. `files` are places in `paths`.

        Returns None if there is no span, or one runs past its file's end or out of Arrow's reach.
        """
        if not len(sizes):
            return None
        is_used = np.bincount(files) > 0
        paths = [self._paths[file] for file in np.flatnonzero(is_used).tolist()]
        maps = [self._map(path) for path in paths]
        map_of_span = is_used.cumsum()[files] - 1
        readable = np.minimum([len(mapped) for mapped in maps], _FURTHEST_BYTE)
        # Reading the map of a file that has since been cut short would kill the process.
        for number in set(map_of_span[:_SIZE_CHECKS].tolist()):
            readable[number] = min(readable[number], os.path.getsize(paths[number]))
        if (offsets + sizes > readable[map_of_span]).any() or sizes.min() < _SHORTEST_VIEW:
            return None
        views = np.zeros(len(sizes), _VIEW)
        views["size"] = sizes
        views["buffer"] = map_of_span
        views["offset"] = offsets
        buffers = [None, pa.py_buffer(views), *maps]
        scattered = pa.Array.from_buffers(pa.binary_view(), len(views), buffers)
        # The cast copies without the GIL, so a wait for the disk holds up no other thread.
        _, _, joined = scattered.cast(pa.large_binary()).buffers()
        return np.frombuffer(joined, np.uint8, sizes.sum())


class UnusualRecordError(ValueError):
    """One of the records is damaged, or is laid out in another way."""


class _Spans(NamedTuple):
    """Says where one field's bytes start and stop in each record."""

    starts: np.ndarray
    stops: np.ndarray


def _expect(condition: np.ndarray | bool) -> None:
    if not np.asarray(condition).all():
        raise UnusualRecordError


def _words(data: np.ndarray) -> np.ndarray:
    """Returns a view of the 32-bit number that begins at each byte."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))


def _checked_payloads(data: np.ndarray, sizes: np.ndarray) -> _Spans:
    """Checks all checksums in one pass, by turning each into the bytes that reset the CRC."""
    ends = sizes.cumsum()
    starts = ends - sizes
    payloads = _Spans(starts + 12, ends - 4)
    words = _words(data)
    _expect(words[starts] == payloads.stops - payloads.starts)
    checksums = np.concatenate([starts + 8, payloads.stops])
    rotated = words[checksums] - np.uint32(tfrecord.CRC_MASK)
    words[checksums] = (rotated << 15 | rotated >> 17) ^ np.uint32(_CRC_RESET)
    _expect(google_crc32c.value(data.tobytes()) == 0)
    return payloads


def _two_bytes(data: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first 14 bits of each varint, and the places of those that have more."""
    first = data.take(starts, mode="clip")
    second = data[1:].take(starts, mode="clip")
    second *= first >= 0x80  # several times quicker than np.where
    bits = (second & 0x7F).astype(np.uint16)
    bits <<= 7
    bits |= first & 0x7F
    return bits.astype(np.int32), np.flatnonzero(second >= 0x80)


def _varints(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Returns the varints at `starts`. Each byte has 7 bits, and a top bit if more follow."""
    values, longer = _two_bytes(data, starts)
    if len(longer):
        high_bits, too_long = _two_bytes(data, starts[longer] + 2)
        _expect(not len(too_long))  # five bytes may not fit int32
        values[longer] |= high_bits << 14
    return values


def _field(data: np.ndarray, at: np.ndarray, tag: int) -> _Spans:
    """Returns the contents of the fields that begin at `at`."""
    _expect(data.take(at, mode="clip") == tag)
    lengths = _varints(data, at + 1)
    starts = at + 2 + _WIDER_VARINTS.searchsorted(lengths, "right")
    return _Spans(starts, starts + lengths)


def _feature(data: np.ndarray, at: np.ndarray, name: bytes) -> _Spans:
    """Returns the Feature in each entry that begins at `at`, whose key must be `name`."""
    entry = _field(data, at, _FIELD_1)
    key = np.frombuffer(bytes([_FIELD_1, len(name)]) + name, np.uint8)
    _expect(data.take(entry.starts + np.arange(len(key))[:, None], mode="clip") == key[:, None])
    return _field(data, entry.starts + len(key), _FIELD_2)


def _packed(data: np.ndarray, feature: _Spans, kind: int) -> _Spans:
    """Returns the bytes of the values in each Feature's list, which has no field if empty."""
    starts, stops = _field(data, feature.starts, kind)
    filled = np.flatnonzero(stops > starts)
    values = _field(data, starts[filled], _FIELD_1)
    _expect(values.stops == feature.stops[filled])
    starts[filled] = values.starts
    return _Spans(starts, stops)


def _integers(data: np.ndarray, feature: _Spans) -> Ragged:
    spans = _packed(data, feature, _FIELD_3)
    begins = ragged.within(len(data), spans.starts, spans.stops)
    begins[1:] &= data[:-1] < 0x80  # the byte before a list ends a varint too: the list's length
    starts = np.flatnonzero(begins)
    return Ragged(_varints(data, starts), np.diff(starts.searchsorted(spans.stops), prepend=0))


def _one_float(data: np.ndarray, feature: _Spans) -> Ragged:
    spans = _packed(data, feature, _FIELD_2)
    _expect(spans.stops - spans.starts == 4)
    return Ragged(_words(data)[spans.starts].view("<f4"), np.ones(len(spans.starts), np.int64))


def decode(data: np.ndarray, sizes: np.ndarray, labelled: bool) -> tuple[Ragged, Ragged | None]:
    """Returns each record's `input_ids` and, if `labelled`, its `label`. It overwrites `data`.

    `data` holds the bytes of one record or more, end to end, and `sizes` how many each has.
    """
    features = _field(data, _checked_payloads(data, sizes).starts, _FIELD_1)
    input_ids = _feature(data, features.starts, b"input_ids")
    tokens = _integers(data, input_ids)
    if not labelled:
        return tokens, None
    label = _feature(data, input_ids.stops, b"label")
    if data[label.starts[0]] == _FIELD_2:
        return tokens, _one_float(data, label)
    return tokens, _integers(data, label)
