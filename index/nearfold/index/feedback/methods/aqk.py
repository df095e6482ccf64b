"""The default method: the AQK distance, with c(x) from a kernel ridge estimate of relevance."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba.extending import register_jitable

from nearfold.index.arrays import Flags, Floats, Slots, Vectors
from nearfold.index.feedback.calibration import Calibration, level_of
from nearfold.index.feedback.geometry import WIDTH, Amount, InPlace, closeness, settled
from nearfold.index.feedback.local_metric import Anchors
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.regression import NEAR_MISSES, Regression, fading
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.feedback.stats import CollectionStats
from nearfold.index.feedback.words import fit_words
from nearfold.index.jit import kernel, read_only
from nearfold.index.text.bm25 import TermQuery

POLE = 0.85
"""Distances are chords of a sphere onto which space is projected stereographically, from a pole
this many spreads above the collection's centre. Items near the centre are near everything, and
would otherwise crowd every page."""

RIDGE = 0.2
"""The ridge penalty, which keeps a wrong mark from doing much harm."""

LENIENCY = 1.4
MOST_LENIENCY = 0.9
FEW_FOUND = 10
"""A rejected item keeps a share of the relevance that the relevant samples predict for it. The
share is `LENIENCY` times the square of `Regression.unexplained`, so rejections count in full where
the marks map their region closely. It is halved once `FEW_FOUND` samples are relevant, since the
rejections are then needed to tell where the wanted region ends."""

EXAMPLE_BONUS = 0.6
"""The examples' target exceeds 1 by this much of that share, so that a topic stays on its query."""

PATIENCE = 50
EXPLORATION = 0.5
"""Once a session has about `PATIENCE` rejections, an item far from them all gains up to this share
of what the relevant samples predict for it. Without that, the pages would circle the rejections."""

NARROWING_FROM = 100
NARROWING = 0.2
"""Past this many samples, the kernel narrows as this power of their number."""

WORDS = 0.5
"""The share of the words' estimate that is added to the vectors' own."""

GAIN = 4.0
"""c(x) = exp(GAIN (1 - m(x))): space is 55 times wider where m is 0 than where it is 1."""

SIGMA = 0.5
"""The Gaussian's width in eq. 9, as a share of m's: the query pulls only on what is beside it."""

_MIN_SPREAD = 1e-4
"""Samples that spread less are copies of one vector, and say nothing of the width."""


@dataclass(frozen=True)
class Aqk(Model):
    """m(x) = sum_i (coefficients_i + u(x) exploring_i) closeness(x, samples_i), where u(x) is 1
    less the closeness of the nearest rejected sample. A row's score for `words` is added to it.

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
    exploring: Floats
    example_factors: Floats
    words: TermQuery | None
    calibration: Calibration

    @classmethod
    def fit(cls, evidence: Evidence, stats: CollectionStats) -> Self:
        points, relevant = evidence.samples()
        anchors = stats.anchors(points, relevant := read_only(relevant))
        squared = anchors.squared_distances(points)
        lifts, count, examples = squared[:, -1] + POLE**2, len(points), len(evidence.examples)
        lift = float(np.sort(lifts)[count // 2])
        shrink = read_only(lift / lifts)
        chords = _chords(squared, lift, shrink)
        width = _width(chords)
        gram = closeness(chords, width)
        regression = Regression.of(gram, RIDGE, relevant)
        found = int(np.count_nonzero(relevant))
        leniency = min(LENIENCY * regression.unexplained**2, MOST_LENIENCY)
        leniency *= fading(count - found, NEAR_MISSES) / (1 + (found / FEW_FOUND) ** 2)
        targets = np.ones(found)
        targets[:examples] += EXAMPLE_BONUS * leniency
        coefficients, alone = regression.coefficients(targets, leniency)
        exploring = EXPLORATION * (1 - fading(count - found, PATIENCE)) * alone
        coefficients, exploring = read_only(coefficients), read_only(exploring)
        factors = read_only(_factor(gram[:examples] @ coefficients))
        words = fit_words(evidence.texts, WORDS) if evidence.texts else None
        others = _chords(anchors.squared_distances(stats.background), lift, shrink)
        level = level_of(_estimates(others, width, relevant, coefficients, exploring))
        level += words.level if words else 0
        from_relevant = squared[relevant]
        np.fill_diagonal(squared, np.inf)
        gap = float(np.sort(squared[:, :-1].min(axis=1))[count // 2])
        return cls(
            evidence.examples,
            anchors,
            relevant,
            lift,
            shrink,
            width,
            gap,
            from_relevant,
            coefficients,
            exploring,
            factors,
            words.query if words else None,
            Calibration.of(level, found, count - found, with_words=words is not None),
        )

    @property
    def uses_text(self) -> bool:
        return self.words is not None

    def score(
        self, vectors: Vectors | InPlace, by_words: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The root of eq. 9 from the example that is nearest by it, and the chance of relevance."""
        chords = _chords(self.anchors.squared_distances(vectors), self.lift, self.shrink)
        m = _estimates(chords, self.width, self.relevant, self.coefficients, self.exploring)
        if by_words is not None:
            m += by_words
        return _distances(chords, self.width, m, self.example_factors), self.calibration.chances(m)

    def _score_rows(self, source: CandidateSource, slots: Slots) -> tuple[Floats, Floats]:
        by_words = source.text_scores(self.words, slots) if self.words else None
        return self.score(source.in_place(slots), by_words)

    def pulls(self, squared: Floats) -> Floats:
        """Weights w, from points' squared distances to the anchors, such that m rises fastest
        from a point x along sum_i w_i (anchor_i - x). Each row has a scale of its own."""
        coefficients = self.coefficients + self.exploring / 2  # As if u(x) were everywhere 1/2.
        return _pulls(squared, self.lift, self.shrink, self.width, coefficients)


def _width(chords: Floats) -> float:
    """The kernel's width, from the samples' squared distances to one another.

    It follows the geometric mean of their spread and the collection's, which is 1. But a kernel
    wider than the samples' own spread could not tell them apart.
    """
    count = len(chords)
    spread = math.sqrt(chords.sum() / max(count * (count - 1), 1))
    spread = spread if spread > _MIN_SPREAD else 1.0
    narrowed: float = min(1.0, NARROWING_FROM / count) ** NARROWING
    return min(WIDTH * narrowed * math.sqrt(spread), spread)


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
def _estimates(
    chords: Floats, width: float, relevant: Flags, coefficients: Floats, exploring: Floats
) -> Floats:
    """m, from `chords` (n, samples)."""
    m = np.empty(len(chords))
    for x in range(len(chords)):
        fitted = bonus = 0.0
        for i in range(len(coefficients)):
            near = closeness(chords[x, i], width)
            fitted += coefficients[i] * near
            bonus += exploring[i] * near
        rejection = np.inf
        for i in range(len(relevant)):
            rejection = min(rejection, np.inf if relevant[i] else chords[x, i])
        m[x] = fitted + bonus * (1 - closeness(rejection, width))
    return m


@kernel
def _distances(chords: Floats, width: float, m: Floats, example_factors: Floats) -> Floats:
    """The root of eq. 9, from `chords` (n, samples) and m (n,)."""
    distances = np.empty(len(chords))
    for x in range(len(chords)):
        c_x, least = _factor(m[x]), np.inf
        for q, c_q in enumerate(example_factors):
            one_less_k = -math.expm1(chords[x, q] / (-2 * (SIGMA * width) ** 2))
            least = min((c_x - c_q) ** 2 + 2 * c_x * c_q * one_less_k, least)  # Eq. 9.
        # Settled beside 1, or an example's copies would be ordered by the noise around their 0.
        distances[x] = 1 + least
    for x, distance in enumerate(settled(distances)):
        distances[x] = math.sqrt(distance - 1)
    return distances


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
