"""The ranking of every method before anything is marked."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.feedback.geometry import closeness, squared_from


@dataclass(frozen=True)
class Nearest:
    """Euclidean distance from the one example: the order of eq. 9 with c = 1, never saturating."""

    examples: Vectors
    spread: float

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        squared = squared_from(self.examples[0], vectors)
        return np.sqrt(squared), closeness(squared / self.spread**2)
