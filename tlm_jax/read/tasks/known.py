"""Recognises rows again, as they were or as near-copies, without keeping their texts."""

import dataclasses
import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from tlm_jax.read.tasks import copies

HASHES_FILE = "train_hashes.bin"
SKETCHES_FILE = "train_sketches.npz"

TextOrPair = str | tuple[str, str]

_HASH = np.dtype("<u8")


def key_of(text: TextOrPair) -> str:
    """Returns the text without its case and spacing, which is equal for duplicates."""
    first, second = (text, "") if isinstance(text, str) else text
    return f"{' '.join(first.casefold().split())}\n{' '.join(second.casefold().split())}"


def hashes_of(texts: Iterable[TextOrPair]) -> np.ndarray:
    keys = (key_of(text).encode() for text in texts)
    return np.frombuffer(b"".join(hashlib.blake2b(k, digest_size=8).digest() for k in keys), _HASH)


@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """Holds the hashes and sketches of N rows of T texts each, where T is 2 for pairs.

    Attributes:
        hashes: of each row's key. More may follow, of rows that a stored run has no sketch of.
        keys_NT, sketches_NTS: what `copies.sketch` gives for each text.
    """

    hashes: np.ndarray
    keys_NT: np.ndarray
    sketches_NTS: np.ndarray

    def __len__(self) -> int:
        return len(self.keys_NT)

    def __bool__(self) -> bool:
        return len(self.hashes) > 0

    @classmethod
    def of(cls, texts: Sequence[TextOrPair]) -> Self:
        sides = 1 if all(isinstance(text, str) for text in texts) else 2
        flat = [
            side for text in texts for side in ([text] * sides if isinstance(text, str) else text)
        ]
        keys, found = copies.sketch(flat)
        return cls(
            hashes_of(texts), keys.reshape(-1, sides), found.reshape(-1, sides, copies.SKETCH_SIZE)
        )

    @classmethod
    def joined(cls, parts: Sequence["Known"]) -> Self:
        """Returns the rows of all parts. Beside pairs, a single text counts as a pair of itself."""
        parts = parts or [cls.of([])]
        sides = max(part.keys_NT.shape[1] for part in parts)

        def stacked(arrays: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate([a.repeat(sides // a.shape[1], 1) for a in arrays])

        return cls(
            np.concatenate([part.hashes for part in parts]),
            stacked(part.keys_NT for part in parts),
            stacked(part.sketches_NTS for part in parts),
        )

    def take(self, rows: np.ndarray) -> "Known":
        return Known(self.hashes[rows], self.keys_NT[rows], self.sketches_NTS[rows])

    def to_files(self) -> dict[str, bytes]:
        """Returns the content of each file by its name, with no row twice."""
        rows = np.unique(copies.mixed(self.keys_NT).sum(1), return_index=True)[1]
        sketches_NTS = self.sketches_NTS[rows]
        filled = sketches_NTS != copies.EMPTY
        sizes = filled.sum(2, np.uint8)
        np.savez(
            file := io.BytesIO(),
            keys=self.keys_NT[rows],
            sizes=sizes,
            shingles=sketches_NTS[filled],
        )
        return {HASHES_FILE: np.unique(self.hashes).tobytes(), SKETCHES_FILE: file.getvalue()}

    @classmethod
    def from_files(cls, hashes: bytes, sketched: bytes | None) -> Self:
        none = cls.of([])
        if sketched is None:
            return cls(np.frombuffer(hashes, _HASH), none.keys_NT, none.sketches_NTS)
        arrays = np.load(io.BytesIO(sketched), allow_pickle=False)
        filled = np.arange(copies.SKETCH_SIZE) < arrays["sizes"][..., None]
        sketches_NTS = np.full(filled.shape, copies.EMPTY)
        sketches_NTS[filled] = arrays["shingles"]
        return cls(np.frombuffer(hashes, _HASH), arrays["keys"], sketches_NTS)


def groups(parts: Sequence[Known]) -> list[np.ndarray]:
    """Returns a number for each row of each part, which its near-copies in any part share.

    Two pairs are copies if both of their texts are, in either order.
    """
    whole = Known.joined(parts)
    of_texts = copies.groups(
        whole.keys_NT.ravel(), whole.sketches_NTS.reshape(-1, copies.SKETCH_SIZE)
    )
    of_texts = of_texts.reshape(whole.keys_NT.shape)
    _, numbers = np.unique(of_texts.min(1) * of_texts.size + of_texts.max(1), return_inverse=True)
    return np.split(numbers, np.cumsum([len(part) for part in parts])[:-1])


def overlaps(trained: Known, parts: Sequence[Known]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns for each part which rows are copies of ones in `trained`, and the rows' groups."""
    of_trained, *of_parts = groups([trained, *parts])
    return [
        (np.isin(its, of_trained) | np.isin(part.hashes, trained.hashes), its)
        for part, its in zip(parts, of_parts, strict=True)
    ]
