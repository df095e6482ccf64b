"""Finds the rows with the best AQK scores through an index that only knows Euclidean neighbours.

From any point, one mean-shift step leads up the relevance estimate m, to a good point to search
from: a probe. In an ordinary session the probes nearly agree, and one search finds the page. When
they do not, the search expands from the best rows so far, for a few rounds.
"""

import math

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.feedback.geometry import nearest_example, squared_from
from nearfold.index.feedback.methods.aqk import Aqk
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.jit import kernel
from nearfold.index.values.options import DEFAULT_RECALL

POOL_ROWS = 250
POOL_ROWS_PER_RESULT = 5
"""The first pool has the larger of the two, to leave room for the index's errors. Above the
default target recall, that grows as the misses that the target allows shrink."""
_SCANNED_VALUES_PER_POOL_ROW = 2400
_VALUES_PER_ROW = 64
"""A small collection is scanned, which costs about as much as a search and is exact. Besides its
own values, scoring a row costs as much as `_VALUES_PER_ROW` more."""
NEARBY = 0.8
FEW_SAMPLES = 128
FEW_DIMENSIONS = 32
"""m is taken to have one peak if there is one example, the samples are few, the dimensions are not,
and the probes from all relevant samples lie within `NEARBY` of the one that was searched.

`NEARBY` and `APART` are squared distances, as shares of that to the first pool's last rows.
"""
DOUBLINGS = 2
CORE = 1 / 3
STRAYS = 20.0
MOST_STRAYS = 0.3
"""Around one peak the pool is doubled, in the index's order, until few rows of the best two pages
lie outside its first `CORE`. Few is `STRAYS` times the rows that the target lets a page miss, and
at most `MOST_STRAYS` of a page. The first search fetches enough for `DOUBLINGS`, since a longer
answer costs far less than a second search."""
EXPANSIONS = 5
EXPANSION_POOLS = 3
"""The first expansion asks for this many times the rows scored from one probe, and each next one
for twice as many. They stop when one adds no more to the best two pages than one page may miss."""
SHORTEST_PAGE = 10
"""A shorter page shows too little of what is missing, so the search is judged by one this long."""
PROBES = 8
APART = 0.2
"""An expansion's rows are shared among at most `PROBES` probes, each `APART` from the others."""
SMOOTHING = 2.0
"""How far unmarked rows are taken to lie from a sample, in units of `Aqk.gap`. Adding it to every
squared distance smooths away the spike that m has at each sample."""
_MIN_NET = 0.02
"""Bounds a mean-shift step where the pulls of relevant and irrelevant samples nearly cancel."""
_LAST_ROWS = 5
"""The index's order is rough, so one candidate says little of how far a pool reaches."""
_LEADING_ROWS = 64
"""A longer page is expanded from about this many of its rows."""


class IndexedAqk(Aqk):
    """The default method, which gets its candidates from the index."""

    def candidates(self, source: CandidateSource, k: int, target_recall: float) -> Pool:
        misses = 1 - target_recall
        growth = max(1.0, (1 - DEFAULT_RECALL) / misses) if misses else math.inf
        count = growth * max(POOL_ROWS, POOL_ROWS_PER_RESULT * k)
        values = source.size * (self.examples.shape[1] + _VALUES_PER_ROW)
        if min(values / _SCANNED_VALUES_PER_POOL_ROW, source.size / 5) > count and source.indexed:
            pool = self._search(source, max(k, SHORTEST_PAGE), round(count), misses)
            if len(pool.slots) >= k:
                return pool
        return super().candidates(source, k, target_recall)

    def _search(self, source: CandidateSource, k: int, count: int, misses: float) -> Pool:
        """A pool that lacks at most the share `misses` of the best k. It starts at `count` rows."""
        frame, examples = self.anchors.frame, len(self.examples)
        centres, starts = self._starts()
        probes = frame.vectors(starts[:centres])
        if examples > 1:
            probes = np.concatenate([probes, self.examples])
        one_peak = (
            examples == 1
            and len(self.relevant) <= FEW_SAMPLES
            and self.examples.shape[1] > FEW_DIMENSIONS
        )
        listed, unlisted = source.near(probes, count << DOUBLINGS if one_peak else count)
        if self.words:  # The best rows by words may lie anywhere, like those outside the index.
            unlisted = np.union1d(unlisted, source.best_by_text(self.words, count))
            listed = listed[np.isin(listed, unlisted, invert=True)]
        first = listed[:count] if one_peak else listed
        pool = self.pool(source, np.concatenate([unlisted, first]))
        if len(first) < k:
            return pool
        last = frame.offsets(source.vectors(first[:count][-_LAST_ROWS:]))
        radius = np.sort(squared_from(starts[0], last))[len(last) // 2]
        if one_peak and squared_from(starts[0], starts).max() <= NEARBY * radius:
            strays = k * min(STRAYS * misses, MOST_STRAYS)
            for scored in (count << doubling for doubling in range(DOUBLINGS + 1)):
                leaders = pool.scores.argsort()[: 2 * k]
                if np.count_nonzero(leaders >= len(unlisted) + CORE * scored) <= strays:
                    return pool
                pool = pool.joined(self.pool(source, listed[scored : 2 * scored]))
            count <<= DOUBLINGS
        return self._expand(source, pool, starts, APART * radius, k, count, misses)

    def _starts(self) -> tuple[int, Vectors]:
        """The number of `_centres`, and probes from those and then from each relevant sample."""
        anchors = self.anchors
        relevant = anchors.offsets[:-1][self.relevant]
        centres = _centres(relevant, len(self.examples))
        from_centres = anchors.squared_distances(anchors.frame.vectors(centres))
        squared = np.concatenate([from_centres, self.from_relevant])
        squared[:, :-1] += SMOOTHING * self.gap
        return len(centres), self._mean_shift(np.concatenate([centres, relevant]), squared)

    def _expand(
        self,
        source: CandidateSource,
        pool: Pool,
        starts: Vectors,
        apart: float,
        k: int,
        count: int,
        misses: float,
    ) -> Pool:
        """Grows the pool by searching from its best rows and `starts`, until that adds little."""
        anchors, frame, examples = self.anchors, self.anchors.frame, len(self.examples)
        for asked in (EXPANSION_POOLS * count << expansion for expansion in range(EXPANSIONS)):
            if source.size <= 2 * asked:  # A scan costs no more than this round and the next.
                return self._with(source, pool, source.slots())
            page = pool.page(examples, source.ids, k)
            points = source.vectors(pool.slots[page[:: len(page) // _LEADING_ROWS + 1]])
            shifted = self._mean_shift(frame.offsets(points), anchors.squared_distances(points))
            probes = _spread_out(np.vstack([shifted.mean(axis=0), shifted, starts]), apart)
            found = source.near(frame.vectors(probes), asked // len(probes))
            known, pool = len(pool.slots), self._with(source, pool, np.concatenate(found))
            if np.count_nonzero(pool.page(examples, source.ids, 2 * k) >= known) <= misses * k:
                break
        return pool

    def _with(self, source: CandidateSource, pool: Pool, slots: Slots) -> Pool:
        """The pool, followed by those of the distinct `slots` that it lacks."""
        return pool.joined(self.pool(source, np.setdiff1d(slots, pool.slots, assume_unique=True)))

    def _mean_shift(self, points: Vectors, squared: Floats) -> Vectors:
        """Each point after one step up m, turned so that it is uphill in Euclidean terms.

        Points are offsets in the anchors' frame. `squared`, of shape (points, anchors), holds their
        squared distances to the anchors.
        """
        weights, net = _damped(self.pulls(squared))
        steps = weights @ self.anchors.offsets - net * points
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


@kernel
def _damped(pulls: Floats) -> tuple[Vectors, Vectors]:
    """`pulls` (n, anchors), each row scaled to a sum of at most 1; and those sums, (n, 1)."""
    weights, sums = np.empty(pulls.shape, np.float32), np.empty((len(pulls), 1), np.float32)
    for x in range(len(pulls)):
        net = gross = 0.0
        for pull in pulls[x]:
            net, gross = net + pull, gross + abs(pull)
        scale = 1 / max(net, _MIN_NET * gross)
        for i in range(pulls.shape[1]):
            weights[x, i] = pulls[x, i] * scale
        sums[x, 0] = net * scale
    return weights, sums
