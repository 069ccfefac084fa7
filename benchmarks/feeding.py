"""How fast one thread builds training batches, beside protobuf's decoder in the same run.

    python -m benchmarks.feeding --records RECORDS [RECORDS ...]

The peer lays its rows out as we do, but protobuf decodes each record, from files that are already
in memory. The two take turns on the same steps, and the command fails if any batch differs. Every
RECORDS folder gives its selected text, if it has any, and its tasks.
"""

import argparse
import hashlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import timing
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.records import streams, tfrecord
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import Examples, InMemory, Record, Records
from tlm_jax.store import storage

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
BATCH_SIZE = 256
SHAPES = ((256, True), (128, False))  # the rows of `tpu.py`, which packs, and of `paper.py`
SEED = (0, 0)


class ByProtobuf(InMemory):
    """Checks and decodes a record each time that it is read."""

    def __init__(self, records: Records, prefix: str, lengths: np.ndarray) -> None:
        names = [name for name in records.counts["files"] if name.startswith(prefix)]
        files = (storage.read_bytes(f"{records.path}/{name}") for name in names)
        self._frames = [tfrecord.frame(each) for data in files for each in tfrecord.payloads(data)]
        self.lengths = lengths

    def __getitem__(self, number: int) -> Record:
        features = tfrecord.decode(tfrecord.first_payload(self._frames[number]))
        return Record(features["input_ids"], features.get("label"))


def sources(records: Records) -> Iterator[tuple[str, str, Examples, Scheme | None]]:
    """Yields each source's name, the prefix of its files, its examples and its scheme."""
    if records.counts["external"]["records"]:
        yield "selected text", "external/", records.external, None
    for task in records.tasks:
        name = f"{task.name}: {task.scheme.kind}{', pairs' if task.scheme.paired else ''}"
        yield name, f"tasks/{task.name}/train-", task.splits["train"], task.scheme


def feed(
    stream: streams.Stream, steps: range, hosts: int, now: Callable[[], float]
) -> tuple[float, str]:
    """Returns the mean seconds for the first host's share of a batch, and a hash of the shares."""
    seconds = 0.0
    digest = hashlib.sha256()
    for step in steps:
        rows = (step * BATCH_SIZE + np.arange(BATCH_SIZE // hosts)).tolist()
        start = now()
        batch = stream.batch(rows)
        seconds += now() - start
        for array in (*batch.rows, batch.examples, batch.targets):
            digest.update(f"{array.dtype} {array.shape}".encode())
            digest.update(array)
    return seconds / len(steps), digest.hexdigest()


def compare(contenders: list[streams.Stream], hosts: int, flags: argparse.Namespace) -> list[float]:
    """Returns each stream's median seconds for a batch, after a round that is not counted."""
    rounds = []
    count = flags.steps * hosts
    for first in range(0, (flags.rounds + 1) * count, count):
        steps = range(first, first + count)
        results = [feed(stream, steps, hosts, CLOCKS[flags.clock]) for stream in contenders]
        if len({digest for _, digest in results}) > 1:
            sys.exit(f"The batches differ in steps {steps[0]} to {steps[-1]}.")
        rounds.append([seconds for seconds, _ in results])
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", required=True, nargs="+")
    parser.add_argument("--steps", type=int, default=16, help="in a round, times the hosts")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    flags = parser.parse_args()
    timing.print_header("stream", "batch", "hosts", "protobuf, ms", "ours, ms", "ratio")
    for records in map(Records, flags.records):
        tokens = records.vocabulary
        for name, prefix, examples, scheme in sources(records):
            by_protobuf = ByProtobuf(records, prefix, examples.lengths)
            for length, packed in SHAPES:
                layout = Layout(length, packed, tokens.pad or 0, tokens.sep, scheme)
                shape = f"{BATCH_SIZE} × {length}{', packed' if packed else ''}"
                for hosts in (1, 8):
                    stream = streams.stream(examples, layout, SEED)
                    peer = type(stream)(by_protobuf, layout, SEED)
                    theirs, ours = compare([peer, stream], hosts, flags)
                    figures = [f"{theirs * 1e3:.2f}", f"{ours * 1e3:.3f}", f"{theirs / ours:.1f}×"]
                    timing.print_row([name, shape, hosts, *figures])


if __name__ == "__main__":
    main()
