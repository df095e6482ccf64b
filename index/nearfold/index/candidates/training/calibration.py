"""Measures the cheapest search parameters that reach each recall target.

The queries are searched for at probe budgets that double. One deep search tells how many candidates
each true neighbour needs at that budget, and recall between two budgets is interpolated. The retry
thresholds are high quantiles of the same queries' difficulties.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Flags, Floats, Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.difficulty import (
    LID,
    OVERLAP,
    RESOLUTION,
    RetryThresholds,
    difficulties,
    noisy_lids,
)
from nearfold.index.candidates.ivf import MAX_ASSIGNMENTS, IvfIndex, distinct
from nearfold.index.candidates.params import FEWEST_CANDIDATES, KS, TARGETS, Column, index_cost
from nearfold.index.candidates.training.ground_truth import ABSENT, GroundTruth, positions, to_front
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.jit import read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows

_BUDGETS = 2.0 ** np.arange(-6, 24)
_STEPS_BETWEEN = 8
_COUNTS = np.unique(np.geomspace(FEWEST_CANDIDATES, 8192, 180).astype(np.int64))
_FIRST_DEPTH = 512
_NEGLIGIBLE = (1 - TARGETS[-1]) / 3  # A share of the neighbours that no target needs.
_WIDER = 1.3  # A budget that scans less than this many times the one before is not tried,
_WORTH_IT = 0.02  # and one that adds under this share of both found and missing is the last.
# The measured recall must clear the target by this much. Hard queries are left out of it.
_STANDARD_ERRORS = 1.5
_FEWEST_NEIGHBOURS = 500
_WIDEST_SEARCHES = 3  # The first of this many last searches has about the budget of a usual one.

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


def calibrate(rows: Rows, transform: IndexTransform, lists: IvfIndex, truth: GroundTruth) -> Floats:
    """The table of a `Calibration`, for one group of queries."""
    replay = Replay(rows, transform, lists, truth)
    searches = list(_deep_searches(rows, lists, replay.points, truth))
    usual = searches[-_WIDEST_SEARCHES:][0]
    ordinary, real = [(k, replay.ordinary(usual, k)) for k in KS], truth.neighbours >= 0
    tried: list[tuple[float, float]] = []
    bounds: list[list[Floats]] = []
    for search in searches:
        if tried and search.probe_budget > 2 * tried[-1][0]:  # Budgets passed over get no credit.
            tried.append((search.probe_budget / 2, tried[-1][1]))
            bounds.append(bounds[-1])
        tried.append((search.probe_budget, max(search.scanned, 1)))
        bounds.append([_misses(search.ranks[some, :k], real[some, :k]) for k, some in ordinary])
    # Misses usually fall by less at each step, so a line between two errs to the safe side.
    (budgets, scans), misses = np.exp(_between(np.log(tried))).T, _between(np.array(bounds))
    dim = rows.vectors.shape[1]
    costs = index_cost(scans[:, None], _COUNTS.astype(float), transform.codes, dim)

    table = np.full((len(KS), len(TARGETS), len(Column)), np.inf)
    for row, column in np.ndindex(len(KS), len(TARGETS)):
        enough = (misses[:, row] <= 1 - TARGETS[column]) & (MAX_ASSIGNMENTS * KS[row] <= _COUNTS)
        if enough.any():
            step, count = np.unravel_index(np.where(enough, costs, np.inf).argmin(), costs.shape)
            probe_budget, candidates = budgets[step], _COUNTS[count]
            alike = min(
                searches, key=lambda search: abs(np.log(search.probe_budget / probe_budget))
            )
            thresholds = replay.thresholds(alike, KS[row], probe_budget, candidates)
            cell = table[row, column]
            cell[[Column.PROBE_BUDGET, Column.CANDIDATES]] = probe_budget, candidates
            cell[[Column.LID, Column.OVERLAP, Column.RESOLUTION]] = thresholds
            cell[Column.SCANNED] = scans[step]
    return table


def _deep_searches(
    rows: Rows, lists: IvfIndex, points: Vectors, truth: GroundTruth
) -> Iterator[DeepSearch]:
    """Ever wider searches, until one finds next to all the neighbours, or wider ones do not help.

    A query that has found all its neighbours is not repeated. What ranks ahead of them lies nearer
    still, so farther lists would hardly move them.
    """
    neighbours = truth.neighbours[:, : KS[-1]]
    real, outlying = neighbours >= 0, np.isin(neighbours, lists.coverage.outliers)
    wanted, spare = max(1, real.sum()), MAX_ASSIGNMENTS * truth.left_out.shape[1]
    entries, ranks = np.full((len(points), _FIRST_DEPTH), -1), np.full(neighbours.shape, ABSENT)
    scores = np.zeros(entries.shape, np.float32)
    open_, last_scanned, last_missing = np.arange(len(points)), -1.0, np.inf
    _, everything = lists.select_lists(points[:1], rows.live, np.inf)
    for probe_budget in _BUDGETS:
        (queries, chosen, biases, stats), scanned = lists.select_lists(
            points, rows.live, probe_budget
        )
        is_last = scanned >= everything or probe_budget == _BUDGETS[-1]
        if scanned < _WIDER * last_scanned and not is_last:
            continue
        entries, scores, ranks = entries.copy(), scores.copy(), ranks.copy()
        while True:
            checkpoint()
            probes = queries[open_], chosen[open_], biases[open_], stats[open_]
            depth = entries.shape[1]
            found, estimated, _ = lists.search_preassigned(
                probes, rows.live, depth + spare, lists.coverage
            )
            kept = positions(found, truth.left_out[open_]) == ABSENT
            entries[open_] = to_front(found, kept)[:, :depth]
            scores[open_] = to_front(estimated, kept)[:, :depth]
            ranks[open_] = positions(neighbours[open_], entries[open_])
            ranks[outlying] = 0  # Every search measures those.
            late = np.count_nonzero((ranks >= depth * 3 // 4) & (ranks != ABSENT))
            if late <= _NEGLIGIBLE * wanted or depth >= _COUNTS[-1]:
                break
            entries = np.pad(entries, ((0, 0), (0, depth)), constant_values=-1)
            scores = np.pad(scores, ((0, 0), (0, depth)))
        yield DeepSearch(probe_budget, scanned, entries, scores, ranks)
        lacking = (ranks == ABSENT) & real
        open_, missing = np.flatnonzero(lacking.any(axis=1)), lacking.sum() / wanted
        stalled = last_missing - missing < _WORTH_IT * min(missing, 1 - missing)
        if is_last or missing <= _NEGLIGIBLE or stalled:
            return
        last_scanned, last_missing = scanned, missing


def _misses(ranks: Ints, real: Flags) -> Floats:
    """An upper bound on the share of neighbours missed, with each of `_COUNTS` candidates."""
    found = np.zeros((len(ranks), len(_COUNTS) + 1))
    needed = np.searchsorted(_COUNTS, ranks, side="right")
    np.add.at(found, (np.arange(len(ranks))[:, None], needed), 1)
    wanted = real.sum(axis=1, keepdims=True)
    missed = (wanted - found[:, :-1].cumsum(axis=1)) / wanted.clip(min=1)
    # One miss more than was seen, since a sample without any proves little. In a handful of
    # queries that miss would outweigh all else, and rule out the index.
    mean = missed.mean(axis=0) + 1 / max(wanted.sum(), _FEWEST_NEIGHBOURS)
    bound: Floats = mean + _STANDARD_ERRORS * missed.std(axis=0) / len(ranks) ** 0.5
    return bound


def _between(values: Floats) -> Floats:
    """The values along the first axis, with even steps put in between them."""
    steps = np.arange((len(values) - 1) * _STEPS_BETWEEN + 1) / _STEPS_BETWEEN
    weights = (1 - np.abs(steps[:, None] - np.arange(len(values)))).clip(min=0)
    between: Floats = np.tensordot(weights, values, 1)
    return between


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
