"""Asks every shard what a `LocalMoment` would be asked, and merges the answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from nearfold.index.arrays import Ints, Vectors
from nearfold.index.errors import UnavailableError
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.items import VECTORS_ONLY, Hits, Items, Parts
from nearfold.index.learner import Learner, from_examples
from nearfold.index.moment import LocalMoment
from nearfold.index.nearest import Scope
from nearfold.index.options import EXACT, SearchOptions
from nearfold.index.ranking import Neighbours
from nearfold.index.settings import Settings
from nearfold.index.sharded.shards import Job, Shard, Shards, T, results
from nearfold.index.storage.filters import Filter
from nearfold.index.storage.ids import Ids
from nearfold.index.storage.selection import Selection

_Question = Callable[[LocalMoment], T]


class ShardedMoment:
    """See `Moment`."""

    def __init__(self, shards: Shards, settings: Settings, allow_partial: bool) -> None:
        self._shards, self._settings, self._allow_partial = shards, settings, allow_partial
        self.missing: tuple[int, ...] = ()

    def get(self, ids: Sequence[str], parts: Parts, where: Filter | None = None) -> Items:
        """Never partial: an item on a shard that is down must not pass for one that is gone."""
        holding = self._shards.holding(ids) or {0: []}
        jobs = {
            number: partial(_get, [ids[at] for at in positions], parts, where)
            for number, positions in holding.items()
        }
        items = Items.joined(self._shards.run(jobs))
        items.check_size()
        places = {item: position for position, item in enumerate(items.ids)}
        return items.take([places[item] for item in ids if item in places])

    def count(self, where: Filter | None) -> int:
        return sum(self._ask(lambda moment: moment.count(where)))

    def turnover(self) -> tuple[int, int]:
        written, live = map(sum, zip(*self._ask(LocalMoment.turnover), strict=True))
        return written, live

    def sample(self, count: int) -> list[str]:
        ids = Ids.of([*chain(*self._ask(lambda moment: moment.sample(count)))])
        return ids.sample(np.arange(ids.length), count)

    def after(
        self, last_id: str, where: Filter | None, parts: Parts, count: int
    ) -> tuple[list[str], Ints]:
        answers = self._ask(lambda moment: moment.after(last_id, where, parts, count))
        first = sorted(chain(*(zip(ids, sizes, strict=True) for ids, sizes in answers)))[:count]
        return [item for item, _ in first], np.array([size for _, size in first], np.int64)

    def everything(self) -> Iterator[Items]:
        return self._stream(LocalMoment.everything)

    def typical_queries(self) -> bytes:
        return self._shards.one(0, partial(_answer, LocalMoment.typical_queries))

    def nearest(self, queries: Vectors, options: SearchOptions, parts: Parts) -> Hits:
        answers = self._gather(partial(_nearest, queries, options, parts))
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

    def page(self, learner: Learner, options: SearchOptions, parts: Parts) -> Hits:
        offered = self._contenders(learner, options, replace(parts, vectors=True), served=True)
        rows = offered.rows(self._settings)
        slots, relevance = learner.best(Scope(rows, rows.live, None), options.k, EXACT)
        items = offered.take(slots.tolist()).only(parts)
        items.check_size()
        distances = from_examples(rows, learner.examples, slots)
        return Hits(items, distances, [len(slots)], relevance, self.missing)

    def judge(self, learner: Learner, options: SearchOptions) -> Comparison:
        usual, exhaustive = (
            self._contenders(learner, how, VECTORS_ONLY, served=False)
            for how in (options, replace(options, target_recall=EXACT))
        )
        known = set(usual.ids)
        missed = [at for at, item in enumerate(exhaustive.ids) if item not in known]
        rows = Items.joined([usual, exhaustive.take(missed)]).rows(self._settings)
        scope = Scope(rows, rows.live, None)
        served = scope.only(Selection.of(np.arange(len(known)), rows.live.length))
        return compare_page(scope, learner.model, learner.best(served, options.k, EXACT)[0])

    def relevant(
        self, learner: Learner, options: SearchOptions, bound: float, parts: Parts
    ) -> Iterator[Hits]:
        return self._stream(lambda moment: moment.relevant(learner, options, bound, parts))

    def _contenders(
        self, learner: Learner, options: SearchOptions, parts: Parts, *, served: bool
    ) -> Items:
        return Items.joined(
            self._ask(lambda moment: moment.contenders(learner, options, parts, served=served))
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
    with shard.collection.read() as moment:
        return question(moment)


def _answers(question: _Question[Iterator[T]], shard: Shard) -> Iterator[T]:
    with shard.collection.read() as moment:
        yield from question(moment)


def _get(ids: list[str], parts: Parts, where: Filter | None, shard: Shard) -> Items:
    return _answer(lambda moment: moment.get(ids, parts, where), shard)


def _nearest(queries: Vectors, options: SearchOptions, parts: Parts, shard: Shard) -> Hits:
    return shard.collection.nearest(queries, options, parts)
