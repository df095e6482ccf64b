"""The first page of a session that starts from words: a plain search, with each hit's relevance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.kernels.ids import Ids
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Retriever
from nearfold.index.retrieval.feedback import FeedbackRanking, FeedbackRetriever
from nearfold.index.retrieval.text import TextRanking
from nearfold.index.values.options import SearchOptions


@dataclass(frozen=True)
class FirstPageRetriever(FeedbackRetriever):
    """Ranks as `search`, a text or hybrid search of one query, does. The model adds relevance."""

    search: Retriever[TextRanking] = field(kw_only=True)

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> FeedbackRanking:
        self._check(options)
        found = self.search.retrieve(searcher, options, sampler, epoch)
        pool = self.model.pool(CandidateSource(searcher), found.slots)
        return FeedbackRanking.of(replace(pool, scores=found.scores), found.distances)

    def top_k(self, rankings: Sequence[FeedbackRanking], ids: Ids, k: int) -> FeedbackRanking:
        plain = [TextRanking.of([(each.slots, each.scores, each.distances)]) for each in rankings]
        page = self.search.top_k(plain, ids, k)
        pool = Pool.joined(*[replace(each.pool, slots=each.slots) for each in rankings])
        order = pool.slots.argsort()
        pool = pool.take(order[np.searchsorted(pool.slots[order], page.slots)])
        return FeedbackRanking.of(replace(pool, scores=page.scores), page.distances)
