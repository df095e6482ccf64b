"""Sets `RetryThresholds` from the difficulties of a calibration's queries."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Flags, Floats, Ints, Slots, Vectors
from nearfold.index.candidates.difficulty import (
    LID,
    OVERLAP,
    RESOLUTION,
    RetryThresholds,
    difficulties,
    noisy_lids,
)
from nearfold.index.candidates.ivf import IvfIndex, distinct
from nearfold.index.candidates.params import FEWEST_CANDIDATES
from nearfold.index.candidates.training.ground_truth import GroundTruth, positions
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.jit import read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows

_PAST_LID = 0.04
_PAST_OVERLAP = 0.025
"""The shares of ordinary queries that lie past each threshold, and so are searched again. Smaller
shares would save a few percent of the time, and let through too many queries of unlike kinds."""

_DOT_CAUTION = 0.02  # Less overlap under dot, where a centroid says less about its list's best row.
_MOST_LID = 2.5  # Times the median. A collection may have a large part that is far harder.
_UNRESOLVED = 0.25  # The share of queries whose resolution is below its threshold.
_NO_LIMIT = 1e30  # Finite, so that it can be interpolated.
_USUAL_CANDIDATES = 5  # For each of k hits.
_MOST_MEASURED = 256  # This many candidates are enough to regress on.


@dataclass(frozen=True, eq=False)
class DeepSearch:
    """A search for all of a calibration's queries, at one probe budget and for many candidates."""

    probe_budget: float
    scanned: float
    """The entries that a query's lists hold, on average."""
    entries: Slots
    scores: Vectors
    """Shape (queries, depth), like `entries`: both are as in `Candidates`."""
    ranks: Ints
    """Shape (queries, KS[-1]): where each true neighbour stands in `entries`."""


class Replay:
    """Works out the difficulty that a real search would see, from a deep one's first results."""

    def __init__(
        self, rows: Rows, transform: IndexTransform, lists: IvfIndex, truth: GroundTruth
    ) -> None:
        self.points = transform.apply_to_queries(truth.queries)
        self._rows, self._scale, self._lists, self._truth = rows, transform.scale, lists, truth
        self._true = measure(rows, truth.queries, truth.neighbours)
        self._measured: dict[DeepSearch, Floats] = {}
        self._stats: dict[float, Floats] = {}

    def ordinary(self, search: DeepSearch, k: int) -> Flags:
        """Which queries are within the thresholds. Only these count, as the others are retried."""
        candidates = max(FEWEST_CANDIDATES, _USUAL_CANDIDATES * k)
        difficulty = self._difficulties(search, k, search.probe_budget, candidates)
        thresholds = _thresholds(difficulty)
        hard = noisy_lids(difficulty, thresholds.resolution) > thresholds.lid
        hard |= difficulty[:, OVERLAP] > thresholds.overlap
        return hard if hard.all() else ~hard

    def thresholds(
        self, search: DeepSearch, k: int, probe_budget: float, candidates: int
    ) -> RetryThresholds:
        """The retry thresholds for these search parameters."""
        thresholds = _thresholds(self._difficulties(search, k, probe_budget, candidates))
        caution = _DOT_CAUTION if self._rows.metric is Metric.DOT else 0.0
        return thresholds._replace(overlap=thresholds.overlap - caution)

    def _difficulties(
        self, search: DeepSearch, k: int, probe_budget: float, candidates: int
    ) -> Floats:
        rows, queries = self._rows, read_only(self._truth.queries)
        if probe_budget not in self._stats:
            probes, _ = self._lists.select_lists(self.points, rows.live, probe_budget)
            self._stats[probe_budget] = probes[-1]
        first = search.entries[:, :candidates].copy(), search.scores[:, :candidates].copy()
        found = *distinct(*first), self._stats[probe_budget]
        last = np.minimum(k, (self._truth.neighbours >= 0).sum(axis=1)) - 1
        kth, measured = self._true[np.arange(len(queries)), last], self._measure(search)
        metric = METRIC_CODES[rows.metric]
        return difficulties(metric, self._scale, queries, found, measured, kth, k)

    def _measure(self, search: DeepSearch) -> Floats:
        """The true distances of the first distinct candidates. Most are known from the truth."""
        if search not in self._measured:
            slots, _ = distinct(search.entries, search.scores)
            slots = slots[:, :_MOST_MEASURED]
            ranks = positions(slots, self._truth.neighbours)
            known = ranks < self._true.shape[1]
            measured = measure(self._rows, self._truth.queries, np.where(known, -1, slots))
            measured[known] = self._true[np.nonzero(known)[0], ranks[known]]
            self._measured[search] = measured
        return self._measured[search]


def _thresholds(difficulty: Floats) -> RetryThresholds:
    """The thresholds that all but the hardest of (queries, 3) difficulties are within."""
    difficulty = difficulty[np.isfinite(difficulty[:, [LID, RESOLUTION]]).all(axis=1)]
    if not len(difficulty):  # Every query ties with all its candidates, or has k copies.
        return RetryThresholds(_NO_LIMIT, _NO_LIMIT, 0.0)
    resolution = float(np.quantile(difficulty[:, RESOLUTION], _UNRESOLVED))
    lids = noisy_lids(difficulty, resolution)
    overlaps = difficulty[:, OVERLAP].clip(-_NO_LIMIT, _NO_LIMIT)
    usual, high = np.quantile(lids, [0.5, 1 - _PAST_LID], method="higher").tolist()
    overlap = np.quantile(overlaps, 1 - _PAST_OVERLAP, method="higher")
    return RetryThresholds(min(high, _MOST_LID * usual), float(overlap), resolution)
