"""Each step's batch, built from the RECORDS and put on the devices ahead of time."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training.objective import Objective
from tlm_jax.network.training.stages import Stage
from tlm_jax.records import streams
from tlm_jax.records.packing import Batch
from tlm_jax.records.store import Records
from tlm_jax.records.streams import Stream
from tlm_jax.store import runners
from tlm_jax.store.progress import log

_PREFETCH = 2


class Feed(NamedTuple):
    """`stop_B` is true in the rows of a host that has had a signal."""

    objective: Objective
    batch: Batch
    stop_B: jax.Array


def open_streams(stage: Stage, records: Records) -> dict[int | None, Stream]:
    """One for each of the stage's sources."""
    opened = {}
    for head, source in stage.sources.items():
        examples = records.external if source.task is None else records.train_split(source.task)
        number = 0 if head is None else head + 1
        weights = None if source.task is None else records.tasks[source.task].weights
        opened[head] = streams.stream(examples, source.layout, (*stage.seed, number), weights)
    return opened


def _own_batch(stream: Stream, number: int, size: int, own: np.ndarray) -> Batch:
    """The rows `own` of a stream's batch of that number. Those from `size` on are empty."""
    filled = (number * size + own[own < size]).tolist()
    if len(filled) == len(own):
        return stream.batch(filled)
    empty = stream.layout.blank(len(own) - len(filled))
    if not filled:
        return empty
    return jax.tree.map(lambda *parts: np.concatenate(parts), stream.batch(filled), empty)


def feed(
    stage: Stage, head: int | None, stream: Stream, number: int, mesh: Mesh, stop: bool
) -> Feed:
    """The batch of that number from one of the stage's sources."""
    padded = meshes.padded_size(stage.options, mesh)
    own = meshes.own_rows(mesh, padded)
    batch = _own_batch(stream, number, stage.options.batch_size, own)
    if stream.weights is not None:
        batch = batch._replace(weights=stream.weights[batch.examples])
    batch, stop_B = meshes.put_rows((batch, np.full(len(own), stop)), mesh, padded)
    return Feed(stage.sources[head].objective, batch, stop_B)


def feeds(
    stage: Stage,
    opened: dict[int | None, Stream],
    mesh: Mesh,
    stop: threading.Event,
    first: int,
) -> Iterator[Feed]:
    """One for each step from `first` on."""
    size = stage.options.batch_size
    padded = meshes.padded_size(stage.options, mesh)
    if padded > size:
        log.warning(
            "%s.batch_size=%d is no multiple of accumulation × mesh.data × mesh.fsdp (%d × %d), so "
            "each batch gets %d empty rows. They change no update, but take devices' time.",
            stage.name,
            size,
            stage.options.accumulation,
            meshes.row_shards(mesh),
            padded - size,
        )

    def make(step: int) -> Feed:
        head, number = stage.turns.at(step)
        return feed(stage, head, opened[head], number, mesh, stop.is_set())

    return runners.map_threads(make, range(first, stage.options.steps), 1, ahead=_PREFETCH)
