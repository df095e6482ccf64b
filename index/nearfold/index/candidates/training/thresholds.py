"""Sets the `RetryThresholds` of a calibrated effort, from the difficulties of
the calibration's queries."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Flags, Floats, Ints, Slots, Vectors
from nearfold.index.candidates.difficulty import RetryThresholds, coded_lids, difficulties
from nearfold.index.candidates.effort import FEWEST_CANDIDATES
from nearfold.index.candidates.ivf import IvfIndex, distinct
from nearfold.index.candidates.training.ground_truth import GroundTruth, positions
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.jit import read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows

_PAST_LID = 0.04
_PAST_OVERLAP = 0.025
"""The shares of ordinary queries that lie past each limit, and so are searched again. Smaller
shares would save a few percent of the time, and let through too many queries of unlike kinds."""

_DOT_CAUTION = 0.02  # Less overlap under dot, where a centroid says less about its list's best row.
_MOST_LID = 2.5  # Times the median. A collection may have a large part that is far harder.
_UNRESOLVED = 0.25  # The share of queries whose resolution is below `RetryThresholds.resolved`.
_NO_LIMIT = 1e30  # Finite, so that it can be interpolated.
_USUAL_CANDIDATES = 5  # For each of k hits.
_MOST_MEASURED = 256  # Candidates. A slope is known well enough from this many.


@dataclass(frozen=True, eq=False)
class DeepSearch:
    """A search for all of a calibration's queries, at one reach and for many candidates."""

    reach: float
    scanned: float
    """The entries that a query's lists hold, on average."""
    entries: Slots
    scores: Vectors
    """Both as in `Ranking`."""
    places: Ints
    """Shape (queries, KS[-1]): where each true neighbour stands in `entries`."""


class Replay:
    """Tells what an ordinary search would make of each query, from the start of a deep one."""

    def __init__(
        self, rows: Rows, transform: IndexTransform, lists: IvfIndex, truth: GroundTruth
    ) -> None:
        self.points = transform.place_queries(truth.queries)
        self._rows, self._scale, self._lists, self._truth = rows, transform.scale, lists, truth
        self._true = measure(rows, truth.queries, truth.neighbours)
        self._measured: dict[DeepSearch, Floats] = {}

    def ordinary(self, search: DeepSearch, k: int) -> Flags:
        """The queries that set the effort. A search gives the others more by itself."""
        candidates = max(FEWEST_CANDIDATES, _USUAL_CANDIDATES * k)
        difficulty = self._difficulties(search, k, search.reach, candidates)
        limits = _limits(difficulty)
        hard = coded_lids(difficulty, limits.resolved) > limits.lid
        hard |= difficulty[:, 1] > limits.overlap
        return hard if hard.all() else ~hard

    def limits(self, search: DeepSearch, k: int, reach: float, candidates: int) -> RetryThresholds:
        limits = _limits(self._difficulties(search, k, reach, candidates))
        caution = _DOT_CAUTION if self._rows.metric is Metric.DOT else 0.0
        return limits._replace(overlap=limits.overlap - caution)

    def _difficulties(self, search: DeepSearch, k: int, reach: float, candidates: int) -> Floats:
        rows, queries = self._rows, read_only(self._truth.queries)
        (*_, edges), _ = self._lists.choose(self.points, rows.live, reach)
        first = search.entries[:, :candidates].copy(), search.scores[:, :candidates].copy()
        ranking = *distinct(*first), edges
        last = np.minimum(k, (self._truth.neighbours >= 0).sum(axis=1)) - 1
        kth, measured = self._true[np.arange(len(queries)), last], self._measure(search)
        metric = METRIC_CODES[rows.metric]
        return difficulties(metric, self._scale, queries, ranking, measured, kth, k)

    def _measure(self, search: DeepSearch) -> Floats:
        """The true distances of the first distinct candidates. Most are known from the truth."""
        if search not in self._measured:
            slots, _ = distinct(search.entries, search.scores)
            slots = slots[:, :_MOST_MEASURED]
            places = positions(slots, self._truth.neighbours)
            known = places < self._true.shape[1]
            measured = measure(self._rows, self._truth.queries, np.where(known, -1, slots))
            measured[known] = self._true[np.nonzero(known)[0], places[known]]
            self._measured[search] = measured
        return self._measured[search]


def _limits(difficulty: Floats) -> RetryThresholds:
    """The limits that all but the hardest of (queries, 3) difficulties keep."""
    difficulty = difficulty[np.isfinite(difficulty[:, [0, 2]]).all(axis=1)]
    if not len(difficulty):  # Every query ties with all its candidates, or has k copies.
        return RetryThresholds(_NO_LIMIT, _NO_LIMIT, 0.0)
    resolved = float(np.quantile(difficulty[:, 2], _UNRESOLVED))
    lids, overlaps = coded_lids(difficulty, resolved), difficulty[:, 1].clip(-_NO_LIMIT, _NO_LIMIT)
    usual, high = np.quantile(lids, [0.5, 1 - _PAST_LID], method="higher").tolist()
    overlap = np.quantile(overlaps, 1 - _PAST_OVERLAP, method="higher")
    return RetryThresholds(min(high, _MOST_LID * usual), float(overlap), resolved)
