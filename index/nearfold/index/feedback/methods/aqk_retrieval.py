"""Finds the rows with the best AQK scores through an index that only knows Euclidean neighbours.

From any point, one mean-shift step leads up the relevance estimate m, to a good point to search
from: a probe. In an ordinary session the probes nearly agree, and one search finds the page. When
they do not, the search expands from the best rows so far, for a few rounds.
"""

import math

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.feedback.geometry import nearest_example, squared_from
from nearfold.index.feedback.methods.aqk import Aqk
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.values.options import DEFAULT_RECALL

POOL_ROWS = 300
POOL_ROWS_PER_RESULT = 5
"""The first search asks for the larger of the two, to leave room for the index's errors. Above the
default target recall, that grows as the misses that the target allows shrink."""
_SCANNED_VALUES_PER_POOL_ROW = 2000
_VALUES_PER_ROW = 64
"""A small collection is scanned, which costs about as much as a search and is exact. Besides its
own values, scoring a row costs as much as `_VALUES_PER_ROW` more."""
CORE = 0.25
STRAYS = 5.0
MOST_STRAYS = 0.2
NEARBY = 0.4
FEW_SAMPLES = 128
FEW_DIMENSIONS = 32
"""The first search is enough when three things hold:

- The score falls off in the index's order: few of the page's rows lie outside the first `CORE` of
  the candidates. Few is `STRAYS` times the share that the target lets a page miss, and at most
  `MOST_STRAYS`.
- The probes from all relevant samples lie within `NEARBY` of the one that was searched.
- m cannot have many peaks: the samples are few, and the dimensions are not.

`NEARBY` and `APART` are squared distances, as shares of that to the search's middle candidates.
"""
EXPANSIONS = 5
EXPANSION_POOLS = 3
"""The first expansion asks for this many times the rows of the first search, and each next one for
twice as many. They stop when one adds no more to the best two pages than one page may miss."""
SHORTEST_PAGE = 10
"""A shorter page shows too little of what is missing, so the search is judged by one this long."""
PROBES = 8
APART = 0.2
"""An expansion's rows are shared among at most `PROBES` probes, each `APART` from the others."""
SMOOTHING = 1.0
"""How far unmarked rows are taken to lie from a sample, in units of `Aqk.gap`. Adding it to every
squared distance smooths away the spike that m has at each sample."""
_MIN_NET = 0.02
"""Bounds a mean-shift step where the pulls of relevant and irrelevant samples nearly cancel."""
_MIDDLE_ROWS = 5
"""The index's order is rough, so one candidate says little of how far its middle lies."""
_LEADING_ROWS = 64
"""A longer page is expanded from about this many of its rows."""


class IndexedAqk(Aqk):
    """The default method, which gets its candidates from the index."""

    def candidates(self, source: CandidateSource, k: int, target_recall: float) -> Pool:
        misses = 1 - target_recall
        growth = max(1.0, (1 - DEFAULT_RECALL) / misses) if misses else math.inf
        count = growth * max(POOL_ROWS, POOL_ROWS_PER_RESULT * k)
        values = source.size * (self.examples.shape[1] + _VALUES_PER_ROW)
        if min(values / _SCANNED_VALUES_PER_POOL_ROW, source.size / 4) > count and source.indexed:
            pool = self._search(source, max(k, SHORTEST_PAGE), round(count), misses)
            if len(pool.slots) >= k:
                return pool
        return super().candidates(source, k, target_recall)

    def _search(self, source: CandidateSource, k: int, count: int, misses: float) -> Pool:
        """A pool that lacks at most the share `misses` of the best k. It starts at `count` rows."""
        anchors, frame, examples = self.anchors, self.anchors.frame, len(self.examples)
        relevant = anchors.offsets[:-1][self.relevant]
        centres = _centres(relevant, examples)
        from_centres = anchors.squared_distances(frame.vectors(centres))
        squared = np.concatenate([from_centres, self.from_relevant])
        squared[:, :-1] += SMOOTHING * self.gap
        starts = self._mean_shift(np.concatenate([centres, relevant]), squared)
        probes = frame.vectors(starts[: len(centres)])
        if examples > 1:
            probes = np.concatenate([probes, self.examples])
        pool = self.pool(source, source.near(probes, count))
        page = pool.page(examples, source.ids, k)
        if len(page) < k:
            return pool
        middle = source.vectors(pool.slots[min(count, len(pool.slots)) // 2 :][:_MIDDLE_ROWS])
        radius = np.sort(squared_from(starts[0], frame.offsets(middle)))[len(middle) // 2]
        strays = min(STRAYS * misses, MOST_STRAYS)
        if (
            len(probes) == 1
            and len(self.relevant) <= FEW_SAMPLES
            and self.examples.shape[1] > FEW_DIMENSIONS
            and np.count_nonzero((page > CORE * count) & (page < count)) <= strays * k
            and squared_from(starts[0], starts).max() <= NEARBY * radius
        ):
            return pool

        for expansion in range(EXPANSIONS):
            asked = EXPANSION_POOLS * count * 2**expansion
            if source.size <= 2 * asked:  # A scan costs no more than this round and the next.
                return pool.joined(self.pool(source, np.setdiff1d(source.slots(), pool.slots)))
            points = source.vectors(pool.slots[page[:: len(page) // _LEADING_ROWS + 1]])
            shifted = self._mean_shift(frame.offsets(points), anchors.squared_distances(points))
            probes = _spread_out(np.vstack([shifted.mean(axis=0), shifted, starts]), APART * radius)
            found = source.near(frame.vectors(probes), asked // len(probes))
            known = len(pool.slots)
            pool = pool.joined(self.pool(source, np.setdiff1d(found, pool.slots)))
            if np.count_nonzero(pool.page(examples, source.ids, 2 * k) >= known) <= misses * k:
                break
            page = pool.page(examples, source.ids, k)
        return pool

    def _mean_shift(self, points: Vectors, squared: Floats) -> Vectors:
        """Each point after one step up m, turned so that it is uphill in Euclidean terms.

        Points are offsets in the anchors' frame. `squared`, of shape (points, anchors), holds their
        squared distances to the anchors.
        """
        weights = self.pulls(squared)
        net = weights.sum(axis=1, keepdims=True)
        damped = np.maximum(net, _MIN_NET * np.abs(weights).sum(axis=1, keepdims=True))
        steps = (weights / damped).astype(np.float32) @ self.anchors.offsets
        steps -= (net / damped).astype(np.float32) * points
        return points + self.anchors.local_metric.times(steps)


def _centres(relevant: Vectors, examples: int) -> Vectors:
    """For each example, the mean of the relevant samples nearest to it. The examples come first."""
    if examples == 1:
        return np.array([relevant.sum(axis=0) / len(relevant)])
    nearest, _ = nearest_example(relevant, relevant[:examples])
    return np.array([relevant[nearest == each].mean(axis=0) for each in np.unique(nearest)])


def _spread_out(points: Vectors, apart: float) -> Vectors:
    """Farthest-first traversal from the first point, until none is left that is `apart`."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < PROBES:
        gaps = np.minimum(gaps, squared_from(points[chosen[-1]], points))
        if gaps.max() <= apart:
            break
        chosen.append(int(gaps.argmax()))
    return points[chosen]
