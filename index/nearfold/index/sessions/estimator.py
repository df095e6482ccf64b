"""From the marks on samples to the number of relevant items that are still unmarked.

The interval rests only on the chances with which items were drawn, so it holds under any ranking.
It is the gamma interval for a weighted count (Fay and Feuer, 1997) around the Horvitz-Thompson
total. The estimate within it also assumes that relevance changes smoothly down the ranking.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from nearfold.index.arrays import Flags, Floats

TAIL = 0.05
"""The chance that is allowed for a miss at each end of the interval."""
FEWEST_MARKS = 10
"""With fewer marks than this at its top, a sample does not count as marked from the top down."""

_TREND_OFFSET = 100
_POWERS = np.linspace(-1, 2, 61)
_USUAL_POWER = 0.9
_POWER_DEVIATION = 0.4
"""The share of relevant items follows (rank + offset) ** -power. The power has a normal prior."""
_PRIOR_HITS = 0.6
"""Added to the relevant items seen. Finding none is weak evidence that there are none."""
_BAND_RATIO = 4
_TREND_HITS = 1.0
"""Each band of ranks has a level of its own. The trend counts for this many hits in it."""


class Estimate(NamedTuple):
    """A number of relevant items, and its 90% interval. The `value` is None if nothing tells it."""

    value: float | None
    low: int
    high: int


@dataclass(frozen=True)
class MarkedSample:
    """A sample's items in the order shown, as in `Draw`, and what is known of them now."""

    ranks: Floats
    weights: Floats
    max_weight: float
    relevant: Flags
    pending: Flags
    """The items that have no mark."""
    found_since: int
    """The items that were unmarked at the draw, and are now marked relevant, drawn or not."""
    uncovered: float
    """The items that had no chance of being drawn, and had no mark then that still stands."""

    @cached_property
    def counted(self) -> Flags:
        """The items down to where the user stopped: where marks most outnumber items skipped.

        The order is random, so they are a smaller sample of their own.
        """
        stop = int(np.where(self.pending, -1, 1).cumsum().argmax()) + 1
        stopped = np.count_nonzero(~self.pending[:stop]) >= FEWEST_MARKS
        return np.arange(len(self.pending)) < (stop if stopped else len(self.pending))

    @property
    def is_telling(self) -> bool:
        """Whether most of the counted items have marks."""
        return bool(self.pending[self.counted].mean() < 0.5)

    @property
    def heaviest(self) -> float:
        """The most items that a counted one could stand for."""
        return self.max_weight / float(self.counted.mean())

    def standing_for(self, chosen: Flags) -> Floats:
        """How many items each of the chosen stands for, itself included, if it is counted."""
        return self.weights[chosen & self.counted] / float(self.counted.mean())

    def variance(self, floor: float) -> float:
        """A rough squared error, which does not depend on how many of its marks were relevant.

        `floor` stands in for the relevant items that nobody has found.
        """
        found_elsewhere = self.found_since - np.count_nonzero(self.relevant)
        doubt = self.uncovered + float(self.standing_for(self.pending).sum())
        return float((self.heaviest - 1) * (found_elsewhere + floor) + doubt**2)

    def smoothed_total(self, share: float) -> float:
        """How many of the items that it was drawn from are relevant, by rates fitted to it."""
        known = self.counted & ~self.pending
        rates = _fitted_rates(self.ranks, known, known & self.relevant, share)
        return float(self.relevant.sum() + rates @ (self.weights - ~self.pending))


def estimate(
    samples: Sequence[MarkedSample], *, found: int, unmarked: int, population: int
) -> Estimate:
    """How many of the `unmarked` items are relevant. Each sample tells, and they are averaged."""
    if not unmarked:
        return Estimate(0.0, 0, 0)
    if not (samples := [sample for sample in samples if not sample.pending.all()]):
        return Estimate(None, 0, unmarked)
    low, high = (min(max(end, 0), unmarked) for end in _interval(samples))
    if not (telling := [sample for sample in samples if sample.is_telling]):
        return Estimate(None, low, high)
    shares = _shares(telling)
    covered = sum(
        share * (sample.smoothed_total(share) - sample.found_since)
        for sample, share in zip(telling, shares.tolist(), strict=True)
    )
    # Newcomers are taken to be relevant as often as the items that were there before them.
    uncovered = float(shares @ [each.uncovered for each in telling])
    newcomers = uncovered * (found + covered) / max(population - uncovered, 1)
    return Estimate(float(min(max(covered + newcomers, low), high)), low, high)


def _shares(samples: Sequence[MarkedSample]) -> Floats:
    """Each sample's share of the average, by the inverse of its variance."""
    floor = min(sample.heaviest for sample in samples)
    variances = np.array([sample.variance(floor) for sample in samples])
    precisions: Floats = 1 / variances if variances.all() else 1.0 * (variances == 0)
    return precisions / float(precisions.sum())


def _interval(samples: Sequence[MarkedSample]) -> tuple[int, int]:
    """What is in doubt counts as not relevant at the lower end, and as relevant at the upper."""
    sure, doubtful, unseen = np.zeros((3, 2))  # Each is a mean and a variance.
    known = in_doubt = 0.0
    for sample, share in zip(samples, _shares(samples), strict=True):
        hits, skipped = sample.standing_for(sample.relevant), sample.standing_for(sample.pending)
        sure += _moments(hits, share)
        doubtful += _moments(skipped, share)
        unseen = np.maximum(unseen, _moments(np.array([sample.heaviest]), share))
        known += share * (sample.found_since - len(hits))
        in_doubt += share * (len(skipped) + sample.uncovered)
    low = _gamma_quantile(sure, TAIL) - known
    high = _gamma_quantile(sure + doubtful + unseen, 1 - TAIL) + in_doubt - known
    # However many were found since, the samples tell no more than if they had held none.
    return math.floor(low), math.ceil(max(high, _gamma_quantile(unseen, 1 - TAIL)))


def _moments(weights: Floats, share: float) -> Floats:
    """The mean and variance of `share` of the number of undrawn items that drawn ones stand for."""
    return np.array([share * (weights - 1).sum(), share**2 * (weights * (weights - 1)).sum()])


def _gamma_quantile(moments: Floats, probability: float) -> float:
    mean, variance = moments
    return (
        float(gammaincinv(mean**2 / variance, probability) * variance / mean) if variance else 0.0
    )


def _fitted_rates(ranks: Floats, known: Flags, hits: Flags, share: float) -> Floats:
    """The rate of relevant items at each rank: a power law, adjusted in each band of ranks.

    The sample gets its `share` of the prior hits, so that they count once among several samples.
    """
    depths = np.log1p(ranks / _TREND_OFFSET)
    trends = np.exp(-np.outer(_POWERS, depths))
    trends /= trends[:, known].sum(axis=1, keepdims=True)
    log_prior = -(((_POWERS - _USUAL_POWER) / _POWER_DEVIATION) ** 2) / 2
    trend = trends[(log_prior + np.log(trends[:, hits]).sum(axis=1)).argmax()]
    trend *= np.count_nonzero(hits) + share * _PRIOR_HITS
    bands = (depths / math.log(_BAND_RATIO)).astype(np.int64)
    seen, expected = np.bincount(bands, hits), np.bincount(bands, trend * known)
    levels = (seen + share * _TREND_HITS) / (expected + share * _TREND_HITS)
    rates: Floats = trend * levels[bands]
    return rates.clip(max=1)
