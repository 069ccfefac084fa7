"""Checks and decodes many TFRecords at once, with NumPy, if they are laid out as we write them.

`tfrecord` reads any record, one at a time, and says what is wrong with a damaged one.
"""

from typing import NamedTuple

import google_crc32c
import numpy as np

from tlm_jax.records import ragged, tfrecord
from tlm_jax.records.ragged import Ragged

# The tags of protobuf's fields 1, 2 and 3, where a length and that many bytes follow.
_FIELD_1 = 0x0A
_FIELD_2 = 0x12
_FIELD_3 = 0x1A
_WIDER_VARINTS = np.array([1 << 7, 1 << 14, 1 << 21], np.int32)  # the least of 2, 3 and 4 bytes

# After any bytes, the four of their CRC-32C XOR this put the CRC back to that of no bytes, 0.
_CRC_RESET = 0x9BE09BAB


class UnusualRecordError(ValueError):
    """One of the records is damaged, or is laid out in another way."""


class _Spans(NamedTuple):
    """The bytes of something in each record."""

    starts: np.ndarray
    stops: np.ndarray


def _expect(condition: np.ndarray | bool) -> None:
    if not np.asarray(condition).all():
        raise UnusualRecordError


def _words(data: np.ndarray) -> np.ndarray:
    """A view of the 32-bit number that begins at each byte."""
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
    """The first 14 bits of each varint, and the places of the varints that have more."""
    first = data.take(starts, mode="clip")
    second = data[1:].take(starts, mode="clip")
    second *= first >= 0x80  # several times quicker than np.where
    bits = (second & 0x7F).astype(np.uint16)
    bits <<= 7
    bits |= first & 0x7F
    return bits.astype(np.int32), np.flatnonzero(second >= 0x80)


def _varints(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The numbers that begin at `starts`: 7 bits a byte, with the top bit set if more follow."""
    values, longer = _two_bytes(data, starts)
    if len(longer):
        high_bits, too_long = _two_bytes(data, starts[longer] + 2)
        _expect(not len(too_long))  # five bytes may not fit int32
        values[longer] |= high_bits << 14
    return values


def _field(data: np.ndarray, at: np.ndarray, tag: int) -> _Spans:
    """The contents of the fields that begin at `at`."""
    _expect(data.take(at, mode="clip") == tag)
    lengths = _varints(data, at + 1)
    starts = at + 2 + _WIDER_VARINTS.searchsorted(lengths, "right")
    return _Spans(starts, starts + lengths)


def _feature(data: np.ndarray, at: np.ndarray, name: bytes) -> _Spans:
    """The Feature in each of the entries that begin at `at`, whose key must be `name`."""
    entry = _field(data, at, _FIELD_1)
    key = np.frombuffer(bytes([_FIELD_1, len(name)]) + name, np.uint8)
    _expect(data.take(entry.starts + np.arange(len(key))[:, None], mode="clip") == key[:, None])
    return _field(data, entry.starts + len(key), _FIELD_2)


def _packed(data: np.ndarray, feature: _Spans, kind: int) -> _Spans:
    """The bytes of the values in each Feature's list. An empty list has no field for them."""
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
    """Each record's `input_ids` and, if `labelled`, the `label` after it. Spoils `data`.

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
