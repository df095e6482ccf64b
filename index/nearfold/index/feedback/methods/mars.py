"""MARS: turn the query toward the relevant marks and away from the rest, and rank by angle."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import CollectionStats


@dataclass(frozen=True)
class Mars(Model):
    """Rocchio's moved `query`, of shape (dim,)."""

    query: Floats

    @classmethod
    def fit(
        cls,
        evidence: Evidence,
        stats: CollectionStats,
        *,
        alpha: float = 1.0,
        beta: float = 0.75,
        gamma: float = 0.15,
    ) -> Self:
        """Rocchio's rule, by default with its customary weights."""
        terms = (
            (alpha, evidence.examples),
            (beta, evidence.marked[evidence.relevant]),
            (-gamma, evidence.marked[~evidence.relevant]),
        )
        means = [
            weight * rows.mean(axis=0, dtype=np.float64) for weight, rows in terms if len(rows)
        ]
        return cls(evidence.examples, np.sum(means, axis=0))

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """The score is 1 - cos. A zero vector is at a right angle to everything."""
        rows = vectors.astype(np.float64)
        lengths = np.sqrt(np.vecdot(rows, rows)) * np.linalg.norm(self.query)
        cosine = np.clip(np.vecdot(rows, self.query) / np.where(lengths > 0, lengths, 1), -1, 1)
        return 1 - cosine, (1 + cosine) / 2
