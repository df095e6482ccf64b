"""The model of every method before anything is marked: a plain search for the one example."""

from dataclasses import dataclass, replace

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.feedback.geometry import closeness, squared_from
from nearfold.index.feedback.model import Model
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource


@dataclass(frozen=True)
class Plain(Model):
    """Its order is that of eq. 9 with c = 1. `query` is the example as it was given."""

    query: Vectors
    spread: float

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        squared = squared_from(self.examples[0], vectors)
        return np.sqrt(squared), closeness(squared / self.spread**2)

    def candidates(self, source: CandidateSource, k: int, target_recall: float) -> Pool:
        return self.pool(source, source.nearest(self.query, k, target_recall))

    def pool(self, source: CandidateSource, slots: Slots) -> Pool:
        """Scored by the collection's own metric, since under dot a row's length counts too."""
        return replace(super().pool(source, slots), scores=source.distances(self.query, slots))
