"""From the default method's estimate m to the chance that an unmarked item is relevant.

It is a logistic curve in how far m has risen from the collection's own level towards `PEAK`. The
weights are a logistic regression on simulated sessions; docs/benchmarks/feedback.md checks them.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from nearfold.index.arrays import Floats

PEAK = 1.1
PEAK_WITH_WORDS = 1.9
"""About the highest m of an unmarked item."""
_LEAST_RISE = 0.15
"""Where nearly all marks are relevant, even that level is close to the peak."""

BASE = -1.15
RISE = 7.5
"""The log odds at that level, and what the whole rise to the peak adds."""
LEVEL = 1.7
"""A high level comes from many relevant marks, which make every item likelier."""
FOUND, REJECTED = -0.46, -0.3
"""For the logarithm of each number of marks: the longer a session, the fewer easy items remain."""


@dataclass(frozen=True)
class Calibration:
    """The log odds of relevance are `slope` m + `intercept`."""

    slope: float
    intercept: float

    @classmethod
    def of(cls, level: float, found: int, rejected: int, *, with_words: bool) -> Self:
        """For a fit to so many samples, under which the collection has this `level_of` m."""
        slope = RISE / max((PEAK_WITH_WORDS if with_words else PEAK) - level, _LEAST_RISE)
        base = BASE + LEVEL * level + FOUND * math.log1p(found) + REJECTED * math.log1p(rejected)
        return cls(slope, base - slope * level)

    def chances(self, m: Floats) -> Floats:
        chances: Floats = expit(self.slope * m + self.intercept)
        return chances


def level_of(m: Floats) -> float:
    """The value that a fifth of some random items exceed, from the m of each."""
    return float(np.sort(m)[len(m) * 4 // 5]) if len(m) else 0.0
