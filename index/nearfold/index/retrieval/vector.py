"""Nearest-neighbour search, in which a row's score is its distance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Flags, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.values.options import SearchOptions


@dataclass(frozen=True)
class VectorRetriever(Retriever[Ranking]):
    """Ranks by distance from each of `queries`, of shape (n, dim), which have been checked."""

    queries: Vectors

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> Ranking:
        found = searcher.nearest(self.queries, options.k, options.target_recall)
        sampler.note_searches(epoch, searcher, options, self.queries, found.slots)
        if options.max_distance is not None:
            return _where(found, found.distances <= options.max_distance)
        counts, distances = [found.slots.shape[1]] * len(self.queries), found.distances.ravel()
        return Ranking(found.slots.ravel(), counts, distances, distances)

    def top_k(self, rankings: Sequence[Ranking], ids: Ids, k: int) -> Ranking:
        if len(rankings) == 1 or not len(self.queries):
            return rankings[0]
        found = Neighbours.none(len(self.queries), k)
        for ranking in rankings:
            filled = np.arange(max(ranking.counts)) < np.array(ranking.counts)[:, None]
            slots, scores = np.full(filled.shape, -1), np.full(filled.shape, np.inf)
            slots[filled], scores[filled] = ranking.slots, ranking.scores
            found.offer(ids, slots, scores)
        found.sort(ids)
        return _where(found, found.slots >= 0)

    def by_query(self) -> Sequence[Self]:
        return [type(self)(query[None]) for query in self.queries]


def _where(found: Neighbours, kept: Flags) -> Ranking:
    distances = found.distances[kept]
    return Ranking(found.slots[kept], kept.sum(axis=1).tolist(), distances, distances)
