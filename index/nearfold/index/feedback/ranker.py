"""Ranks the rows of a scope by a fitted model."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback import Model, Nearest, contenders, rank
from nearfold.index.feedback.source import IndexSource
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.rows import Rows


@dataclass(frozen=True)
class Ranker:
    """A fitted model, and the examples that hits' distances are measured from."""

    model: Model
    examples: Vectors

    def best(self, searcher: Searcher, count: int, target_recall: float) -> tuple[Slots, Floats]:
        """The best rows and their relevance. Until there is feedback, those of a plain search."""
        source = IndexSource(searcher)
        if isinstance(self.model, Nearest):
            slots = self.contenders(searcher, count, target_recall)
            return slots, self.model.score(source.vectors(slots))[1]
        slots, _, relevance = rank(self.model, source, count, target_recall)
        return slots, relevance

    def contenders(self, searcher: Searcher, count: int, target_recall: float) -> Slots:
        """A shard's rows that may be among the `best` of all shards."""
        if isinstance(self.model, Nearest):
            return np.ravel(searcher.nearest(self.examples, count, target_recall).slots)
        return contenders(self.model, IndexSource(searcher), count, target_recall)


def from_examples(rows: Rows, examples: Vectors, slots: Slots) -> Floats:
    """Each row's distance from the nearest example."""
    distances: Floats = measure(rows, examples, slots[None]).min(axis=0)
    return distances
