"""Scores every query against every passage by BM25, compiled, one cached block at a time.

Queries are long, known in advance, and want thousands of hits, so pruning gains little and the
kernel is exhaustive. In each block, every term's scores are worked out once for all queries.
Common terms become dense rows, which are summed in vector registers; rare ones are scattered.

A hit is one uint64 key, `score bits << 32 | ~passage`. Keys order as hits should: by score, and
then by the lower passage number. Sums are taken in a fixed order and never fused, so a score does
not depend on the shard, the thread or the processor.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32, int64, types, uint32, uint64
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

compiled = numba.njit(cache=True, nogil=True)

TILE = 64  # passages whose scores stay in registers
BLOCK = 2048  # passages whose dense rows stay in the second-level cache
ROW = BLOCK + 16  # an odd number of cache lines, so that rows do not evict each other
NOT_FOUND = np.uint64(2**64 - 1)

_ONE = np.uint64(1)


@intrinsic
def _sum_tile(context: Any, *arguments: Any) -> tuple[Any, Any]:
    """`_sum_tile((sparse, dense, rows, weights, scores), first, end, at, threshold)`.

    Sets `scores` to the tile of `sparse` at `at`, plus `weights[i]` times that of the dense row
    at `rows[i]` for i from `first` to `end`, and clears the tile of `sparse`. Returns a bit for
    each score above the threshold. Written in LLVM's vector types, as its vectoriser would keep
    the sums in memory.
    """
    vector = ir.VectorType(ir.FloatType(), TILE)

    def generate(target: Any, builder: Any, signature: Any, packed: Any) -> Any:
        arrays, first, end, at, threshold = cgutils.unpack_tuple(builder, packed[0])
        sparse, dense, rows, weights, scores = (
            target.make_array(kind)(target, builder, value).data
            for kind, value in zip(arguments[0], cgutils.unpack_tuple(builder, arrays), strict=True)
        )

        def tile(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())

        def spread(value: Any) -> Any:
            lanes = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(lanes, lanes, ir.VectorType(ir.IntType(32), TILE)(None))

        total = cgutils.alloca_once_value(builder, builder.load(tile(sparse, at), align=4))
        builder.store(vector(None), tile(sparse, at), align=4)
        with cgutils.for_range(builder, end, start=first) as loop:
            row = builder.add(builder.load(builder.gep(rows, [loop.index])), at)
            weight = spread(builder.load(builder.gep(weights, [loop.index])))
            term = builder.fmul(weight, builder.load(tile(dense, row), align=4))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), tile(scores, at.type(0)), align=4)
        above = builder.fcmp_ordered(">", builder.load(total), spread(threshold))
        return builder.bitcast(above, ir.IntType(TILE))

    return types.uint64(types.StarArgTuple.from_types(arguments)), generate


@compiled
def _keep_best(keys: np.ndarray, k: int) -> np.uint64:
    """Moves the `k` largest of the distinct `keys` to the front, and returns the least of them."""
    low = uint64(0)
    high = uint64(len(keys) - 1)
    goal = uint64(k - 1)
    luck = uint64(0x9E3779B97F4A7C15)
    while low < high:
        luck = luck * uint64(6364136223846793005) + _ONE
        chosen = low + (luck >> uint64(33)) % (high - low + _ONE)
        pivot = keys[chosen]
        keys[chosen] = keys[high]
        larger = low
        for i in range(low, high):  # no branch on the comparison, which is a coin toss
            key = keys[i]
            keys[i] = keys[larger]
            keys[larger] = key
            larger += uint64(key > pivot)
        keys[high] = keys[larger]
        keys[larger] = pivot
        if larger == goal:
            break
        if larger < goal:
            low = larger + _ONE
        else:
            high = larger - _ONE
    return keys[goal]


@compiled
def _aligned_zeros(size: int) -> np.ndarray:
    array = np.zeros(size + 16, np.float32)
    skip = (-int64(array.ctypes.data) % 64) // 4
    return array[skip : skip + size]


@compiled
def score_segment(
    postings: np.ndarray,
    spans: tuple[np.ndarray, np.ndarray],
    norms: np.ndarray,
    first_passage: int,
    idf: np.ndarray,
    common: int,
    queries: tuple[np.ndarray, np.ndarray, np.ndarray],
    hits: tuple[np.ndarray, np.ndarray, np.ndarray],
    k: int,
) -> None:
    """Adds the best passages of a segment to `hits`. Segments must come in order.

    Args:
        postings: the segment's.
        spans: where each of the queries' T terms starts and ends in them. The starts are used up.
        norms: `k1 (1 - b + b length / mean length)` for each passage.
        first_passage: the number of the segment's first passage.
        idf: [T]. The first `common` terms get dense rows.
        queries: `bounds` [2Q + 1], `terms` and `weights`. Query q has its common terms from
            `bounds[2q]`, and its rare ones from `bounds[2q + 1]`.
        hits: `keys` [Q, over K + TILE], how many of them are used, and the score to beat.
        k: the hits to keep for each query.
    """
    cursors, stops = spans
    bounds, terms, weights = queries
    keys, used, thresholds = hits
    dense = _aligned_zeros(common * ROW)
    sparse = _aligned_zeros(BLOCK)
    scores = _aligned_zeros(TILE)
    arrays = (sparse, dense, terms.astype(np.int64) * ROW, weights, scores)
    score_bits = scores.view(np.uint32)
    places = np.empty(len(postings), np.uint16)
    impacts = np.empty(len(postings), np.float32)
    ends = np.zeros(len(idf) + 1, np.uint32)
    for start in range(0, len(norms), BLOCK):
        size = min(BLOCK, len(norms) - start)
        limit = uint64(start + size) << uint64(16)
        filled = uint64(0)
        dense[:] = 0
        for term in range(len(idf)):
            at = uint64(cursors[term])
            stop = uint64(stops[term])
            term_idf = idf[term]
            while at < stop and postings[at] < limit:
                passage = uint64(postings[at] >> 16)
                count = float32(postings[at] & 0xFFFF)
                place = (passage - uint64(start)) % uint64(BLOCK)
                impact = term_idf * (count / (count + norms[passage]))
                if term < common:
                    dense[uint64(term * ROW) + place] = impact
                else:
                    places[filled] = place
                    impacts[filled] = impact
                    filled += _ONE
                at += _ONE
            cursors[term] = at
            ends[term + 1] = filled
        for query in range(len(keys)):
            first = bounds[2 * query]
            middle = bounds[2 * query + 1]
            for i in range(uint64(middle), uint64(bounds[2 * query + 2])):
                weight = weights[i]
                term = uint64(terms[i])
                for j in range(uint64(ends[term]), uint64(ends[term + _ONE])):
                    sparse[places[j]] += weight * impacts[j]
            held = uint64(used[query])
            threshold = thresholds[query]
            for tile in range(0, size, TILE):
                above = _sum_tile(arrays, first, middle, tile, threshold)
                if not above:
                    continue
                while above:
                    lane = uint64(trailing_zeros(above))
                    above &= above - _ONE
                    number = uint32(~(uint64(first_passage + start + tile) + lane))
                    keys[uint64(query), held] = uint64(score_bits[lane]) << uint64(32) | number
                    held += _ONE
                if held + uint64(TILE) > uint64(keys.shape[1]):
                    score_bits[0] = _keep_best(keys[query, :held], k) >> uint64(32)
                    held = uint64(k)
                    threshold = scores[0]
            used[query] = held
            thresholds[query] = threshold


@compiled
def best_keys(keys: np.ndarray, used: np.ndarray, out: np.ndarray) -> None:
    """Fills `out` [Q, K] with the complement of each query's best keys, in no order."""
    k = out.shape[1]
    for query in range(len(keys)):
        if used[query] > k:
            _keep_best(keys[query, : used[query]], k)
        for i in range(k):
            out[query, i] = ~keys[query, i] if i < used[query] else NOT_FOUND


@compiled
def best_ranks(top: np.ndarray, first_passage: int, window: np.ndarray) -> None:
    """Lowers `window[passage - first_passage]` to `rank << 32 | ~score bits` for each hit."""
    for row in top:
        for rank, key in enumerate(row):
            place = int64(uint32(~key)) - first_passage
            if key and 0 <= place < len(window):
                window[place] = min(window[place], uint64(rank) << uint64(32) | ~key >> uint64(32))
