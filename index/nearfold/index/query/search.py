"""The searches that keep no state."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nearfold.index.collection.base import BaseCollection
from nearfold.index.feedback import Method
from nearfold.index.limits import MAX_HITS
from nearfold.index.query.marks import Mark, learn, page_of, resolve
from nearfold.index.query.selection import pick
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import GivenVectors, check_range


def search(
    collection: BaseCollection, queries: GivenVectors, options: SearchOptions, include: Include
) -> Hits:
    check_range("queries times k", len(queries) * options.k, 0, MAX_HITS)
    checked = collection.checked(queries)
    if not (options.group_by or options.diversity) or not len(checked):
        return collection.nearest(checked, options, include)
    with collection.read(allow_partial=options.allow_partial) as reader:
        rankers = (partial(reader.nearest, query[None]) for query in checked)
        picked = [pick(reader, collection.settings, rank, options, include) for rank in rankers]
    hits = Hits.joined(picked)
    hits.items.check_size()
    return hits


def search_from(
    collection: BaseCollection,
    example: Mark,
    marks: Sequence[Mark],
    method: Method,
    options: SearchOptions,
    include: Include,
) -> Hits:
    """Searches from a stored item or a vector. With marks, it gives what a session would."""
    with collection.read(allow_partial=options.allow_partial) as reader:
        (start,) = resolve(collection, reader, [example], {}, noun="example")
        judged = resolve(collection, reader, marks, {})
        options = options.without(mark.id for mark in (start, *judged) if mark.id is not None)
        if not judged:
            rank = partial(reader.nearest, np.frombuffer(start.vector, np.float32)[None])
            return pick(reader, collection.settings, rank, options, include)
        ranker = learn(collection, reader, method, [start], judged)
        return page_of(collection, reader, ranker, options, include)
