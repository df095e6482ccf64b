"""Search by words, in which a row's score is its BM25."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.errors import InvalidInputError
from nearfold.index.kernels.ids import Ids
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever, merged
from nearfold.index.text.bm25 import TermQuery
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.results import Hits, Items


class TextRanking(Ranking):
    """A ranking whose scores are shown to the caller, negated."""

    @classmethod
    def of(cls, queries: Sequence[tuple[Slots, Floats, Floats]]) -> Self:
        """Joins the slots, scores and distances of one or more queries."""
        is_one = len(queries) == 1
        slots, scores, distances = (
            queries[0] if is_one else map(np.concatenate, zip(*queries, strict=True))
        )
        return cls(slots, [len(query[0]) for query in queries], scores, distances)

    def hits(self, items: Items, missing: tuple[int, ...] = ()) -> Hits:
        return Hits(items, self.counts, self.scores, self.distances, None, missing, by_text=True)


@dataclass(frozen=True)
class TextRetriever(Retriever[TextRanking]):
    """Ranks the rows that hold any term of each of one or more `queries`. Distances are NaN."""

    queries: Sequence[TermQuery]

    @property
    def uses_text(self) -> bool:
        return True

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> TextRanking:
        if options.max_distance is not None:
            raise InvalidInputError("max_distance needs a vector to measure from; give one too")
        found = (searcher.best_by_text(query, options.k) for query in self.queries)
        return TextRanking.of(
            [(slots, -bm25, np.full(len(slots), np.nan)) for slots, bm25 in found]
        )

    def top_k(self, rankings: Sequence[TextRanking], ids: Ids, k: int) -> TextRanking:
        if len(rankings) == 1:
            return rankings[0]
        slots, counts, scores = merged(rankings, ids, k)
        return TextRanking(slots, counts, scores, np.full(len(slots), np.nan))

    def by_query(self) -> Sequence[Self]:
        return [type(self)([query]) for query in self.queries]
