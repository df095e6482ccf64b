"""Matches retrieved items to the true neighbours by distance, so that ties are never mistakes."""

import numpy as np

from nearfold.index.arrays import Floats, Ints

_TIE_TOLERANCE = 1e-12  # Distances this close, relatively, are one float64 sum in two orders.


def true_ranks(truth: Floats, found: Floats) -> tuple[Ints, Ints]:
    """For each retrieved item: how many true neighbours are strictly nearer, and its rank from 0.

    All shapes are (queries, k), and `truth` ascends. Tied items take successive ranks, so none
    stands in for a nearer one. Where a tie runs past the last true neighbour, the items retrieved
    last get the ranks inside, since the end of the list is where the farthest neighbours belong.
    """
    lowered = found * (1 - _TIE_TOLERANCE * np.sign(found))
    nearer, steps = np.empty(found.shape, np.int64), np.arange(found.shape[1])
    for query, distances in enumerate(truth):
        nearer[query] = distances.searchsorted(lowered[query])
    order = np.argsort(nearer * len(steps) - steps, axis=1)
    ascending, ranks = np.take_along_axis(nearer, order, axis=1), np.empty_like(nearer)
    np.put_along_axis(ranks, order, steps + np.maximum.accumulate(ascending - steps, axis=1), 1)
    return nearer, ranks
