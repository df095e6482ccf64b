"""Queries whose true neighbours are known, for choosing a dimension and calibrating searches."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Flags, Ints, Slots, Vectors
from nearfold.index.candidates.params import KS
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows

ABSENT = np.iinfo(np.int64).max
_DEPTH = 2 * KS[-1]  # Leaves the largest k's worth when up to as many are left out.
_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass(frozen=True)
class GroundTruth:
    """One group of (queries, dim) queries, with the results of exact search."""

    queries: Vectors
    neighbours: Slots
    """(queries, up to _DEPTH): the true nearest, in order, padded with -1."""
    left_out: Slots
    """Slots that count as absent for each query, padded with -1."""

    @classmethod
    def of_queries(cls, rows: Rows, queries: Vectors) -> Self:
        slots = exact(rows, queries, rows.live.slots, min(_DEPTH, rows.live.count)).slots
        return cls(queries, slots, np.full((len(queries), 1), -1))

    @classmethod
    def of_stored(cls, rows: Rows, slots: Slots) -> list[Self]:
        """Uses stored rows in place of unseen queries.

        A row's near-duplicates are left out with it. They are easy to find, and a real query may
        have none, so counting them would promise a recall that such queries do not get. Under dot
        they are hard to find instead, since what the projection drops counts in their favour. So
        there a second group, of the same queries, keeps them.
        """
        by_product = rows.metric is Metric.DOT
        if by_product and (usable := rows.vectors[slots].any(axis=1)).any():
            slots = slots[usable]  # A zero query ties with everything, and is always scanned for.
        queries = rows.vectors[slots]
        near = close = cls.of_queries(rows, queries).neighbours
        if by_product:  # Its best answers need not lie close.
            rows = replace(rows, metric=Metric.L2)
            close = cls.of_queries(rows, queries).neighbours
        apart = measure(rows, queries, close) ** (0.5 if rows.metric is Metric.COSINE else 1)
        radius = apart[:, min(KS[-1], close.shape[1]) - 1, None] / 2
        copies = to_front(close, apart < radius)[:, : (apart < radius).sum(axis=1).max()]
        groups = [np.column_stack([slots, copies]), slots[:, None]][: 1 + by_product]
        return [cls(queries, to_front(near, positions(near, out) == ABSENT), out) for out in groups]


def to_front(values: NDArray[_Scalar], keep: Flags) -> NDArray[_Scalar]:
    """Each row's kept values in their order, then -1."""
    order = np.argsort(~keep, axis=1, kind="stable")
    return np.take_along_axis(np.where(keep, values, -1), order, axis=1)


def positions(slots: Slots, among: Slots) -> Ints:
    """Where each slot first stands in the same row of `among`; `ABSENT` if nowhere, or for -1."""
    position = np.full(max(slots.max(), among.max()) + 2, ABSENT)  # Slot -1 lands last.
    result, columns = np.empty_like(slots), np.arange(among.shape[1])[::-1]
    for row, others in enumerate(among[:, ::-1]):
        position[others] = columns
        position[-1] = ABSENT
        result[row] = position[slots[row]]
        position[others] = ABSENT
    return result
