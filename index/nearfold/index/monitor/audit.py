"""Answers sampled calls again, exactly, each on the view of the collection that it had."""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.fidelity.measures import compare
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.fidelity.stages import Stage, by_candidates, nearest_projected
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.monitor.findings import NONE, Findings, findings_of
from nearfold.index.monitor.sampler import Page, Search

_Scan = Callable[[Searcher, Vectors, int], Neighbours]


def audit_searches(searches: Sequence[Search], *, with_projection: bool) -> Findings:
    """The projection stage costs more than the other two together."""
    truth = dict(_scanned(searches, _exact))
    indexed = [search for search in searches if search.searcher.generation]
    answers = {
        Stage.RESULTS: {search: search.slots for search in searches},
        Stage.CANDIDATES: {search: _candidates(search) for search in indexed},
        Stage.PROJECTION: dict(_scanned(indexed, _projected)) if with_projection else {},
    }
    parts = [NONE]
    for stage, found in answers.items():
        for alike in _grouped(found, lambda search: len(search.slots)):
            comparison = compare(_distances(alike, truth), _distances(alike, found))
            parts.append(findings_of(stage, alike, comparison))
    return np.concatenate(parts)


def audit_page(page: Page) -> Findings:
    return findings_of(Stage.FEEDBACK, [page], compare_page(page.searcher, page.model, page.slots))


def _scanned(searches: Iterable[Search], scan: _Scan) -> Iterator[tuple[Search, Slots]]:
    """Each search's best by `scan`, which costs a tenth as much for queries that share a scope.

    Writes and exclusions make scopes differ, but by few rows. So searches with one filter scan the
    rows that they all allow together, and each then scans the rest of its own.
    """
    for group in _grouped(searches, lambda s: (s.epoch, s.searcher.generation, s.options.where)):
        newest = max(
            (search.searcher for search in group), key=lambda searcher: searcher.allowed.length
        )
        allowed = [
            each.searcher.allowed.grown(newest.allowed.length, members=False) for each in group
        ]
        common = reduce(operator.and_, allowed)
        queries = np.array([search.query for search in group])
        shared = scan(newest.only(common), queries, max(len(search.slots) for search in group))
        for row, search in enumerate(group):
            k, slots, scores = len(search.slots), shared.slots[row], shared.distances[row]
            if allowed[row].count > common.count:
                own = scan(search.searcher.only(allowed[row] - common), search.query[None], k)
                order = np.append(scores, own.distances).argsort(kind="stable")
                slots = np.append(slots, own.slots)[order]
            yield search, slots[:k]


def _exact(searcher: Searcher, queries: Vectors, k: int) -> Neighbours:
    return exact(searcher.rows, queries, searcher.allowed.slots, k)


def _projected(searcher: Searcher, queries: Vectors, k: int) -> Neighbours:
    assert searcher.generation
    return nearest_projected(searcher, searcher.generation, queries, k)


def _candidates(search: Search) -> Slots:
    checkpoint()
    searcher, target = search.searcher, search.options.target_recall
    assert searcher.generation
    slots = by_candidates(
        searcher, searcher.generation, search.query[None], len(search.slots), target
    )
    return slots.ravel()


def _distances(searches: Sequence[Search], slots: dict[Search, Slots]) -> Floats:
    return np.vstack([measure(s.searcher.rows, s.query[None], slots[s][None]) for s in searches])


def _grouped(
    searches: Iterable[Search], key: Callable[[Search], Hashable]
) -> Iterable[list[Search]]:
    groups = defaultdict(list)
    for search in searches:
        groups[key(search)].append(search)
    return groups.values()
