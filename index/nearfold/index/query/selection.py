"""The last stage of a query: picks a page of hits, from an offset, in groups or varied."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.reader import Reader
from nearfold.index.filters import In, Not, Path, scalars_at
from nearfold.index.filters.keys import Scalar, key_of, span_of
from nearfold.index.kernels.distance import measure
from nearfold.index.limits import MAX_K
from nearfold.index.retrieval.base import Retriever
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings

_POOL_PER_HIT = 5  # How many of the best are considered, for groups and for diversity.
_LARGEST_EXTRA_POOL = 1000

_Rank = Callable[[SearchOptions], Hits]


def select(
    reader: Reader, retriever: Retriever[Any], options: SearchOptions, include: Include
) -> Hits:
    """One query's hits under `offset`, `group_by` and `diversity`."""
    field, varied = options.group_by, bool(options.diversity)
    needed = Include(payloads=bool(field), fields=(field,) if field else (), vectors=varied)
    rank = partial(reader.search, retriever, include=needed)
    while True:
        hits = _page(rank, reader.collection.settings, options)
        items = reader.get(hits.items.ids, include, options.where)
        if items.ids == hits.items.ids:  # Otherwise a shard has lost one of them since it ranked.
            return replace(hits, items=items)


def _page(rank: _Rank, settings: Settings, options: SearchOptions) -> Hits:
    """The k hits from `offset` on.

    An approximate search for more hits may find one that a search for fewer missed, so a slice of
    it would repeat one hit and skip another. Instead the first page is found again, and then runs
    of doubling length that leave out all before them. Every page replays the same runs.
    """
    end, size = options.offset + options.k, options.offset % options.k or options.k
    options, runs, count = replace(options, offset=0), list[Hits](), 0
    while True:
        checkpoint()
        earlier = Items.joined([run.items for run in runs]) if runs else None
        runs.append(_run(rank, settings, replace(options, k=size - count), earlier))
        count += runs[-1].counts[0]
        if count >= end or count < size:
            return Hits.joined(runs).take(range(end - options.k, min(end, count)))
        size = min(2 * size, MAX_K)


def _run(rank: _Rank, settings: Settings, options: SearchOptions, earlier: Items | None) -> Hits:
    """The k hits that follow the `earlier` ones."""
    rest = options.without(earlier.ids) if earlier else options
    if options.diversity:
        rest = replace(rest, k=_pool_size(options.k))
    if rest.group_by:
        hits = _grouped(rank, rest.group_by, rest, earlier)
    else:  # Later hits lie closer together, and take as wide a search as all so far would.
        wider = replace(rest, k=min(rest.k + len(earlier.ids), MAX_K)) if earlier else rest
        hits = rank(wider)
        hits = hits.take(range(min(rest.k, hits.counts[0])))
    return _diversified(settings, hits, options, earlier) if options.diversity else hits


def _pool_size(k: int) -> int:
    return min(_POOL_PER_HIT * k, k + _LARGEST_EXTRA_POOL, MAX_K)


def _grouped(rank: _Rank, field: Path, options: SearchOptions, earlier: Items | None) -> Hits:
    """The best k hits, of which at most `group_size` share a value, the `earlier` ones included.

    Each pass filters out the groups that are full, so that no group can crowd out the rest.
    """
    groups, passes, wanted = _Groups(field, options.group_size), list[Hits](), options.k
    if earlier:
        groups.admit(earlier, len(earlier.ids))
    while True:
        rest = replace(options, k=_pool_size(wanted))
        pool = rank(rest.within(Not(In(field, tuple(groups.full)))) if groups.full else rest)
        passes.append(pool.take(groups.admit(pool.items, wanted)))
        wanted -= passes[-1].counts[0]
        if not wanted or pool.counts[0] < rest.k:
            break
        options = options.without(passes[-1].items.ids)
    picked = Hits.joined(passes)
    # A later pass may find what an approximate earlier one missed.
    return picked.take(picked.scores.argsort(kind="stable").tolist())


class _Groups:
    """Counts the hits that hold each value of a field."""

    def __init__(self, field: Path, size: int) -> None:
        self._field, self._size, self._counts = field, size, Counter[bytes]()
        self.full: list[Scalar] = []

    def admit(self, items: Items, most: int) -> list[int]:
        """Counts in the first `most` items that have room, and returns their positions.

        None may hold a value that was full before. Values are equal as they are in a filter.
        """
        held = [
            {key_of(value): value for value in scalars_at(payload, self._field)}
            for payload in items.payloads or ()
        ]
        keys = sorted((key, position) for position, values in enumerate(held) for key in values)
        taken, ruled_out = list[int](), set[int]()
        for position, values in enumerate(held):
            if position in ruled_out or len(taken) == most:
                continue
            taken.append(position)
            self._counts.update(values.keys())
            for value in (values[key] for key in values if self._counts[key] == self._size):
                self.full.append(value)
                start, stop = (bisect_left(keys, (edge,)) for edge in span_of(value))
                ruled_out.update(other for _, other in keys[start:stop])
        return taken


def _diversified(
    settings: Settings, pool: Hits, options: SearchOptions, earlier: Items | None
) -> Hits:
    """Maximal marginal relevance: each pick weighs nearness against distance from earlier picks."""
    rows, taken = pool.items.rows(settings), list[int]()
    slots, distances = rows.live.slots[None], pool.distances
    if np.isnan(distances).any():  # The query has no vector, so its best hit stands in for one.
        distances = measure(rows, rows.vectors[:1], slots)[0]
    # The pool is in order of score, which may not be a distance. So the nth best hit is given the
    # nth smallest distance, to be weighed against distances between hits.
    cost = (1 - options.diversity) * np.sort(distances)
    apart = measure(rows, earlier.scaled(settings), slots).min(axis=0) if earlier else None
    while len(taken) < min(options.k, len(cost)):
        checkpoint()
        taken.append(0 if apart is None else int((cost - options.diversity * apart).argmin()))
        cost[taken[-1]] = np.inf
        from_last = measure(rows, rows.vectors[taken[-1:]], slots)[0]
        apart = from_last if apart is None else np.minimum(apart, from_last)
    return pool.take(taken)
