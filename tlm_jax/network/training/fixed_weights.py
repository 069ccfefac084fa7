"""A network's word vectors, which never change, and so are stored once for all its checkpoints."""

import io

import jax
import numpy as np
from jax.experimental import multihost_utils

from tlm_jax.network import TABLE_FILE
from tlm_jax.network.embedding import FIXED
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hosts
from tlm_jax.store import checksums, notes, storage


def path_beside(checkpoint: str) -> str:
    """Returns the file's path in the run of `RUN/checkpoints/STAGE/STEP`."""
    return f"{checkpoint.rsplit('/', 3)[0]}/{TABLE_FILE}"


def store(weights: Weights, checkpoint: str) -> str:
    """Returns the file's checksum, or nothing if there are no such weights. All hosts call it."""
    fixed = weights["encoder"]["tokens"].get(FIXED)
    if fixed is None:
        return ""
    path = path_beside(checkpoint)
    if not hosts.on_leader(lambda: notes.reusable(path)):
        np.savez(file := io.BytesIO(), **multihost_utils.process_allgather(fixed, tiled=True))
        hosts.on_leader(lambda: notes.write_bytes(path, file.getvalue()))
    return hosts.on_leader(lambda: checksums.of_file(path))


def added(weights: Weights, path: str, target: Weights) -> Weights:
    """Returns the weights with the file's, which are sharded like those of `target`."""
    stored = np.load(io.BytesIO(storage.read_bytes(path)), allow_pickle=False)
    fixed = {}
    for name, wanted in target["encoder"]["tokens"][FIXED].items():
        array = fixed[name] = stored[name]
        if sharding := getattr(wanted, "sharding", None):
            fixed[name] = jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
    weights["encoder"]["tokens"][FIXED] = fixed
    return weights
