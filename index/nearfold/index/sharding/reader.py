"""The reader of a sharded collection: it asks every shard, and merges the answers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.collection.scrolling import Page, PageRequest
from nearfold.index.errors import UnavailableError
from nearfold.index.fidelity.stages import Answers, Found
from nearfold.index.filters.column import Tally
from nearfold.index.filters.keys import Scalar
from nearfold.index.filters.paths import Path
from nearfold.index.filters.postings import Keys
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.ids import Ids
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.sharding import read_requests as requests
from nearfold.index.sharding.transport import Request, T, Transport, results
from nearfold.index.text.bm25 import TermStats
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings


class ShardedReader(Reader):
    """With `allow_partial` it skips shards that are down, and from then on does not ask them."""

    def __init__(
        self, collection: CollectionContext, shards: Transport, allow_partial: bool
    ) -> None:
        super().__init__(collection)
        self._shards, self._allow_partial = shards, allow_partial

    def __exit__(self, *error: Any) -> None:
        """Shards keep nothing open between requests."""

    def search(self, retriever: Retriever[Any], options: SearchOptions, include: Include) -> Hits:
        answers = self._gather(requests.Retrieve(retriever, options, include))
        offered, rankings, end = Items.joined([items for _, items in answers]), [], 0
        for ranking, items in answers:  # An item's position in `offered` becomes its slot.
            rankings.append(replace(ranking, slots=np.arange(end, end := end + len(items.ids))))
        best: Ranking = retriever.top_k(rankings, Ids.of(offered.ids), options.k)
        items = offered.take(best.slots.tolist())
        items.check_size()
        return best.hits(items, self.missing)

    def above(
        self,
        retriever: FeedbackRetriever,
        options: SearchOptions,
        min_relevance: float,
        include: Include,
    ) -> Iterator[Hits]:
        return self._stream(requests.Above(retriever, options, min_relevance, include))

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        """A stage counts only if every shard has it."""
        each = self._gather(requests.StageAnswers(queries, own, options))
        return {
            stage: Found.best_of([answers[stage] for answers in each], options.k)
            for stage in each[0]
            if all(stage in answers for answers in each)
        }

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        """Never partial: an item on a shard that is down must not pass for one that is gone."""
        gets = {
            number: requests.Get([ids[at] for at in positions], include, where)
            for number, positions in (self._shards.holding(ids) or {0: []}).items()
        }
        items = Items.joined(self._shards.run(gets))
        items.check_size()
        positions = {item: position for position, item in enumerate(items.ids)}
        return items.take([positions[item] for item in ids if item in positions])

    def count(self, where: Filter | None) -> int:
        return sum(self._gather(requests.Count(where)))

    def page(self, request: PageRequest) -> Page:
        answers = self._gather(requests.ListPage(request))
        listed = sorted(chain(*(zip(*answer, strict=True) for answer in answers)))
        count = request.fitting(np.array([size for _, size in listed], np.int64))
        positions = [position for position, _ in listed[:count]]
        items = self.get([position.id for position in positions], request.include, request.where)
        first, last = (positions[0], positions[-1]) if count else (None, None)
        return Page(items, first, last if count < len(listed) else None)

    def term_stats(self, texts: Sequence[str]) -> list[TermStats]:
        by_text = [*zip(*self._gather(requests.GetTermStats(texts)), strict=True)]
        if any(len({each.tokens.tobytes() for each in shards}) > 1 for shards in by_text):
            raise UnavailableError(
                "its shards differ in language; repeat any configure that failed"
            )
        return [*map(TermStats.summed, by_text)]

    def tally(self, path: Path, where: Filter | None) -> Tally:
        return Tally.summed(self._gather(requests.GetTally(path, where)))

    def values(self, path: Path, keys: Keys) -> dict[bytes, Scalar]:
        return dict(chain(*(each.items() for each in self._gather(requests.GetValues(path, keys)))))

    def field_counts(self) -> Counter[tuple[str, str]]:
        return sum(self._gather(requests.FieldCounts()), Counter())

    def settings(self) -> Settings:
        return self._gather(requests.GetSettings())[0]

    def everything(self) -> Iterator[Items]:
        return self._stream(requests.Everything())

    def sample(self, count: int) -> list[str]:
        ids = Ids.of([*chain(*self._gather(requests.SampleIds(count)))])
        return ids.sample(np.arange(ids.length), count)

    def turnover(self) -> tuple[int, int]:
        written, live = map(sum, zip(*self._gather(requests.Turnover()), strict=True))
        return written, live

    def calibration_queries(self) -> bytes:
        return self._shards.one(0, requests.CalibrationQueries())

    def _gather(self, request: Request[T]) -> list[T]:
        asked = [number for number in self._shards.numbers if number not in self.missing]
        outcomes = self._shards.attempt(dict.fromkeys(asked, request))
        down = [number for number in asked if isinstance(outcomes[number], UnavailableError)]
        if self._allow_partial and len(down) < len(asked):
            self.missing = tuple(sorted((*self.missing, *down)))
            outcomes = {number: outcomes[number] for number in asked if number not in down}
        return results(outcomes)

    def _stream(self, request: Request[Iterator[T]]) -> Iterator[T]:
        for number in self._shards.numbers:
            yield from self._shards.stream(number, request)
