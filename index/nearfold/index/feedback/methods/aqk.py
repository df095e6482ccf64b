"""The default method: the AQK distance, with c(x) from a kernel ridge estimate of relevance."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Flags, Floats, Vectors
from nearfold.index.feedback.geometry import WIDTH, closeness, settled
from nearfold.index.feedback.local_metric import Anchors
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import CollectionStats

POLE = 0.85
"""Distances are chords of a sphere onto which space is projected stereographically, from a pole
this many spreads above the collection's centre. Items near the centre are near everything, and
would otherwise crowd every page."""

RELEVANT_RIDGE = 0.15
IRRELEVANT_RIDGE = 0.22
"""The ridge penalty for each kind of mark. Irrelevant marks come from the top of a ranking, so
they lie beside relevant items, and fitting them closely would push those away too."""

GAIN = 4.0
"""c(x) = exp(GAIN (1 - m(x))): space is 55 times wider where m is 0 than where it is 1."""

SIGMA = 0.5
"""The Gaussian's width in eq. 9, as a share of m's: the query pulls only on what is beside it."""

_MIN_WIDTH = 1e-4
"""Stands in where the samples are all copies of one vector."""


@dataclass(frozen=True)
class Aqk(Model):
    """Relevance is m(x) = sum_i coefficients_i closeness(x, samples_i), fitted to 1 and 0.

    `anchors` are the samples, examples first, and then the collection's centre. `example_factors`
    is c at each example, and `from_relevant` has each relevant sample's squared distances.
    `lift` is `_lift` of a typical sample, and `shrink` that over each sample's own. `gap` is the
    median squared distance from a sample to the nearest other one.
    """

    anchors: Anchors
    relevant: Flags
    lift: float
    shrink: Floats
    width: float
    gap: float
    from_relevant: Floats
    coefficients: Floats
    example_factors: Floats

    @classmethod
    def fit(cls, evidence: Evidence, stats: CollectionStats) -> Self:
        points, relevant = evidence.samples()
        anchors = stats.anchors(points, relevant)
        squared = anchors.squared_distances(points)
        lifts, middle = _lift(squared), len(points) // 2
        lift = float(np.sort(lifts)[middle])
        shrink = lift / lifts
        chords = _chords(squared, lift, shrink)
        # The geometric mean of the samples' spread and the collection's, which is 1. But a kernel
        # wider than the samples' own spread could not tell them apart.
        spread = math.sqrt(chords.sum() / max(chords.size - len(chords), 1))
        width = max(min(WIDTH * math.sqrt(spread), spread), _MIN_WIDTH)
        gram = closeness(chords, width)
        ridge = np.diag(np.where(relevant, RELEVANT_RIDGE, IRRELEVANT_RIDGE))
        coefficients = np.linalg.solve(gram + ridge, relevant.astype(np.float64))
        factors = _factor(gram[: len(evidence.examples)] @ coefficients)
        from_relevant = squared[relevant]
        np.fill_diagonal(squared, np.inf)
        gap = float(np.sort(squared[:, :-1].min(axis=1))[middle])
        fitted = lift, shrink, width, gap, from_relevant, coefficients, factors
        return cls(evidence.examples, anchors, relevant, *fitted)

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """The AQK distance (the root of eq. 9) from the example that is nearest by it, and m."""
        chords = _chords(self.anchors.squared_distances(vectors), self.lift, self.shrink)
        m = np.vecdot(closeness(chords, self.width), self.coefficients)
        c_x, c_q = _factor(m)[:, None], self.example_factors
        one_less_k = -np.expm1(chords[:, : len(c_q)] / (-2 * (SIGMA * self.width) ** 2))
        distances = (c_x - c_q) ** 2 + 2 * c_x * c_q * one_less_k
        # Settled beside 1, or an example's copies would be ordered by the noise around their 0.
        return np.sqrt(settled(1 + distances.min(axis=1)) - 1), m.clip(0, 1)

    def pulls(self, squared: Floats) -> Floats:
        """Weights w, from points' squared distances to the anchors, such that m rises fastest
        from a point x along sum_i w_i (anchor_i - x). Each row has a scale of its own."""
        weights = closeness(_chords(squared, self.lift, self.shrink), self.width)
        weights /= weights.max(axis=1, keepdims=True)
        weights *= weights * (self.coefficients * self.shrink)
        outward = np.vecdot(weights, squared[:, :-1]) / _lift(squared)
        return np.concatenate([weights, -outward[:, None]], axis=1)


def _lift(squared: Floats) -> Floats:
    """Each point's squared distance from the pole of the projection."""
    return squared[:, -1] + POLE**2


def _chords(squared: Floats, lift: float, shrink: Floats) -> Floats:
    """Squared distances on the sphere, scaled to equal the flat ones around a typical sample."""
    chords: Floats = squared[:, :-1] * shrink
    chords *= (lift / _lift(squared))[:, None]
    return chords


def _factor(m: Floats) -> Floats:
    return np.exp(GAIN * (1 - m))
