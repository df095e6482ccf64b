"""Measures the least effort that reaches each recall target.

The queries are searched for at reaches that double. One deep search tells how many candidates each
true neighbour needs at that reach, and recall between two reaches is interpolated.
"""

from collections.abc import Iterator

import numpy as np

from nearfold.index.arrays import Flags, Floats, Ints, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.effort import FEWEST_CANDIDATES, KS, TARGETS, Column, index_cost
from nearfold.index.candidates.ivf import MOST_ENTRIES, IvfIndex
from nearfold.index.candidates.training.ground_truth import ABSENT, GroundTruth, positions, to_front
from nearfold.index.candidates.training.thresholds import DeepSearch, Replay
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.rows import Rows

_REACHES = 2.0 ** np.arange(-6, 24)
_STEPS_BETWEEN = 8
_COUNTS = np.unique(np.geomspace(FEWEST_CANDIDATES, 8192, 180).astype(np.int64))
_FIRST_DEPTH = 512
_NEGLIGIBLE = (1 - TARGETS[-1]) / 3  # A share of the neighbours that no target needs.
_WIDER = 1.3  # A reach that scans less than this many times the one before is not tried,
_WORTH_IT = 0.02  # and one that adds under this share of both found and missing is the last.
# The measured recall must clear the target by this much. Hard queries are left out of it.
_STANDARD_ERRORS = 1.5
_FEWEST_NEIGHBOURS = 500
_WIDEST_SEARCHES = 3  # The first of this many last searches has about the reach of a usual one.


def calibrate(rows: Rows, transform: IndexTransform, lists: IvfIndex, truth: GroundTruth) -> Floats:
    """Returns a table for `Calibration`."""
    replay = Replay(rows, transform, lists, truth)
    searches = list(_searches(rows, lists, replay.points, truth))
    usual = searches[-_WIDEST_SEARCHES:][0]
    ordinary = [replay.ordinary(usual, k) for k in KS]
    tried: list[tuple[float, float]] = []
    bounds: list[list[Floats]] = []
    for search in searches:
        if tried and search.reach > 2 * tried[-1][0]:  # Reaches passed over get no credit.
            tried.append((search.reach / 2, tried[-1][1]))
            bounds.append(bounds[-1])
        tried.append((search.reach, max(search.scanned, 1)))
        bounds.append(
            [
                _misses(search.places[some, :k], truth.neighbours[some, :k] >= 0)
                for k, some in zip(KS, ordinary, strict=True)
            ]
        )
    # Misses usually fall by less at each step, so a line between two errs to the safe side.
    (reaches, scans), misses = np.exp(_between(np.log(tried))).T, _between(np.array(bounds))
    costs = index_cost(
        scans[:, None], _COUNTS.astype(float), transform.codes, rows.vectors.shape[1]
    )

    table = np.full((len(KS), len(TARGETS), len(Column)), np.inf)
    for row, column in np.ndindex(len(KS), len(TARGETS)):
        enough = (misses[:, row] <= 1 - TARGETS[column]) & (MOST_ENTRIES * KS[row] <= _COUNTS)
        if enough.any():
            step, count = np.unravel_index(np.where(enough, costs, np.inf).argmin(), costs.shape)
            reach, candidates = reaches[step], _COUNTS[count]
            alike = min(searches, key=lambda search: abs(np.log(search.reach / reach)))
            limits = replay.limits(alike, KS[row], reach, candidates)
            table[row, column] = reach, candidates, *limits, scans[step]
    return table


def _searches(
    rows: Rows, lists: IvfIndex, points: Vectors, truth: GroundTruth
) -> Iterator[DeepSearch]:
    """Ever wider searches, until one finds next to all the neighbours, or wider ones do not help.

    A query that has found all its neighbours is not repeated. What ranks ahead of them lies nearer
    still, so farther lists would hardly move them.
    """
    neighbours = truth.neighbours[:, : KS[-1]]
    real, outlying = neighbours >= 0, np.isin(neighbours, lists.coverage.outliers)
    wanted, spare = max(1, real.sum()), MOST_ENTRIES * truth.left_out.shape[1]
    entries, places = np.full((len(points), _FIRST_DEPTH), -1), np.full(neighbours.shape, ABSENT)
    scores = np.zeros(entries.shape, np.float32)
    open_, last_scanned, last_missing = np.arange(len(points)), -1.0, np.inf
    _, everything = lists.choose(points[:1], rows.live, np.inf)
    for reach in _REACHES:
        (queries, chosen, biases, edges), scanned = lists.choose(points, rows.live, reach)
        is_last = scanned >= everything or reach == _REACHES[-1]
        if scanned < _WIDER * last_scanned and not is_last:
            continue
        entries, scores, places = entries.copy(), scores.copy(), places.copy()
        while True:
            checkpoint()
            probes = queries[open_], chosen[open_], biases[open_], edges[open_]
            depth = entries.shape[1]
            found, estimated, _ = lists.entries(probes, rows.live, depth + spare, lists.coverage)
            kept = positions(found, truth.left_out[open_]) == ABSENT
            entries[open_] = to_front(found, kept)[:, :depth]
            scores[open_] = to_front(estimated, kept)[:, :depth]
            places[open_] = positions(neighbours[open_], entries[open_])
            places[outlying] = 0  # Every search measures those.
            late = np.count_nonzero((places >= depth * 3 // 4) & (places != ABSENT))
            if late <= _NEGLIGIBLE * wanted or depth >= _COUNTS[-1]:
                break
            entries = np.pad(entries, ((0, 0), (0, depth)), constant_values=-1)
            scores = np.pad(scores, ((0, 0), (0, depth)))
        yield DeepSearch(reach, scanned, entries, scores, places)
        lacking = (places == ABSENT) & real
        open_, missing = np.flatnonzero(lacking.any(axis=1)), lacking.sum() / wanted
        stalled = last_missing - missing < _WORTH_IT * min(missing, 1 - missing)
        if is_last or missing <= _NEGLIGIBLE or stalled:
            return
        last_scanned, last_missing = scanned, missing


def _misses(places: Ints, real: Flags) -> Floats:
    """An upper bound on the share of neighbours missed, with each of `_COUNTS` candidates."""
    found = np.zeros((len(places), len(_COUNTS) + 1))
    needed = np.searchsorted(_COUNTS, places, side="right")
    np.add.at(found, (np.arange(len(places))[:, None], needed), 1)
    wanted = real.sum(axis=1, keepdims=True)
    missed = (wanted - found[:, :-1].cumsum(axis=1)) / wanted.clip(min=1)
    # One miss more than was seen, since a sample without any proves little. In a handful of
    # queries that miss would outweigh all else, and rule out the index.
    mean = missed.mean(axis=0) + 1 / max(wanted.sum(), _FEWEST_NEIGHBOURS)
    bound: Floats = mean + _STANDARD_ERRORS * missed.std(axis=0) / len(places) ** 0.5
    return bound


def _between(values: Floats) -> Floats:
    """The values along the first axis, with even steps put in between them."""
    steps = np.arange((len(values) - 1) * _STEPS_BETWEEN + 1) / _STEPS_BETWEEN
    weights = (1 - np.abs(steps[:, None] - np.arange(len(values)))).clip(min=0)
    between: Floats = np.tensordot(weights, values, 1)
    return between
