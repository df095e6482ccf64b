"""PFRL: keep the query, and weight each feature by how well it predicts relevance near it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.feedback.geometry import closeness
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import CollectionStats


@dataclass(frozen=True)
class Pfrl(Model):
    """`weights` has a row for each example, with mean 1."""

    weights: Floats
    spread: float

    @classmethod
    def fit(
        cls, evidence: Evidence, stats: CollectionStats, *, sharpness: float = 4.0, window: int = 12
    ) -> Self:
        """Feature i weighs exp(T r_i), where T is `sharpness` and C is `window`.

        r_i is the relevant share of the C marks that are nearest the example along feature i.
        """
        shares = np.zeros(evidence.examples.shape)
        for share, example in zip(shares, evidence.examples.astype(np.float64), strict=True):
            nearest = np.argsort(np.abs(evidence.marked - example), axis=0, kind="stable")[:window]
            share[:] = evidence.relevant[nearest].sum(axis=0) / max(len(nearest), 1)
        weights = np.exp(sharpness * (shares - shares.max(axis=1, keepdims=True)))
        weights /= weights.mean(axis=1, keepdims=True)
        return cls(evidence.examples, weights, stats.spread)

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """The weighted Euclidean distance from the nearest example."""
        squared = np.full(len(vectors), np.inf)
        for example, weights in zip(self.examples.astype(np.float64), self.weights, strict=True):
            squared = np.minimum(squared, np.vecdot((vectors - example) ** 2, weights))
        return np.sqrt(squared), closeness(squared / self.spread**2)
