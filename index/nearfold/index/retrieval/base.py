"""What every kind of query can do on one shard, and how the answers of several are merged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Generic, Self, TypeVar

import numpy as np

from nearfold.index.arrays import Floats, Slots
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.results import Hits, Items


@dataclass(frozen=True)
class Ranking:
    """The scored rows of one or more queries, end to end, with each query's best first."""

    slots: Slots
    counts: list[int]
    scores: Floats
    """Smaller is better. A row has the same score whichever shard holds it."""
    distances: Floats

    def hits(self, items: Items, missing: tuple[int, ...] = ()) -> Hits:
        """`items` are those in `slots`."""
        return Hits(items, self.counts, self.scores, self.distances, None, missing)

    def by_query(self) -> Iterator[tuple[Slots, Floats, Floats]]:
        """The slots, scores and distances of each query."""
        for start, stop in pairwise(accumulate(self.counts, initial=0)):
            yield self.slots[start:stop], self.scores[start:stop], self.distances[start:stop]


def merged(rankings: Sequence[Ranking], ids: Ids, k: int) -> tuple[Slots, list[int], Floats]:
    """The slots, counts and scores of each query's best k in any of `rankings`."""
    found = Neighbours.none(len(rankings[0].counts), k)
    for ranking in rankings:
        filled = np.arange(max(ranking.counts)) < np.array(ranking.counts)[:, None]
        slots, scores = np.full(filled.shape, -1), np.full(filled.shape, np.inf)
        slots[filled], scores[filled] = ranking.slots, ranking.scores
        found.offer(ids, slots, scores)
    found.sort(ids)
    kept = found.slots >= 0
    return found.slots[kept], kept.sum(axis=1).tolist(), found.distances[kept]


_Ranking = TypeVar("_Ranking", bound=Ranking)


class Retriever(ABC, Generic[_Ranking]):
    """One or more queries, and the way to rank by them. It is a plain value, sent to each shard."""

    @property
    def uses_text(self) -> bool:
        """Whether its searcher must come with the text index."""
        return False

    @abstractmethod
    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> _Ranking:
        """The searcher's rows that may be among the best k of the whole collection, scored.

        It offers its answer to the monitor's `sampler`, as of the vector file's `epoch`.
        """

    @abstractmethod
    def top_k(self, rankings: Sequence[_Ranking], ids: Ids, k: int) -> _Ranking:
        """Each query's best k of what one or more shards retrieved. `ids` break ties."""

    def by_query(self) -> Sequence[Self]:
        return [self]
