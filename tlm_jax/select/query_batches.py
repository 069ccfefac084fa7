"""Searches any number of queries within a memory bound, and survives being killed.

Queries go in batches, and each batch walks every shard. What it leaves in the work folder:

    NAME.partial.npy   its results on the first shards, while it is under way
    NAME.hits.npy      [2, n]: the passages found, sorted, and `best rank << 32 | ~score bits`
    NAME.json          each query's best hit, written last
"""

import collections
import dataclasses
import functools
import itertools
import time
from collections.abc import Sequence

import numpy as np

from tlm_jax.select import search, search_kernel
from tlm_jax.select.index import Index
from tlm_jax.select.reference import Reference
from tlm_jax.select.scoring import Queries, Scoring
from tlm_jax.store import notes, progress, runners, storage

SAVE_EVERY_SECONDS = 10.0
_BYTES_A_HIT = 44  # two candidates, the result, and its share of the union
_BYTES_A_QUERY_TERM = 100
_BYTES_A_THREAD = 40 << 20
_WINDOW_PASSAGES = 1 << 22
_SHARDS_A_WORK_ITEM = 64
_TEXTS_AT_ONCE = 2048


@dataclasses.dataclass(frozen=True)
class QueryBatch:
    """Holds distinct queries. `copies[i]` of the task's texts have the terms of `texts[i]`."""

    path: str
    texts: Sequence[str]
    copies: Sequence[int]

    def is_done(self) -> bool:
        return notes.reusable(f"{self.path}.json", f"{self.path}.hits.npy")

    def best_hits(self) -> np.ndarray:
        return np.array(storage.read_json(f"{self.path}.json"), np.uint64)


def plan(
    index: Index, texts: Sequence[str], k: int, work: str, spare_bytes: int
) -> list[QueryBatch]:
    """Cuts the distinct queries into batches that fit in `spare_bytes`."""
    first: dict[int, tuple[str, int]] = {}
    copies: collections.Counter[int] = collections.Counter()
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        hashes, starts = index.analyser.hashes(chunk)
        bags = np.diff(np.append(np.uint64(0), hashes.cumsum())[starts])  # order does not matter
        for text, bag, terms in zip(chunk, bags.tolist(), np.diff(starts).tolist(), strict=True):
            first.setdefault(bag, (text, terms))
            copies[bag] += 1
    hit_bytes = (k + search_kernel.TILE) * _BYTES_A_HIT
    costs = np.cumsum([hit_bytes + terms * _BYTES_A_QUERY_TERM for _, terms in first.values()])
    count = min(len(costs), -(-int(costs[-1]) // spare_bytes))
    edges = np.unique(np.searchsorted(costs, np.linspace(0, costs[-1], count + 1), "right"))
    distinct = [text for text, _ in first.values()]
    counts = list(copies.values())
    return [
        QueryBatch(f"{work}/queries-{a}-{b}", distinct[a:b], counts[a:b])
        for a, b in itertools.pairwise(edges.tolist())
    ]


def store_hits(path: str, top: np.ndarray, passages: int) -> None:
    """Reduces a batch's results to each passage's best rank."""
    numbers = []
    ranks = []
    for first in range(0, passages, _WINDOW_PASSAGES):
        window = np.full(min(_WINDOW_PASSAGES, passages - first), search_kernel.NOT_FOUND)
        search_kernel.best_ranks(top, first, window)
        found = np.flatnonzero(window != search_kernel.NOT_FOUND)
        numbers.append((found + first).astype(np.uint64))
        ranks.append(window[found])
    hits = np.concatenate(numbers + ranks).reshape(2, -1)
    notes.write_array(f"{path}.hits.npy", hits)
    notes.write_json(f"{path}.json", top[:, 0].tolist())


def _search_here(
    index: Index, scoring: Scoring, batch: QueryBatch, k: int, threads: int, bar: progress.tqdm
) -> np.ndarray:
    partial = f"{batch.path}.partial.npy"
    done = 0
    earlier = None
    if notes.reusable(partial):
        saved = storage.read_array(partial)
        done = int(saved[-1])
        earlier = saved[:-1].reshape(-1, k)
        del saved
    queries = scoring.weigh(index, batch.texts)
    running = search.Search(index, scoring, queries, k, threads, earlier)
    del earlier, queries
    bar.update(done)
    due = time.monotonic() + SAVE_EVERY_SECONDS
    for shard in range(done, len(index.shards)):
        running.scan(shard)
        bar.update()
        if (now := time.monotonic()) >= due and shard + 1 < len(index.shards):
            notes.write_array(partial, np.append(running.results(), np.uint64(shard + 1)))
            # Saving takes at most a twentieth of the time.
            due = time.monotonic() + SAVE_EVERY_SECONDS * max(1, 2 * (time.monotonic() - now))
    return running.results()


def _search_shards(item: tuple[str, range], index_path: str, scoring: Scoring, k: int) -> None:
    path, shards = item
    hashes, idf, common, bounds, terms, weights = (
        storage.read_array(f"{path}.{field}.npy") for field in Queries._fields
    )
    queries = Queries(hashes, idf, int(common), bounds, terms, weights)
    running = search.Search(Index(index_path), scoring, queries, k, threads=1)
    for shard in shards:
        running.scan(shard)
    notes.write_array(f"{path}.from-{shards.start}.npy", running.results())


def _merge_shards(path: str, groups: Sequence[range], passages: int) -> None:
    parts = (storage.read_array(f"{path}.from-{shards.start}.npy") for shards in groups)
    store_hits(path, functools.reduce(search.merge, parts), passages)


def _search_on_beam(
    index: Index, scoring: Scoring, todo: Sequence[QueryBatch], k: int, resources: runners.Resources
) -> None:
    count = len(index.shards)
    work = todo[0].path.rpartition("/")[0]
    step = min(_SHARDS_A_WORK_ITEM, -(-count // 2))
    groups = [range(first, min(count, first + step)) for first in range(0, count, step)]
    for batch in todo:
        queries = scoring.weigh(index, batch.texts)
        for field, array in queries._asdict().items():
            notes.write_array(f"{batch.path}.{field}.npy", np.asarray(array))
    stored = [f"{work}/{name}" for name in storage.names(work) if name.endswith(".npy")]
    done = {path for path in stored if ".from-" in path and notes.reusable(path)}
    items = [
        (b.path, g) for b in todo for g in groups if f"{b.path}.from-{g.start}.npy" not in done
    ]
    scan = functools.partial(_search_shards, index_path=index.path, scoring=scoring, k=k)
    runners.run_on_beam("Search", scan, items, resources, work)
    merge = functools.partial(_merge_shards, groups=groups, passages=index.passages)
    runners.run_on_beam("Merge", merge, [batch.path for batch in todo], resources, work)


def search_all(
    index: Index,
    texts: Sequence[str],
    k: int,
    work: str,
    resources: runners.Resources,
    scoring_name: str,
    reference: Reference | None,
) -> list[QueryBatch]:
    """Leaves the hits of every query in `work`, doing only what is not there yet."""
    k = min(k, index.passages)
    threads = resources.workers(4 * _BYTES_A_THREAD)
    held = threads * _BYTES_A_THREAD + sum(len(text) + 400 for text in texts)
    spare = max(resources.spare_bytes - held, resources.spare_bytes // 4)
    batches = plan(index, texts, k, work, spare)
    todo = [batch for batch in batches if not batch.is_done()]
    if reference:
        for batch in todo:
            store_hits(batch.path, reference.top_k(batch.texts, k), index.passages)
    elif todo and resources.runner:
        _search_on_beam(index, Scoring.of(index, scoring_name), todo, k, resources)
    elif todo:
        scoring = Scoring.of(index, scoring_name)
        with progress.bar("search", len(todo) * len(index.shards), "shard") as bar:
            for batch in todo:
                top = _search_here(index, scoring, batch, k, threads, bar)
                store_hits(batch.path, top, index.passages)
                del top
    return batches
