"""Exact search: every allowed row is considered, in blocks of bounded size."""

from collections.abc import Iterator

import numpy as np

from nearfold.index.arrays import Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.metric import lengths, unit
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours

_BLOCK_VALUES = 1 << 19  # Of vectors, and of products: about what a core's own cache holds.
SCREEN_FROM = 8  # From this many queries on, a matrix product first rules most rows out.


def exact(rows: Rows, queries: Vectors, slots: Slots, k: int) -> Neighbours:
    """The true k nearest of `slots` (m,) to each of `queries` (q, dim), best first."""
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
