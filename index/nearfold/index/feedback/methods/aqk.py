"""The default method: the AQK distance, with c(x) from a kernel ridge estimate of relevance."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba.extending import register_jitable

from nearfold.index.arrays import Flags, Floats, Slots, Vectors
from nearfold.index.feedback.geometry import WIDTH, Amount, InPlace, closeness, settled, solved
from nearfold.index.feedback.local_metric import Anchors
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.feedback.stats import CollectionStats
from nearfold.index.jit import kernel, read_only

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
    `lift` is a typical sample's squared distance from the pole, and `shrink` is that over each
    sample's own. `gap` is the median squared distance from a sample to the nearest other one.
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
        lifts, count = squared[:, -1] + POLE**2, len(points)
        lift = float(np.sort(lifts)[count // 2])
        shrink = read_only(lift / lifts)
        chords = _chords(squared, lift, shrink)
        # The geometric mean of the samples' spread and the collection's, which is 1. But a kernel
        # wider than the samples' own spread could not tell them apart.
        spread = math.sqrt(chords.sum() / max(count * (count - 1), 1))
        width = max(min(WIDTH * math.sqrt(spread), spread), _MIN_WIDTH)
        gram = closeness(chords, width)
        ridge = np.diag(np.where(relevant, RELEVANT_RIDGE, IRRELEVANT_RIDGE))
        coefficients = read_only(solved(gram + ridge, relevant.astype(np.float64)))
        factors = read_only(_factor(gram[: len(evidence.examples)] @ coefficients))
        from_relevant = squared[relevant]
        np.fill_diagonal(squared, np.inf)
        gap = float(np.sort(squared[:, :-1].min(axis=1))[count // 2])
        fitted = lift, shrink, width, gap, from_relevant, coefficients, factors
        return cls(evidence.examples, anchors, relevant, *fitted)

    def score(self, vectors: Vectors | InPlace) -> tuple[Floats, Floats]:
        """The AQK distance (the root of eq. 9) from the example that is nearest by it, and m."""
        chords = _chords(self.anchors.squared_distances(vectors), self.lift, self.shrink)
        return _scores(chords, self.width, self.coefficients, self.example_factors)

    def _score_rows(self, source: CandidateSource, slots: Slots) -> tuple[Floats, Floats]:
        return self.score(source.in_place(slots))

    def pulls(self, squared: Floats) -> Floats:
        """Weights w, from points' squared distances to the anchors, such that m rises fastest
        from a point x along sum_i w_i (anchor_i - x). Each row has a scale of its own."""
        return _pulls(squared, self.lift, self.shrink, self.width, self.coefficients)


@register_jitable  # type: ignore[untyped-decorator]
def _factor(m: Amount) -> Amount:
    """c(x), from the relevance m(x)."""
    factor: Amount = math.e ** (GAIN * (1 - m))
    return factor


@kernel
def _chords(squared: Floats, lift: float, shrink: Floats) -> Floats:
    """Squared distances on the sphere, (n, samples), from the flat ones, (n, anchors).

    They are scaled to equal the flat ones around a typical sample.
    """
    chords = np.empty((len(squared), len(shrink)))
    for x in range(len(squared)):
        own_shrink = lift / (squared[x, -1] + POLE**2)
        for i in range(len(shrink)):
            chords[x, i] = squared[x, i] * shrink[i] * own_shrink
    return chords


@kernel
def _scores(
    chords: Floats, width: float, coefficients: Floats, example_factors: Floats
) -> tuple[Floats, Floats]:
    """`Aqk.score`, from `chords` (n, samples)."""
    distances, relevance = np.empty(len(chords)), np.empty(len(chords))
    for x in range(len(chords)):
        m = 0.0
        for i in range(len(coefficients)):
            m += coefficients[i] * closeness(chords[x, i], width)
        c_x, least = _factor(m), np.inf
        for q, c_q in enumerate(example_factors):
            one_less_k = -math.expm1(chords[x, q] / (-2 * (SIGMA * width) ** 2))
            least = min((c_x - c_q) ** 2 + 2 * c_x * c_q * one_less_k, least)  # Eq. 9.
        # Settled beside 1, or an example's copies would be ordered by the noise around their 0.
        distances[x], relevance[x] = 1 + least, min(max(m, 0.0), 1.0)
    for x, distance in enumerate(settled(distances)):
        distances[x] = math.sqrt(distance - 1)
    return distances, relevance


@kernel
def _pulls(
    squared: Floats, lift: float, shrink: Floats, width: float, coefficients: Floats
) -> Floats:
    """`Aqk.pulls`: the gradient of m, by the chain rule. Both are (n, anchors)."""
    chords, pulls = _chords(squared, lift, shrink), np.empty(squared.shape)
    for x in range(len(squared)):
        peak = outward = 0.0
        for chord in chords[x]:
            peak = max(peak, closeness(chord, width))
        for i in range(len(shrink)):
            pulls[x, i] = coefficients[i] * shrink[i] * (closeness(chords[x, i], width) / peak) ** 2
            outward += pulls[x, i] * squared[x, i]
        pulls[x, -1] = -outward / (squared[x, -1] + POLE**2)
    return pulls
