"""Exact search: every allowed row is considered, in blocks of bounded size."""

from collections.abc import Iterator

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure, measure_rows
from nearfold.index.kernels.ids import Text
from nearfold.index.kernels.metric import lengths, unit
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours, empty_heaps, offer_to_heaps, sort_heaps

_BLOCK_VALUES = 1 << 19  # Of vectors, and of products: about what a core's own cache holds.
SCREEN_FROM = 8  # From this many queries on, a matrix product first rules most rows out.


def exact(rows: Rows, queries: Vectors, slots: Slots, k: int) -> Neighbours:
    """The true k nearest of `slots` (m,) to each of `queries` (q, dim), best first."""
    if len(queries) < SCREEN_FROM and len(slots) * queries.shape[1] <= _BLOCK_VALUES:
        checkpoint()
        stored = METRIC_CODES[rows.metric], rows.vectors, rows.ids.text, rows.ids.starts
        return Neighbours(*_exact_block(*stored, read_only(queries), read_only(slots), k))
    found = Neighbours.none(len(queries), k)
    scan(found, rows, queries, slots)
    found.sort(rows.ids)
    return found


def scan(found: Neighbours, rows: Rows, queries: Vectors, slots: Slots) -> None:
    """Offers all of `slots` (m,) to the heap in `found` of each of `queries` (q, dim)."""
    if len(queries) < SCREEN_FROM:
        for block in blocks(slots, queries.shape[1]):
            found.offer(rows.ids, block[None], measure(rows, queries, block[None]))
        return
    directions = unit(queries)
    for block in blocks(slots, max(queries.shape)):
        vectors = rows.vectors[block]
        with np.errstate(all="ignore"):  # A product that overflows rules nothing out.
            products = directions @ vectors.T
        found.screen(rows, queries, block, lengths(vectors), products)


def blocks(slots: Slots, values_per_slot: int) -> Iterator[Slots]:
    """Splits work on `slots` into short steps, between which it can be cancelled."""
    size = max(16, _BLOCK_VALUES // values_per_slot)
    for start in range(0, len(slots), size):
        checkpoint()
        yield slots[start : start + size]


@kernel
def _exact_block(
    metric: int, vectors: Vectors, text: Text, starts: Ints, queries: Vectors, block: Slots, k: int
) -> tuple[Slots, Floats]:
    """`exact` for a single block as one compiled call, since a few rows take less than a call."""
    (slots, distances), offered = empty_heaps(len(queries), k), block.copy().reshape(1, len(block))
    measured = measure_rows(metric, vectors, queries, offered)
    offer_to_heaps(slots, distances, text, starts, offered, measured)
    sort_heaps(slots, distances, text, starts)
    return slots, distances
