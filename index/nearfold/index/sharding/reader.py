"""Asks every shard what a `LocalReader` would be asked, and merges the answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from nearfold.index.arrays import Ints, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.collection.reader import LocalReader
from nearfold.index.errors import UnavailableError
from nearfold.index.feedback.ranker import Ranker, from_examples
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.filters import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.sharding.transport import Job, Shard, T, Transport, results
from nearfold.index.values.options import EXACT, VECTORS_ONLY, Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings

_Question = Callable[[LocalReader], T]


class ShardedReader:
    """See `Reader`."""

    def __init__(self, shards: Transport, settings: Settings, allow_partial: bool) -> None:
        self._shards, self._settings, self._allow_partial = shards, settings, allow_partial
        self.missing: tuple[int, ...] = ()

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        """Never partial: an item on a shard that is down must not pass for one that is gone."""
        holding = self._shards.holding(ids) or {0: []}
        jobs = {
            number: partial(_get, [ids[at] for at in positions], include, where)
            for number, positions in holding.items()
        }
        items = Items.joined(self._shards.run(jobs))
        items.check_size()
        places = {item: position for position, item in enumerate(items.ids)}
        return items.take([places[item] for item in ids if item in places])

    def count(self, where: Filter | None) -> int:
        return sum(self._ask(lambda reader: reader.count(where)))

    def turnover(self) -> tuple[int, int]:
        written, live = map(sum, zip(*self._ask(LocalReader.turnover), strict=True))
        return written, live

    def sample(self, count: int) -> list[str]:
        ids = Ids.of([*chain(*self._ask(lambda reader: reader.sample(count)))])
        return ids.sample(np.arange(ids.length), count)

    def after(
        self, last_id: str, where: Filter | None, include: Include, count: int
    ) -> tuple[list[str], Ints]:
        answers = self._ask(lambda reader: reader.after(last_id, where, include, count))
        first = sorted(chain(*(zip(ids, sizes, strict=True) for ids, sizes in answers)))[:count]
        return [item for item, _ in first], np.array([size for _, size in first], np.int64)

    def everything(self) -> Iterator[Items]:
        return self._stream(LocalReader.everything)

    def typical_queries(self) -> bytes:
        return self._shards.one(0, partial(_answer, LocalReader.typical_queries))

    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits:
        answers = self._gather(partial(_nearest, queries, options, include))
        offered = Hits.joined(answers)
        ids, start = Ids.of(offered.items.ids), 0
        found = Neighbours.none(len(queries), options.k)
        for answer in answers if len(queries) else ():
            # A row for each query, with a hit's place in `offered` for its slot.
            filled = np.arange(max(answer.counts)) < np.array(answer.counts)[:, None]
            slots, distances = np.full(filled.shape, -1), np.full(filled.shape, np.inf)
            slots[filled] = np.arange(start, start := start + len(answer.distances))
            distances[filled] = answer.distances
            found.offer(ids, slots, distances)
        found.sort(ids)
        kept = found.slots >= 0
        items = offered.items.take(found.slots[kept].tolist())
        items.check_size()
        return Hits(items, found.distances[kept], kept.sum(axis=1).tolist(), None, self.missing)

    def page(self, ranker: Ranker, options: SearchOptions, include: Include) -> Hits:
        offered = self._contenders(ranker, options, replace(include, vectors=True), served=True)
        rows = offered.rows(self._settings)
        slots, relevance = ranker.best(Searcher(rows, rows.live, None), options.k, EXACT)
        items = offered.take(slots.tolist()).only(include)
        items.check_size()
        distances = from_examples(rows, ranker.examples, slots)
        return Hits(items, distances, [len(slots)], relevance, self.missing)

    def judge(self, ranker: Ranker, options: SearchOptions) -> Comparison:
        usual, exhaustive = (
            self._contenders(ranker, how, VECTORS_ONLY, served=False)
            for how in (options, replace(options, target_recall=EXACT))
        )
        known = set(usual.ids)
        missed = [at for at, item in enumerate(exhaustive.ids) if item not in known]
        rows = Items.joined([usual, exhaustive.take(missed)]).rows(self._settings)
        searcher = Searcher(rows, rows.live, None)
        served = searcher.only(Bitmap.of(np.arange(len(known)), rows.live.length))
        return compare_page(searcher, ranker.model, ranker.best(served, options.k, EXACT)[0])

    def relevant(
        self, ranker: Ranker, options: SearchOptions, bound: float, include: Include
    ) -> Iterator[Hits]:
        return self._stream(lambda reader: reader.relevant(ranker, options, bound, include))

    def _contenders(
        self, ranker: Ranker, options: SearchOptions, include: Include, *, served: bool
    ) -> Items:
        return Items.joined(
            self._ask(lambda reader: reader.contenders(ranker, options, include, served=served))
        )

    def _ask(self, question: _Question[T]) -> list[T]:
        return self._gather(partial(_answer, question))

    def _gather(self, job: Job[T]) -> list[T]:
        """A shard that was once missing stays out of the rest of the call."""
        asked = [number for number in self._shards.numbers if number not in self.missing]
        outcomes = self._shards.attempt(dict.fromkeys(asked, job))
        down = [number for number in asked if isinstance(outcomes[number], UnavailableError)]
        if self._allow_partial and len(down) < len(asked):
            self.missing = tuple(sorted((*self.missing, *down)))
            outcomes = {number: outcomes[number] for number in asked if number not in down}
        return results(outcomes)

    def _stream(self, question: _Question[Iterator[T]]) -> Iterator[T]:
        for number in self._shards.numbers:
            yield from self._shards.stream(number, partial(_answers, question))


def _answer(question: _Question[T], shard: Shard) -> T:
    with shard.collection.read() as reader:
        return question(reader)


def _answers(question: _Question[Iterator[T]], shard: Shard) -> Iterator[T]:
    with shard.collection.read() as reader:
        yield from question(reader)


def _get(ids: list[str], include: Include, where: Filter | None, shard: Shard) -> Items:
    return _answer(lambda reader: reader.get(ids, include, where), shard)


def _nearest(queries: Vectors, options: SearchOptions, include: Include, shard: Shard) -> Hits:
    return shard.collection.nearest(queries, options, include)
