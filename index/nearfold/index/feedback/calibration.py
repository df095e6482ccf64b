"""From the default method's estimate m to the chance that an unmarked item is relevant.

It is a logistic curve in how far m has risen from the collection's own level towards `PEAK`. The
weights are a logistic regression on simulated sessions; docs/benchmarks/feedback.md checks them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from nearfold.index.arrays import Floats

PEAK = 1.1
"""About the highest m of an unmarked item."""
_LEAST_RISE = 0.15
"""Where nearly all marks are relevant, even that level is close to the peak."""

BASE = -3.5
RISE = 8.5
"""The log odds at that level, and what the whole rise to the peak adds."""
LEVEL = 1.33
"""A high level comes from many relevant marks, which make every item likelier."""
DEPLETION = -1.46
"""After many rejections, the easy items have been found."""


@dataclass(frozen=True)
class Calibration:
    """The log odds of relevance are `slope` m + `intercept`."""

    slope: float
    intercept: float

    @classmethod
    def of(cls, level: float, freshness: float) -> Self:
        """For a fit under which the collection has this `level_of` m."""
        slope = RISE / max(PEAK - level, _LEAST_RISE)
        base = BASE + LEVEL * level + DEPLETION * (1 - freshness)
        return cls(slope, base - slope * level)

    def chances(self, m: Floats) -> Floats:
        chances: Floats = expit(self.slope * m + self.intercept)
        return chances


def level_of(m: Floats) -> float:
    """The value that a fifth of some random items exceed, from the m of each."""
    return float(np.sort(m)[len(m) * 4 // 5]) if len(m) else 0.0
