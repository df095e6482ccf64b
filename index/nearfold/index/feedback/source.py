"""The rows of a collection that a feedback model may rank, and its access to their index."""

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback.geometry import InPlace
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.metric import Metric, lengths
from nearfold.index.text.bm25 import TermQuery

_PROBE_RECALL = 0.95  # At 0.8, a user who marks little loses a tenth of each page.
_LAST_CANDIDATES = 9  # The index's order is rough, so one candidate says little of how far it got.
_FEW_HIDDEN = 128  # Dropping this many from an answer costs less than a filtered search.
_FEW_UNLISTED = 64  # Scoring this many rows costs less than choosing among them.
_LENGTHS_SAMPLED = 256  # Rows of another length that these all miss are about 1% or fewer.
_SAME_LENGTH = 0.002  # Wide enough for unit vectors that were once rounded to 16 bits.


class CandidateSource:
    """The rows that may appear on a page. Filtered, marked and seen rows are already left out."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._rows = searcher, searcher.rows
        self.size = searcher.allowed.count
        self.ids = searcher.rows.ids

    @property
    def indexed(self) -> bool:
        """Whether `near` may be called.

        An index by dot product leads to rows that are near in angle only if all have one length.
        """
        if self._searcher.generation is None or self._rows.metric is not Metric.DOT:
            return self._searcher.generation is not None
        drawn = np.random.default_rng(0).integers(len(self._rows.vectors), size=_LENGTHS_SAMPLED)
        sampled = lengths(self._rows.vectors[drawn])
        return bool(np.ptp(sampled) <= _SAME_LENGTH * sampled.max())

    def slots(self) -> Slots:
        """Every row."""
        return self._searcher.allowed.slots

    def vectors(self, slots: Slots) -> Vectors:
        """The rows' vectors as feedback sees them, which under cosine and dot is at unit length."""
        return self._rows.metric.for_feedback(self._rows.vectors.take(slots, 0))

    def in_place(self, slots: Slots) -> InPlace:
        """The same rows as `vectors` gives, not yet read."""
        return InPlace(self._rows.vectors, slots.copy(), self._rows.metric is not Metric.L2)

    def distances(self, queries: Vectors, slots: Slots) -> Floats:
        """Each row's distance from the nearest of `queries`, by the collection's metric.

        It is NaN if there are none.
        """
        if not len(queries):
            return np.full(len(slots), np.nan)
        distances: Floats = measure(self._rows, queries, slots[None]).min(axis=0)
        return distances

    def nearest(self, query: Vectors, k: int, target_recall: float) -> Slots:
        """The hits of a plain search for one query, of shape (1, dim)."""
        return self._searcher.nearest(query, k, target_recall).slots.ravel()

    def best_by_text(self, words: TermQuery, k: int) -> Slots:
        """The best k of the rows that score above 0."""
        return self._searcher.best_by_text(words, k)[0]

    def text_scores(self, words: TermQuery, slots: Slots) -> Floats:
        assert self._searcher.text
        return self._searcher.text.scores(words, slots)

    def near(self, points: Vectors, count: int) -> tuple[Slots, Slots]:
        """The distinct rows that are, roughly, among the `count` nearest of any of `points`.

        The first array has FAISS's candidates, not re-ranked; for a single point, roughly nearest
        first. The second has the rows from outside the index.
        """
        candidates, unlisted = self._candidates(points, count)
        listed = self._distinct(candidates) if len(points) > 1 else candidates[0]
        listed = self._allowed(listed)[: count * len(points)]
        if len(unlisted) <= _FEW_UNLISTED:
            return listed, unlisted
        # Scoring a row costs many times what measuring it does. So of many rows outside the index,
        # only those that are as near as its last candidates are kept.
        last = np.sort(measure(self._rows, points, candidates[:, -_LAST_CANDIDATES:]))
        nearest = exact(self._rows, points, unlisted, min(count, len(unlisted)))
        within = nearest.distances <= last[:, [last.shape[1] // 2]]
        return listed, self._distinct(nearest.slots[within])

    def _candidates(self, points: Vectors, count: int) -> tuple[Slots, Slots]:
        """Each point's candidates, among them `count` allowed ones, and the unlisted rows."""
        searcher, asked = self._searcher, count
        if (hidden := self._rows.live.count - self.size) <= _FEW_HIDDEN:
            searcher, asked = searcher.only(self._rows.live), count + hidden
        effort = searcher.effort(count, _PROBE_RECALL)
        answer = searcher.candidates(points, effort.with_candidates(asked)) if effort else None
        if answer is None or answer[0][:, -1].min() < 0:
            return self._searcher.nearest(points, count, _PROBE_RECALL).slots, np.empty(0, np.int64)
        return answer[0], self._allowed(answer[1])

    def _allowed(self, slots: Slots) -> Slots:
        return slots[self._searcher.allowed.contains(slots)] if len(slots) else slots

    def _distinct(self, slots: Slots) -> Slots:
        return Bitmap.of(slots, self._searcher.allowed.length).slots
