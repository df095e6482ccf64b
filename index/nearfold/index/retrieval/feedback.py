"""Search by a feedback model, which finds and scores its own candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.errors import InvalidInputError
from nearfold.index.feedback.model import Model
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.kernels.ids import Ids
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.timing import lap
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.results import Hits, Items


@dataclass(frozen=True)
class FeedbackRanking(Ranking):
    """A ranking that keeps its `pool`, from which a page with quotas can be picked again."""

    pool: Pool

    @classmethod
    def of(cls, pool: Pool, distances: Floats) -> Self:
        return cls(pool.slots, [len(pool.slots)], pool.scores, distances, pool)

    def hits(self, items: Items, missing: tuple[int, ...] = ()) -> Hits:
        return Hits(items, self.counts, self.scores, self.distances, self.pool.relevance, missing)


@dataclass(frozen=True)
class FeedbackRetriever(Retriever[FeedbackRanking]):
    """Ranks by a fitted model. A hit's distance is from the nearest of `examples`, if any."""

    model: Model
    examples: Vectors
    monitored: bool = True
    """False for a page that no user will see."""

    @property
    def uses_text(self) -> bool:
        return self.model.uses_text

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> FeedbackRanking:
        self._check(options)
        source, k, started = CandidateSource(searcher), options.k, perf_counter()
        pool = self.model.candidates(source, k, options.target_recall)
        ranking = self._ranking(
            source, pool.take(pool.contenders(len(self.examples), source.ids, k))
        )
        if self.monitored:
            lap("feedback", started)
            page = self.top_k([ranking], source.ids, k)
            sampler.note_page(epoch, searcher, options, self.model, page.slots)
        return ranking

    def top_k(self, rankings: Sequence[FeedbackRanking], ids: Ids, k: int) -> FeedbackRanking:
        if len(rankings) == 1 and len(rankings[0].slots) <= k:
            return rankings[0]
        pool = Pool.joined(*[replace(each.pool, slots=each.slots) for each in rankings])
        page = pool.page(len(self.examples), ids, k)
        distances = np.concatenate([each.distances for each in rankings])
        return FeedbackRanking.of(pool.take(page), distances[page])

    def above(self, searcher: Searcher, min_relevance: float) -> Iterator[FeedbackRanking]:
        """Every row that is at least so relevant, in no order, a block at a time."""
        source = CandidateSource(searcher)
        return (self._ranking(source, pool) for pool in self.model.above(source, min_relevance))

    def _check(self, options: SearchOptions) -> None:
        if options.max_distance is not None:
            raise InvalidInputError(
                "max_distance does not go with feedback, which is not by distance"
            )

    def _ranking(self, source: CandidateSource, pool: Pool) -> FeedbackRanking:
        return FeedbackRanking.of(pool, source.distances(self.examples, pool.slots))
