"""The rows of a collection that feedback may rank, and its way into their index."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.metric import Metric, lengths
from nearfold.index.kernels.topk import best

_POOL_RECALL = 0.95  # At 0.8, a user who marks little loses a tenth of each page.
_RIM_ROWS = 9  # The index's order is rough, so no one row tells how far its last candidates lie.
_SORTED_ROWS = 2000  # Sorting this many costs less than the heap that breaks ties.
_LENGTHS_SAMPLED = 256  # Rows of another length that these all miss are about 1% or fewer.
_SAME_LENGTH = 0.002  # Wide enough for unit vectors that were once rounded to 16 bits.


@dataclass(frozen=True)
class IndexSource:
    """A scope as `nearfold.index.feedback` sees it."""

    searcher: Searcher

    @property
    def size(self) -> int:
        return self.searcher.allowed.count

    @property
    def indexed(self) -> bool:
        """An index by dot product leads to rows near in angle only if all are of one length."""
        rows = self.searcher.rows
        if self.searcher.generation is None or rows.metric is not Metric.DOT:
            return self.searcher.generation is not None
        drawn = np.random.default_rng(0).integers(len(rows.vectors), size=_LENGTHS_SAMPLED)
        sampled = lengths(rows.vectors[drawn])
        return bool(np.ptp(sampled) <= _SAME_LENGTH * sampled.max())

    def near(self, points: Vectors, count: int) -> Slots:
        searcher, points = self.searcher, np.ascontiguousarray(points, np.float32)
        effort = searcher.effort(count, _POOL_RECALL)
        answer = searcher.candidates(points, effort.with_candidates(count)) if effort else None
        if answer is None or (answer[0] < 0).any():
            answer = searcher.nearest(points, count, _POOL_RECALL).slots, np.empty(0, np.int64)
        candidates, unlisted = answer
        found = np.unique(candidates) if len(points) > 1 else candidates[0]
        if not len(unlisted):
            return found
        # Scoring a row costs many times what measuring it does, so only those as near are kept.
        reach = np.median(measure(searcher.rows, points, candidates[:, -_RIM_ROWS:]), axis=1)
        nearest = exact(searcher.rows, points, unlisted, min(count, len(unlisted)))
        return np.append(found, np.unique(nearest.slots[nearest.distances <= reach[:, None]]))

    def vectors(self, slots: Slots) -> Vectors:
        return self.searcher.rows.metric.for_feedback(self.searcher.rows.vectors.take(slots, 0))

    def slots(self) -> Slots:
        return self.searcher.allowed.slots

    def best(self, slots: Slots, scores: Floats, k: int) -> Ints:
        if len(slots) <= _SORTED_ROWS:
            order = scores.argsort()[: k + 1]
            leading = scores[order]
            if (leading[1:] > leading[:-1]).all():  # No tie needs an id.
                return order[:k]
        return best(self.searcher.rows.ids, slots, scores, k)
