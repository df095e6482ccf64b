"""Exact distances on full vectors, and the k smallest of them, with ties broken by id.

Every distance that a user sees comes from `_distance`, so it does not depend on the path that found
the item. Its sums are in float64, where float32 inputs can neither overflow nor vanish.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.jit import kernel, read_only
from nearfold.index.metric import Metric
from nearfold.index.storage.ids import Ids, Text
from nearfold.index.storage.rows import Rows

L2, COSINE, DOT = range(3)
METRIC_CODES = {Metric.L2: L2, Metric.COSINE: COSINE, Metric.DOT: DOT}
_FLOATS_PER_CACHE_LINE = 16
_VALUES_AHEAD = 4096  # Fetched this early, rows come as fast as if they lay side by side.
_ROWS_AHEAD = (2, 16)


@dataclass(frozen=True)
class Neighbours:
    """For each query, up to k slots and their distances. Slot -1, at infinity, fills a short row.

    Rows are heaps, worst first, while offers are made to them; `sort` then puts the best first.
    """

    slots: Slots
    distances: Floats

    @classmethod
    def none(cls, queries: int, k: int) -> Self:
        return cls(np.full((queries, k), -1), np.full((queries, k), np.inf))

    def offer(self, ids: Ids, slots: Slots, distances: Floats) -> None:
        """Offers each query its row of `distances`. `slots` has a row each, or one for all."""
        offer_to_heaps(self.slots, self.distances, ids.text, ids.starts, slots.copy(), distances)

    def screen(
        self, rows: Rows, queries: Vectors, slots: Slots, lengths: Floats, products: Vectors
    ) -> None:
        """Measures and offers those of `slots` that a rough dot product cannot rule out.

        `lengths` are those of the slots' vectors. `products` is (queries, slots), computed in
        float32 from queries of unit length.
        """
        ids, code = rows.ids, METRIC_CODES[rows.metric]
        heaps = self.slots, self.distances, ids.text, ids.starts
        _screen(*heaps, code, rows.vectors, read_only(queries), read_only(slots), lengths, products)

    def sort(self, ids: Ids) -> None:
        sort_heaps(self.slots, self.distances, ids.text, ids.starts)


def measure(rows: Rows, queries: Vectors, slots: Slots) -> Floats:
    """Each query's distance to its row of `slots`, or to a single row; infinity for slot -1."""
    return measure_rows(METRIC_CODES[rows.metric], rows.vectors, read_only(queries), slots.copy())


def best(ids: Ids, slots: Slots, scores: Floats, k: int) -> Ints:
    """Positions of the k smallest scores of distinct slots, in order, with ties in order of id."""
    if not len(slots):
        return np.empty(0, np.int64)
    found = Neighbours.none(1, min(k, len(slots)))
    found.offer(ids, slots[None], np.asarray(scores, np.float64)[None])
    found.sort(ids)
    order = slots.argsort(kind="stable")
    positions: Ints = order[np.searchsorted(slots, found.slots[0], sorter=order)]
    return positions


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, i32 = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, into_second_level, data = i32(0), i32(2), i32(1)
        builder.call(
            function, [builder.inttoptr(arguments[0], pointer), read, into_second_level, data]
        )

    return types.void(types.intp), generate


@kernel
def _distance(
    metric: int, query: Floats, query_square: float, vectors: Vectors, slot: int
) -> float:
    total = square = 0.0
    if metric == L2:
        for i in range(len(query)):
            total += (query[i] - vectors[slot, i]) ** 2
        return float(np.sqrt(total))
    for i in range(len(query)):
        total += query[i] * vectors[slot, i]
        square += np.float64(vectors[slot, i]) ** 2
    if metric == DOT:
        return 0.0 - total
    return float(min(2.0, max(0.0, 1 - total / np.sqrt(query_square * square))))


@kernel
def _widen(queries: Vectors, row: int, query: Floats) -> float:
    """Copies a query into `query`, and returns its squared length."""
    square = 0.0
    for i in range(len(query)):
        query[i] = queries[row, i]
        square += query[i] ** 2
    return square


@kernel
def _id_follows(text: Text, starts: Ints, slot: int, other: int) -> bool:
    """Whether `slot`'s id sorts after `other`'s. UTF-8 bytes sort as their code points do."""
    if slot < 0 or other < 0:
        return slot < other
    size, other_size = starts[slot + 1] - starts[slot], starts[other + 1] - starts[other]
    for i in range(min(size, other_size) - 1):
        if text[starts[slot] + i] != text[starts[other] + i]:
            return bool(text[starts[slot] + i] > text[starts[other] + i])
    return bool(size > other_size)


@kernel
def _sink(
    slots: Slots,
    distances: Floats,
    text: Text,
    starts: Ints,
    row: int,
    size: int,
    slot: int,
    distance: float,
) -> None:
    """Puts an entry in place of the worst of a heap of `size`, unless it is worse still."""
    worst = distances[row, 0]
    if not distance <= worst:  # Or it is NaN, from a damaged row, and would break the heap.
        return
    if distance == worst and _id_follows(text, starts, slot, slots[row, 0]):
        return
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size:
            left, right = distances[row, child], distances[row, child + 1]
            if right > left or (
                right == left
                and _id_follows(text, starts, slots[row, child + 1], slots[row, child])
            ):
                child += 1
        below = distances[row, child]
        if distance > below or (
            distance == below and _id_follows(text, starts, slot, slots[row, child])
        ):
            break
        slots[row, hole], distances[row, hole] = slots[row, child], below
        hole = child
    slots[row, hole], distances[row, hole] = slot, distance


@kernel
def sort_heaps(slots: Slots, distances: Floats, text: Text, starts: Ints) -> None:
    for row in range(len(slots)):
        for last in range(slots.shape[1] - 1, 0, -1):
            worst = slots[row, 0], distances[row, 0]
            _sink(slots, distances, text, starts, row, last, slots[row, last], distances[row, last])
            slots[row, last], distances[row, last] = worst


@kernel
def offer_to_heaps(
    slots: Slots, distances: Floats, text: Text, starts: Ints, offered: Slots, measured: Floats
) -> None:
    for row in range(len(measured)):
        own = row % len(offered)
        for i in range(measured.shape[1]):
            if measured[row, i] <= distances[row, 0]:
                _sink(
                    slots,
                    distances,
                    text,
                    starts,
                    row,
                    slots.shape[1],
                    offered[own, i],
                    measured[row, i],
                )


@kernel
def _screen(
    slots: Slots,
    distances: Floats,
    text: Text,
    starts: Ints,
    metric: int,
    vectors: Vectors,
    queries: Vectors,
    block: Slots,
    lengths: Floats,
    products: Vectors,
) -> None:
    query, k = np.empty(queries.shape[1]), slots.shape[1]
    # The most that rounding, and underflow, can take from a float32 sum of this many products.
    rounding, underflow = (len(query) + 4) * 2.0**-23, len(query) * 2.0**-125
    for row in range(len(queries)):
        square = _widen(queries, row, query)
        length = np.sqrt(square)
        for i in range(len(block)):
            at_most = products[row, i] + rounding * lengths[i] + underflow
            worst = distances[row, 0]
            if metric == L2:
                ruled_out = (square + lengths[i] ** 2) * (
                    1 - 1e-12
                ) - 2 * length * at_most > worst**2
            elif metric == COSINE:
                ruled_out = at_most < (1 - worst) * lengths[i]
            else:
                ruled_out = -length * at_most > worst
            if not (ruled_out and np.isfinite(at_most)):
                distance = _distance(metric, query, square, vectors, block[i])
                _sink(slots, distances, text, starts, row, k, block[i], distance)


@kernel
def measure_rows(metric: int, vectors: Vectors, queries: Vectors, slots: Slots) -> Floats:
    dim, count = queries.shape[1], slots.shape[1]
    query, distances = np.empty(dim), np.empty((len(queries), count))
    ahead = min(max(_ROWS_AHEAD[0], _VALUES_AHEAD // dim), _ROWS_AHEAD[1])
    flat, address, fetched, coming = slots.reshape(-1), np.intp(vectors.ctypes.data), 0, 0
    for row in range(len(queries)):
        square = _widen(queries, row, query)
        own = row % len(slots)
        for i in range(count):
            while coming < ahead and fetched < len(flat):
                if flat[fetched] >= 0:
                    coming += 1
                    for column in range(
                        0, dim + _FLOATS_PER_CACHE_LINE - 1, _FLOATS_PER_CACHE_LINE
                    ):
                        _prefetch(address + 4 * (flat[fetched] * dim + column))
                fetched += 1
            distances[row, i] = np.inf
            if slots[own, i] >= 0:
                coming -= 1
                distances[row, i] = _distance(metric, query, square, vectors, slots[own, i])
    return distances
