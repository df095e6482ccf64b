"""Retrieval in a pseudo-random order, which depends only on the items' ids and a seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Slots
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.results import Hits, Items

Keys = NDArray[np.uint64]

_GROWTH = 4  # Each block of rows that is tried is this many times as long as the one before.


@dataclass(frozen=True)
class ShuffledRanking(Ranking):
    """Rows in shuffled order. Their scores are the model's, and play no part in that order."""

    relevance: Floats

    def hits(self, items: Items, missing: tuple[int, ...] = ()) -> Hits:
        return Hits(items, self.counts, self.scores, self.distances, self.relevance, missing)


@dataclass(frozen=True)
class Shuffled(Retriever[ShuffledRanking]):
    """The first k items in order of key: a uniform sample, however the items are sharded.

    With `feedback` they are scored, and only those with `min_relevance` count. It scores little
    more than the rows that it passes, so paging through a collection costs about one scan.
    """

    seed: int = 0
    feedback: FeedbackRetriever | None = None
    min_relevance: float = 0.0
    start: int = 0
    """The least key that counts."""

    @property
    def uses_text(self) -> bool:
        return self.feedback is not None and self.feedback.uses_text

    def keys(self, ids: Sequence[str]) -> Keys:
        return self._keys(Ids.of(ids), np.arange(len(ids)))

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> ShuffledRanking:
        rankings = [_unscored(np.empty(0, np.int64))]
        for block in self._blocks(searcher, options.k):
            rankings += self._scored(searcher, block)
            if sum(len(ranking.slots) for ranking in rankings) >= options.k:
                break
        return self.top_k(rankings, searcher.rows.ids, options.k)

    def top_k(self, rankings: Sequence[ShuffledRanking], ids: Ids, k: int) -> ShuffledRanking:
        columns = ((each.slots, each.scores, each.distances, each.relevance) for each in rankings)
        slots, *measures = map(np.concatenate, zip(*columns, strict=True))
        first = self._keys(ids, slots).argsort()[:k]
        return ShuffledRanking(slots[first], [len(first)], *(each[first] for each in measures))

    def _blocks(self, searcher: Searcher, size: int) -> Iterator[Slots]:
        """The allowed rows in growing blocks, each with lower keys than the next."""
        slots = searcher.allowed.slots
        keys = self._keys(searcher.rows.ids, slots)
        later = keys >= np.uint64(self.start)
        while len(left := keys[later]):
            last = min(size, len(left)) - 1
            left.partition(last)
            block = later & (keys <= left[last])
            yield slots[block]
            later, size = later & ~block, size * _GROWTH

    def _scored(self, searcher: Searcher, slots: Slots) -> list[ShuffledRanking]:
        if self.feedback is None:
            return [_unscored(slots)]
        block = searcher.only(Bitmap.of(slots, searcher.allowed.length))
        return [
            ShuffledRanking(
                part.slots, part.counts, part.scores, part.distances, part.pool.relevance
            )
            for part in self.feedback.above(block, self.min_relevance)
        ]

    def _keys(self, ids: Ids, slots: Slots) -> Keys:
        """The ids' hashes, mixed with the seed so that two seeds give unrelated orders."""
        keys = ids.hashes(slots) ^ np.uint64(self.seed)
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):  # MurmurHash3's finaliser.
            keys ^= keys >> np.uint64(33)
            keys *= np.uint64(multiplier)
        return keys


def _unscored(slots: Slots) -> ShuffledRanking:
    return ShuffledRanking(slots, [len(slots)], *np.zeros((3, len(slots))))
