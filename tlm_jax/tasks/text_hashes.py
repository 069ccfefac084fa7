"""Hashes by which a run knows its training texts again, without keeping them."""

import hashlib
from collections.abc import Iterable

import numpy as np

FILE = "train_hashes.bin"
DTYPE = np.dtype("<u8")


def of(keys: Iterable[str]) -> np.ndarray:
    """One for each `Example.key`."""
    digests = (hashlib.blake2b(key.encode(), digest_size=DTYPE.itemsize).digest() for key in keys)
    return np.frombuffer(b"".join(digests), DTYPE)


def to_bytes(keys: Iterable[str]) -> bytes:
    """The content of `FILE`."""
    return np.unique(of(keys)).tobytes()
