"""Writes and reads TFRecord framing and `tf.train.Example`, without TensorFlow.

A record is its length (8 bytes), a checksum of that (4), the payload, and a checksum of that (4).
The readers on offer outside TensorFlow skip the checksums, so they return damaged data silently.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

CRC_MASK = 0xA282EAD8  # a stored checksum is a CRC-32C, rotated, plus this
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")

# Wire-compatible with TensorFlow's schema. It has a pool and a package of its own, because a
# second definition in the package `tensorflow` crashes a process that also imports TensorFlow.
_SCHEMA = """
name: "tlm_jax/example.proto" package: "tlm_jax" syntax: "proto3"
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "floats" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "integers" number: 3 type_name: "Integers" oneof_index: 0 } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tlm_jax.Example"))


_Example = _example_class()


class DamagedRecordError(ValueError):
    """Says what is wrong with a record. The caller knows where it is."""


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + CRC_MASK) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join(
        [length, _CHECKSUM.pack(_masked_crc(length)), payload, _CHECKSUM.pack(_masked_crc(payload))]
    )


def payloads(data: bytes) -> Iterator[bytes]:
    """Yields the payloads of the records in `data`, and verifies their checksums."""
    at = 0
    while at < len(data):
        if at + _HEADER.size > len(data):
            raise DamagedRecordError("is truncated")
        length, checksum = _HEADER.unpack_from(data, at)
        if checksum != _masked_crc(data[at : at + 8]):
            raise DamagedRecordError("is corrupt: the checksum of its length does not match")
        start = at + _HEADER.size
        end = start + length
        if end + _CHECKSUM.size > len(data):
            raise DamagedRecordError("is truncated")
        payload = data[start:end]
        if _CHECKSUM.unpack_from(data, end)[0] != _masked_crc(payload):
            raise DamagedRecordError("is corrupt: the checksum of its data does not match")
        yield payload
        at = end + _CHECKSUM.size


def first_payload(data: bytes) -> bytes:
    if not data:
        raise DamagedRecordError("is truncated")
    return next(payloads(data))


def encode(features: Mapping[str, Sequence[int] | Sequence[float]]) -> bytes:
    """Returns an Example with a list of integers or floats for each name, in the order given."""
    example = _Example()
    for name, values in features.items():
        feature = example.features.feature.add(key=name).value
        kind = feature.floats if values and isinstance(values[0], float) else feature.integers
        kind.SetInParent()
        kind.value.extend(values)
    return example.SerializeToString()


def decode(payload: bytes) -> dict[str, list[Any]]:
    try:
        entries = _Example.FromString(payload).features.feature
    except message.DecodeError as error:
        raise DamagedRecordError("is not a tf.train.Example") from error
    features = {}
    for entry in entries:
        values = entry.value.floats.value or entry.value.integers.value
        features[entry.key] = values[:]  # a slice is a list, made faster than by `list`
    return features
