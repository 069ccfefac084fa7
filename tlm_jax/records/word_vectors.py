"""Stores the word vectors that RECORDS carry, for a model's embeddings to start from."""

import io
from typing import NamedTuple

import numpy as np

from tlm_jax.store import artifacts, checksums, notes

FILE = "vectors.npz"
_TASK_SHARE = 0.1  # about what the tasks' texts are of all that a run reads


class WordVectors(NamedTuple):
    """Holds, for each piece, a float16 vector about 1 long, and the piece's share of the text."""

    vectors: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, frequencies: np.ndarray) -> "WordVectors":
        """Makes them from counted vectors. A piece that was never seen gets a random one."""
        unseen = ~vectors.any(1)
        random = np.random.default_rng(0).standard_normal((unseen.sum(), vectors.shape[1]))
        vectors = vectors.astype(np.float16)
        vectors[unseen] = random / np.linalg.norm(random, axis=1, keepdims=True)
        return cls(vectors, (frequencies / max(1, frequencies.sum())).astype(np.float32))

    def padded(self, pieces: int) -> "WordVectors":
        added = pieces - len(self.shares)
        vectors = np.pad(self.vectors, [(0, added), (0, 0)])
        return WordVectors(vectors, np.pad(self.shares, (0, added)))

    def with_tasks(self, frequencies: np.ndarray) -> "WordVectors":
        """Mixes in the training texts' `frequencies`, which may cover added pieces."""
        vectors, shares = self.padded(len(frequencies))
        shares = (1 - _TASK_SHARE) * shares
        shares += _TASK_SHARE * frequencies / max(1, frequencies.sum())
        return self.of(vectors, shares)

    def save(self, folder: str) -> str:
        """Writes the vectors into `folder`, and returns the checksum that `load` takes."""
        with notes.writing(f"{folder}/{FILE}") as file:
            np.savez(file, **self._asdict())
        return checksums.of_file(f"{folder}/{FILE}")

    @classmethod
    def load(cls, folder: artifacts.Folder, checksum: str) -> "WordVectors":
        data = folder.read(FILE)
        if checksums.of_bytes(data) != checksum:  # an older manifest has only this one
            remedy = folder.format.remedy(folder.path)
            raise checksums.DamageError(f"{folder.path}/{FILE} {checksums.CHANGED}. {remedy}")
        return cls(**np.load(io.BytesIO(data)))
