"""Nearest-neighbour search, in which a row's score is its distance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nearfold.index.arrays import Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.ids import Ids
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever, merged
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
            kept = found.distances <= options.max_distance
            distances = found.distances[kept]
            return Ranking(found.slots[kept], kept.sum(axis=1).tolist(), distances, distances)
        counts, distances = [found.slots.shape[1]] * len(self.queries), found.distances.ravel()
        return Ranking(found.slots.ravel(), counts, distances, distances)

    def top_k(self, rankings: Sequence[Ranking], ids: Ids, k: int) -> Ranking:
        if len(rankings) == 1 or not len(self.queries):
            return rankings[0]
        slots, counts, distances = merged(rankings, ids, k)
        return Ranking(slots, counts, distances, distances)

    def by_query(self) -> Sequence[Self]:
        return [type(self)(query[None]) for query in self.queries]
