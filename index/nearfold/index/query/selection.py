"""The last stage of a query: selection by group, and by maximal marginal relevance (MMR)."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.reader import Reader
from nearfold.index.filters import And, In, Not, Path, scalars_at
from nearfold.index.filters.keys import Scalar, key_of, span_of
from nearfold.index.kernels.distance import measure
from nearfold.index.limits import MAX_K
from nearfold.index.retrieval.base import Retriever
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.settings import Settings

_POOL_PER_HIT = 5  # How many of the best are considered, for groups and for diversity.
_LARGEST_EXTRA_POOL = 1000


def select(
    reader: Reader, retriever: Retriever[Any], options: SearchOptions, include: Include
) -> Hits:
    """One query's hits under `group_by` and `diversity`, picked from a longer ranking."""
    field, diversity = options.group_by, options.diversity
    pool = replace(options, k=_pool_size(options.k)) if diversity else options
    needed = Include(
        payloads=bool(field), fields=(field,) if field else (), vectors=bool(diversity)
    )
    rank = partial(reader.search, retriever, include=needed)
    while True:
        checkpoint()
        hits = _one_per_group(rank, field, pool) if field else rank(pool)
        if diversity:
            hits = _diversified(reader.collection.settings, hits, options.k, diversity)
        items = reader.get(hits.items.ids, include, options.where)
        if items.ids == hits.items.ids:  # Otherwise a shard has lost one of them since it ranked.
            return replace(hits, items=items)


def _pool_size(k: int) -> int:
    return min(_POOL_PER_HIT * k, k + _LARGEST_EXTRA_POOL, MAX_K)


def _one_per_group(
    rank: Callable[[SearchOptions], Hits], field: Path, options: SearchOptions
) -> Hits:
    """The best hit of each of k groups.

    Each pass filters out the groups found so far, so that no group can crowd out the rest.
    """
    passes: list[Hits] = []
    values: list[Scalar] = []
    wanted, rest = options.k, options
    while True:
        size = _pool_size(wanted)
        pool = rank(replace(rest, k=size))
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
    # A later pass may find what an approximate earlier one missed.
    return picked.take(picked.scores.argsort(kind="stable").tolist())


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


def _diversified(settings: Settings, pool: Hits, k: int, diversity: float) -> Hits:
    """Maximal marginal relevance: each pick weighs nearness against distance from earlier picks."""
    rows = pool.items.rows(settings)
    # The pool is in order of score, which may not be a distance. So the nth best hit is given the
    # nth smallest distance, to be weighed against distances between hits.
    cost = (1 - diversity) * np.sort(pool.distances)
    apart = np.full(len(cost), np.inf)
    taken = [0] * bool(len(cost))
    while len(taken) < min(k, len(cost)):
        checkpoint()
        apart = np.minimum(apart, measure(rows, rows.vectors[taken[-1:]], rows.live.slots[None])[0])
        cost[taken[-1]] = np.inf
        taken.append(int((cost - diversity * apart).argmin()))
    return pool.take(taken)
