"""A candidate source over an array, whose neighbour search is exact and counts its work."""

from functools import cache

import numpy as np

from nearfold.index.feedback.geometry import InPlace
from nearfold.index.kernels.ids import Ids


@cache
def _ids_in_order(count):
    return Ids.of([f"{slot:07}" for slot in range(count)])


class ArraySource:
    def __init__(self, rows, hidden=(), indexed=True):
        self.rows = rows
        self.eligible = np.setdiff1d(np.arange(len(rows)), np.array(hidden, int))
        self.size = len(self.eligible)
        self.indexed = indexed
        self.rows_read = 0
        self.ids = _ids_in_order(len(rows))

    def near(self, points, count):
        assert self.indexed
        assert points.dtype == np.float32
        assert np.isfinite(points).all()
        origin = self.rows[0].astype(float)
        rows = self.rows[self.eligible] - origin
        distances = (rows**2).sum(axis=1) - 2 * (points - origin) @ rows.T
        nearest = np.argsort(distances, axis=1)[:, :count]
        listed = self.eligible[np.unique(nearest) if len(points) > 1 else nearest[0]]
        return listed, listed[:0]

    def vectors(self, slots):
        self.rows_read += len(slots)
        return self.rows[slots]

    def in_place(self, slots):
        return InPlace.of(self.vectors(slots))

    def slots(self):
        return self.eligible

    def distances(self, queries, slots):
        return np.linalg.norm(self.rows[slots] - queries[0].astype(float), axis=1)

    def nearest(self, query, k, target_recall):
        return self.eligible[self.distances(query, self.eligible).argsort(kind="stable")[:k]]
