"""Kernel ridge regression on marks, in which a rejected item may count as a near miss.

Where items fall into classes, a rejected item is of another class, and its target is 0. On a topic
it is nearly what was wanted, and a target of 0 would push away the relevant items beside it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Flags, Floats
from nearfold.index.feedback.geometry import inverted, solved

NEAR_MISSES = 30
"""Only the first pages hold near misses. By this many rejections, half of the leniency is gone."""


@dataclass(frozen=True)
class Regression:
    """The samples' kernel matrix with the ridge added, its inverse, and which are relevant."""

    matrix: Floats
    inverse: Floats
    ridge: float
    relevant: Flags

    @classmethod
    def of(cls, gram: Floats, ridge: float, relevant: Flags) -> Self:
        matrix = gram.copy()
        matrix.flat[:: len(matrix) + 1] += ridge
        return cls(matrix, inverted(matrix), ridge, relevant)

    @property
    def unexplained(self) -> float:
        """The mean leave-one-out variance: 0 if the other samples settle each one's relevance, and
        1 if they say nothing of it."""
        variances = 1 / self.inverse.diagonal()
        return min(max(float(variances.sum()) / len(variances) - self.ridge, 0.0), 1.0)

    def coefficients(self, targets: Floats, leniency: float) -> tuple[Floats, Floats]:
        """The coefficients of the fit to all samples, and of the fit to the relevant ones alone.

        The relevant samples have `targets`. A rejected one has `leniency` times what the relevant
        ones alone predict there.
        """
        relevant, alone = self.relevant, np.zeros(len(self.relevant))
        columns = self.matrix[:, relevant]
        alone[relevant] = weights = solved(columns[relevant], targets) if len(targets) else targets
        wanted = leniency * (columns @ weights)
        wanted[relevant] = targets
        return self.inverse @ wanted, alone


def fading(rejections: int, halfway: int) -> float:
    """Falls from 1 to 0 as a session's rejections pass `halfway`."""
    return 1 / (1 + (rejections / halfway) ** 4)
