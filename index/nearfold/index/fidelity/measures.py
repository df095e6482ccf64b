"""Accuracy, beta and eta, from Wu, Manjunath and Shin, "Dimensionality Reduction for Image
Retrieval", section 3. docs/fidelity.md gives the formulas."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from nearfold.index.arrays import Flags, Floats, Ints
from nearfold.index.kernels.ranks import true_ranks

TAIL = 0.025  # The chance that each end of a 95% interval may miss.


@dataclass(frozen=True, eq=False)
class Comparison:
    """The three measures, each of shape (queries,) and from 0 to 1. NaN stands for no value."""

    accuracy: Floats
    """K/M: the share of the true neighbours that were retrieved."""
    beta: Floats
    """Eq. 5: the same share, with nearer neighbours counting for more."""
    eta: Floats
    """Eq. 6 and 7: how far those retrieved are out of order, 0 at best. It needs two."""


@dataclass(frozen=True)
class Estimate:
    """A mean over queries, and a 95% interval for the mean over all queries like them."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """The means of a `Comparison`. None stands for a measure that no query has a value for."""

    queries: int
    accuracy: Estimate | None
    beta: Estimate | None
    eta: Estimate | None
    beta_over_eta: Estimate | None
    """Mean beta over mean eta. None too when eta is 0."""


def compare(truth: Floats, found: Floats) -> Comparison:
    """Scores each query's retrieved list against its true neighbours.

    Args:
        truth: (queries, k) distances of the true neighbours, ascending. Where fewer than k exist,
            +inf pads the row and M is their number.
        found: (queries, k) true distances of distinct retrieved items, in the order retrieved.
            +inf pads a short list.
    """
    wanted = np.isfinite(truth).sum(axis=1)
    nearer, ranks = true_ranks(truth, found)  # Eq. 4.
    shared = ranks < wanted[:, None]
    count = shared.sum(axis=1)
    worth = np.sum(wanted[:, None] - ranks, axis=1, where=shared)
    return Comparison(
        accuracy=_ratio(count, wanted),
        beta=_ratio(2 * worth, wanted * (wanted + 1)),
        eta=_ratio(_displacement(nearer, shared), count**2 // 2),
    )


def summarize(comparison: Comparison) -> Summary:
    """Averages each measure over the queries where it has a value."""
    # The ratio can miss through either of its parts, so each gets half the allowance.
    beta, eta = _estimate(comparison.beta, TAIL / 2), _estimate(comparison.eta, TAIL / 2)
    ratio = None
    if beta and eta and eta.low > 0:
        ratio = Estimate(beta.mean / eta.mean, beta.low / eta.high, beta.high / eta.low)
    return Summary(
        queries=len(comparison.accuracy),
        accuracy=_estimate(comparison.accuracy, TAIL),
        beta=_estimate(comparison.beta, TAIL),
        eta=_estimate(comparison.eta, TAIL),
        beta_over_eta=ratio,
    )


def _displacement(nearer: Ints, shared: Flags) -> Ints:
    """The sum in eq. 6: how far the shared items move when sorted by true distance."""
    order = np.argsort(np.where(shared, nearer, np.iinfo(np.int64).max), axis=1, kind="stable")
    retrieved_at = np.take_along_axis(shared.cumsum(axis=1) - 1, order, axis=1)
    moves = np.abs(retrieved_at - np.arange(nearer.shape[1]))
    total: Ints = np.sum(moves, axis=1, where=np.take_along_axis(shared, order, axis=1))
    return total


def _ratio(above: Ints, below: Ints) -> Floats:
    ratio = np.full(len(above), np.nan)
    np.divide(above, below, out=ratio, where=below > 0)
    return ratio


def _estimate(values: Floats, tail: float) -> Estimate | None:
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return None
    low, high = _lower_bound(values, tail), 1 - _lower_bound(1 - values, tail)
    return Estimate(float(values.mean()), low, high)


def _lower_bound(values: Floats, tail: float) -> float:
    """A bound on the mean of values in [0, 1] that allows for failures too rare to have been seen.

    It adds one value of 0 and takes a quantile of the mean under flat Dirichlet weights, through
    the beta distribution of the same range, mean and variance. For values that are all 0 or 1 this
    is exactly the Clopper-Pearson bound.
    """
    top = values.max()
    if top == 0:
        return 0.0
    scaled = np.append(values / top, 0.0)
    mean, variance = scaled.mean(), scaled.var() / (len(scaled) + 1)
    size = mean * (1 - mean) / variance - 1
    return float(top * betaincinv(mean * size, (1 - mean) * size, tail))
