"""Exact distances on full vectors.

Every distance that a user sees comes from `row_distance`, so it does not depend on how the item
was found. Its sums are in float64, where float32 inputs can neither overflow nor vanish.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows

L2, COSINE, DOT = range(3)
METRIC_CODES = {Metric.L2: L2, Metric.COSINE: COSINE, Metric.DOT: DOT}
_FLOATS_PER_LINE = 16  # Of the CPU's cache.
_VALUES_AHEAD = 4096  # Prefetched this early, rows come as fast as if they lay side by side.
_ROWS_AHEAD = (2, 16)  # The fewest and the most rows to prefetch.


def measure(rows: Rows, queries: Vectors, slots: Slots) -> Floats:
    """The (q, m) distances from `queries` (q, dim) to `slots`, which is (q, m) or (1, m).

    Slot -1 is at infinity.
    """
    return measure_rows(METRIC_CODES[rows.metric], rows.vectors, read_only(queries), slots.copy())


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, i32 = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, into_l2, data = i32(0), i32(2), i32(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), read, into_l2, data])

    return types.void(types.intp), generate


@kernel
def prefetch_row(vectors: Vectors, slot: int) -> None:
    """Asks for a row of (n, dim) vectors to be brought into the cache, and does not wait."""
    start = np.intp(vectors.ctypes.data) + slot * vectors.strides[0]
    for column in range(0, vectors.shape[1] + _FLOATS_PER_LINE - 1, _FLOATS_PER_LINE):
        _prefetch(start + 4 * column)


@kernel
def row_distance(
    metric: int, query: Floats, query_square: float, vectors: Vectors, slot: int
) -> float:
    """The distance from `query` (dim,), of squared length `query_square`, to `vectors[slot]`."""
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
def widen_query(queries: Vectors, row: int, query: Floats) -> float:
    """Copies `queries[row]` into the float64 `query` (dim,), and returns its squared length."""
    square = 0.0
    for i in range(len(query)):
        query[i] = queries[row, i]
        square += query[i] ** 2
    return square


@kernel
def measure_rows(metric: int, vectors: Vectors, queries: Vectors, slots: Slots) -> Floats:
    """The kernel of `measure`, on `vectors` (n, dim). It prefetches the rows that come next."""
    dim, count = queries.shape[1], slots.shape[1]
    query, distances = np.empty(dim), np.empty((len(queries), count))
    ahead = min(max(_ROWS_AHEAD[0], _VALUES_AHEAD // dim), _ROWS_AHEAD[1])
    flat, fetched, coming = slots.reshape(-1), 0, 0
    for row in range(len(queries)):
        square = widen_query(queries, row, query)
        own = row % len(slots)
        for i in range(count):
            while coming < ahead and fetched < len(flat):
                if flat[fetched] >= 0:
                    coming += 1
                    prefetch_row(vectors, flat[fetched])
                fetched += 1
            distances[row, i] = np.inf
            if slots[own, i] >= 0:
                coming -= 1
                distances[row, i] = row_distance(metric, query, square, vectors, slots[own, i])
    return distances
