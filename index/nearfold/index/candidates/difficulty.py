"""How hard a query is for the index, judged from the candidates that a search has found.

A calibration says what effort serves the stored rows as queries. Other queries can be far harder,
in either of two ways, and each has a measure that needs no ground truth.

- A true neighbour can rank behind the last candidate. That is likely when many rows are about
  equally near, which the query's local intrinsic dimensionality (LID) tells. By Hill's estimator,
  it is the distance to the k-th hit over the mean gap from a candidate to the last one.
- A true neighbour can be in a list that was not probed. That is likely when the k-th candidate is
  about as far as those lists are. The logarithm of the ratio of the two is called the overlap.

Distances here are in the index's units: half the squared Euclidean distance in its space, or under
dot the negated product with a unit query, where 1 stands in for the distance to the k-th hit.
"""

from typing import NamedTuple

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.jit import kernel
from nearfold.index.kernels.distance import DOT, L2
from nearfold.index.kernels.metric import lengths

_LID_GROWTH = 3.0  # A LID of 1 + x times the limit needs exp(3 x) times the effort,
_OVERLAP_GROWTH = 12.0  # and an overlap that is x past its limit needs exp(12 x) times as much.
_MOST_DOUBLINGS = 3  # In one step. Its deeper candidates may show that this was enough.
_FIRST_TRUST = 0.3  # A first judgement rests on few candidates, so only this share is acted on.
_LATER_LID = 0.8  # Of the limit, for later judgements. Queries at the limit miss the target.
_SLOPE_ERRORS = 0.75  # Standard errors added to a slope, so that its noise widens few searches.
_STEEPEST_SLOPE = 1.5
_FILTER_POWER = 0.08  # A filter lowers an ordinary query's LID by about its share to this power.
_LEAST_NOISE = 1e-12  # About the square of float32's rounding error.
_CLEAR_LEAD = 4.0  # Gaps by which unlisted rows beat every candidate, when the index cannot matter.


class RetryThresholds(NamedTuple):
    """The difficulty up to which a calibrated effort can be trusted."""

    lid: float
    overlap: float
    resolved: float
    """The resolution below which the estimates are noisier than the LID allows for."""


@kernel
def difficulties(
    metric: int,
    scale: float,
    queries: Vectors,
    candidates: tuple[Slots, Vectors, Floats],
    measured: Floats,
    kth: Floats,
    k: int,
) -> Floats:
    """Each query's LID, overlap and resolution, in shape (queries, 3).

    The resolution is inversely proportional to the variance of the estimates' noise, as a share of
    the LID's numerator. The codes' noise falls only with the root of a distance, so that is the
    distance to the k-th hit. Under dot, the noise is measured on the candidates.

    Args:
        metric: A value of `METRIC_CODES`.
        scale: The `IndexTransform`'s.
        candidates: A `Ranking` without repeats.
        measured: (queries, any) the true distances of the first candidates, or of all.
        kth: (queries,) the true distance of the k-th hit, which need not be a candidate.
    """
    (slots, scores, edges), result = candidates, np.empty((len(queries), 3))
    for row, length in enumerate(lengths(queries)):
        unit = 1 / (scale * (length if metric == DOT else scale))
        count = slots.shape[1]
        while count and slots[row, count - 1] < 0:
            count -= 1
        if count <= k:
            result[row, 0] = result[row, 1] = result[row, 2] = np.inf
            continue
        # Candidates before the k-th count as the k-th, so that a query's own copy hides nothing.
        estimate, last = -np.float64(scores[row, k - 1]), -np.float64(scores[row, count - 1])
        gap = 0.0
        for i in range(count - 1):
            gap += (last - max(estimate, -scores[row, i])) / (count - 1)

        hit = _in_units(metric, unit, kth[row])
        known = min(count, measured.shape[1])
        slope, noise, spread, nearest = _regress(metric, unit, scores[row], measured[row, :known])
        if nearest - hit > _CLEAR_LEAD * max(gap, spread) or (hit == 0 and metric != DOT):
            result[row, 0], result[row, 1], result[row, 2] = 0.0, -np.inf, np.inf
        elif metric == DOT:
            result[row, 0], result[row, 2] = 1 / (gap * slope), 1 / max(noise, _LEAST_NOISE)
            result[row, 1] = (estimate - edges[row, 0]) / edges[row, 1]
        else:  # Within a cluster that the codes cannot resolve, the estimate is their error.
            result[row, 2] = max(hit, estimate)
            result[row, 0] = result[row, 2] / (gap * slope)
            result[row, 1] = np.log(max(estimate, 0.0) / edges[row, 0])
        result[row, 0] /= edges[row, 2] ** _FILTER_POWER
    return result


@kernel
def coded_lids(difficulty: Floats, resolved: float) -> Floats:
    """The LIDs, raised by the noise of those queries whose resolution is below `resolved`."""
    lids = np.empty(len(difficulty))
    for row in range(len(lids)):
        lids[row] = difficulty[row, 0] * np.sqrt(max(1.0, resolved / difficulty[row, 2]))
    return lids


@kernel
def doublings(difficulty: Floats, lid: float, overlap: float, resolved: float, done: int) -> Ints:
    """How many more times each query's effort must be doubled, after `done` times.

    A longer reach lowers a query's overlap. Its LID stays, and is met by doubling often enough.
    """
    result = np.zeros(len(difficulty), np.int64)
    trust, lid = (1.0, _LATER_LID * lid) if done else (_FIRST_TRUST, lid)
    for row, coded_lid in enumerate(coded_lids(difficulty, resolved)):
        for steps in (
            trust * _LID_GROWTH * (coded_lid / lid - 1) / np.log(2) - done,
            trust * _OVERLAP_GROWTH * (difficulty[row, 1] - overlap) / np.log(2),
        ):
            if steps > 0:
                result[row] = max(result[row], int(np.ceil(min(steps, _MOST_DOUBLINGS))))
    return result


@kernel
def _regress(
    metric: int, unit: float, scores: Vectors, measured: Floats
) -> tuple[float, float, float, float]:
    """How candidates' true distances follow FAISS's estimates.

    Returns the slope of the one on the other, the variance that it leaves unexplained, and the
    true distances' deviation and minimum. The slope is near 0 when the estimates hold only error,
    and the gaps between them mean nothing.
    """
    count, nearest = len(measured), np.inf
    first = _in_units(metric, unit, measured[0])
    x_sum = y_sum = xx = xy = yy = 0.0
    for i in range(count):
        x, y = np.float64(scores[0] - scores[i]), _in_units(metric, unit, measured[i]) - first
        x_sum, y_sum, nearest = x_sum + x, y_sum + y, min(nearest, y)
        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
    xx, xy, yy = xx - x_sum**2 / count, xy - x_sum * y_sum / count, yy - y_sum**2 / count
    slope = noise = 0.0
    if xx > 0:
        noise = max(yy - xy**2 / xx, 0.0) / count
        slope = min(max(xy / xx + _SLOPE_ERRORS * np.sqrt(noise / xx), 0.0), _STEEPEST_SLOPE)
    return slope, noise, np.sqrt(max(yy, 0.0) / count), first + nearest


@kernel
def _in_units(metric: int, unit: float, distance: float) -> float:
    return unit * (distance**2 / 2 if metric == L2 else distance)
