"""How hard a query is for the index, judged from the candidates that a search has found.

Calibration finds search parameters that serve stored rows as queries. Other queries can be far
harder, in two ways, and each has a measure that needs no ground truth.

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
from nearfold.index.candidates.probing import LENGTH, SHARE, UNPROBED
from nearfold.index.jit import kernel
from nearfold.index.kernels.distance import DOT, L2
from nearfold.index.kernels.metric import lengths

LID, OVERLAP, RESOLUTION = range(3)  # The columns of `difficulties`.

_LID_GROWTH = 3.0  # A LID of 1 + x times its threshold widens a search by exp(3 x),
_OVERLAP_GROWTH = 12.0  # and an overlap that is x past its threshold widens it by exp(12 x).
_MOST_DOUBLINGS = 3  # For one retry, whose deeper candidates may show that this was enough.
_FIRST_TRUST = 0.3  # A first judgement rests on few candidates, so only this share is acted on.
_LATER_LID = 0.8  # Lowers the threshold for a retry, since queries right at it miss the target.
_SLOPE_ERRORS = 0.75  # Standard errors added to a slope, so that its noise widens few searches.
_STEEPEST_SLOPE = 1.5
_FILTER_POWER = 0.08  # A filter lowers an ordinary query's LID by about its share to this power.
_LEAST_NOISE = 1e-12  # About the square of float32's rounding error.
_CLEAR_LEAD = 4.0  # No retry if k unlisted rows beat every candidate by this many gaps.


class RetryThresholds(NamedTuple):
    """The difficulty beyond which a query is searched again, more widely."""

    lid: float
    overlap: float
    resolution: float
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
        scale: `IndexTransform.scale`.
        queries: (queries, dim) the full vectors.
        candidates: `Candidates` without repeated slots.
        measured: (queries, any) the true distances of the first candidates, or of all.
        kth: (queries,) the true distance of the k-th hit, which need not be a candidate.
    """
    (slots, scores, stats), result = candidates, np.empty((len(queries), 3))
    for row, length in enumerate(lengths(queries)):
        unit = 1 / (scale * (length if metric == DOT else scale))
        count = slots.shape[1]
        while count and slots[row, count - 1] < 0:
            count -= 1
        if count <= k:
            result[row] = np.inf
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
            result[row, LID], result[row, OVERLAP], result[row, RESOLUTION] = 0.0, -np.inf, np.inf
        elif metric == DOT:
            result[row, LID], result[row, RESOLUTION] = (
                1 / (gap * slope),
                1 / max(noise, _LEAST_NOISE),
            )
            result[row, OVERLAP] = (estimate - stats[row, UNPROBED]) / stats[row, LENGTH]
        else:  # Within a cluster that the codes cannot resolve, the estimate is their error.
            result[row, RESOLUTION] = max(hit, estimate)
            result[row, LID] = result[row, RESOLUTION] / (gap * slope)
            result[row, OVERLAP] = np.log(max(estimate, 0.0) / stats[row, UNPROBED])
        result[row, LID] /= stats[row, SHARE] ** _FILTER_POWER
    return result


@kernel
def noisy_lids(difficulty: Floats, resolution: float) -> Floats:
    """The LIDs in (queries, 3) difficulties, raised where their resolution is below the given."""
    lids = np.empty(len(difficulty))
    for row in range(len(lids)):
        lids[row] = difficulty[row, LID] * np.sqrt(
            max(1.0, resolution / difficulty[row, RESOLUTION])
        )
    return lids


@kernel
def doublings(difficulty: Floats, lid: float, overlap: float, resolution: float, done: int) -> Ints:
    """How many more times to double each query's search parameters, after `done` times.

    Probing more lists lowers a query's overlap. Its LID stays, and is met by doubling often enough.
    """
    result = np.zeros(len(difficulty), np.int64)
    trust, lid = (1.0, _LATER_LID * lid) if done else (_FIRST_TRUST, lid)
    for row, noisy_lid in enumerate(noisy_lids(difficulty, resolution)):
        for steps in (
            trust * _LID_GROWTH * (noisy_lid / lid - 1) / np.log(2) - done,
            trust * _OVERLAP_GROWTH * (difficulty[row, OVERLAP] - overlap) / np.log(2),
        ):
            if steps > 0:
                result[row] = max(result[row], int(np.ceil(min(steps, _MOST_DOUBLINGS))))
    return result


@kernel
def _regress(
    metric: int, unit: float, scores: Vectors, measured: Floats
) -> tuple[float, float, float, float]:
    """Regresses one query's (n,) true distances on the first n of FAISS's scores.

    Returns the slope, the unexplained variance, and the true distances' deviation and minimum.
    The slope is near 0 when the scores hold only error, and the gaps between them mean nothing.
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
    """A true distance in the index's units."""
    return unit * (distance**2 / 2 if metric == L2 else distance)
