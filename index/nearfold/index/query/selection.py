"""Picks hits from a ranking: one for each group, or a varied few, or just the first k."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import Reader
from nearfold.index.filters import And, In, Not, Path, scalars_at
from nearfold.index.filters.keys import Scalar, key_of, span_of
from nearfold.index.kernels.distance import measure
from nearfold.index.limits import MAX_K
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.settings import Settings

_POOL_PER_HIT = 5  # How many of the best are considered, for groups and for diversity.
_LARGEST_EXTRA_POOL = 1000

Rank = Callable[[SearchOptions, Include], Hits]
"""Returns one query's first k."""


def pick(
    reader: Reader, settings: Settings, rank: Rank, options: SearchOptions, include: Include
) -> Hits:
    field, diversity = options.group_by, options.diversity
    if not field and not diversity:
        return rank(options, include)
    pool = replace(options, k=_pool_size(options.k)) if diversity else options
    needed = Include(
        payloads=bool(field), fields=(field,) if field else (), vectors=bool(diversity)
    )
    while True:
        checkpoint()
        hits = _one_a_group(rank, field, pool, needed) if field else rank(pool, needed)
        if diversity:
            hits = _varied(settings, hits, options.k, diversity)
        items = reader.get(hits.items.ids, include, options.where)
        if items.ids == hits.items.ids:  # Or a shard has lost one of them since it ranked.
            return replace(hits, items=items)


def _pool_size(k: int) -> int:
    return min(_POOL_PER_HIT * k, k + _LARGEST_EXTRA_POOL, MAX_K)


def _one_a_group(rank: Rank, field: Path, options: SearchOptions, include: Include) -> Hits:
    """Each hit rules out all that share a value with it, so no group can crowd out the rest."""
    passes: list[Hits] = []
    values: list[Scalar] = []
    wanted, rest = options.k, options
    while True:
        size = _pool_size(wanted)
        pool = rank(replace(rest, k=size), include)
        held = [scalars_at(payload, field) for payload in pool.items.payloads or ()]
        taken = _first_of_groups(held, wanted)
        passes.append(pool.take(taken))
        wanted -= len(taken)
        if not wanted or len(held) < size:
            break
        rest = rest.without(passes[-1].items.ids)
        values += [value for position in taken for value in held[position]]
        if values:
            others = Not(In(field, tuple(values)))
            rest = replace(rest, where=And((options.where, others)) if options.where else others)
    picked = Hits.joined(passes)
    if picked.relevance is None:  # A later pass may find what an approximate earlier one missed.
        return picked.take(picked.distances.argsort(kind="stable").tolist())
    return picked.take(range(len(picked.distances)))


def _first_of_groups(held: list[tuple[Scalar, ...]], count: int) -> list[int]:
    """The first `count` positions with no value that a filter equates with an earlier one's."""
    keys = sorted((key_of(value), at) for at, values in enumerate(held) for value in values)
    taken: list[int] = []
    ruled_out: set[int] = set()
    for position, values in enumerate(held):
        if position not in ruled_out and len(taken) < count:
            taken.append(position)
            for start, stop in map(span_of, values):
                equal = keys[bisect_left(keys, (start,)) : bisect_left(keys, (stop,))]
                ruled_out.update(at for _, at in equal)
    return taken


def _varied(settings: Settings, pool: Hits, k: int, diversity: float) -> Hits:
    """Maximal marginal relevance: each pick weighs nearness against distance from earlier picks."""
    rows = pool.items.rows(settings)
    # Sorted, the distances stand in for a feedback ranking's scores, whose units are not theirs.
    cost = (1 - diversity) * np.sort(pool.distances)
    apart = np.full(len(cost), np.inf)
    taken = [0] * bool(len(cost))
    while len(taken) < min(k, len(cost)):
        checkpoint()
        apart = np.minimum(apart, measure(rows, rows.vectors[taken[-1:]], rows.live.slots[None])[0])
        cost[taken[-1]] = np.inf
        taken.append(int((cost - diversity * apart).argmin()))
    return pool.take(taken)
