"""Answers sampled calls again, exactly, each on the view of the collection that it had."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from nearfold.index.cancellation import checkpoint
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.fidelity.stages import (
    Answers,
    Found,
    Stage,
    answers_of,
    compare_stages,
    stacked,
)
from nearfold.index.kernels.distance import measure
from nearfold.index.monitor.findings import NONE, Findings, findings_of
from nearfold.index.monitor.sampler import Page, Search


def audit_searches(searches: Sequence[Search], *, with_projection: bool) -> Findings:
    """Measures each stage. The projection is optional, as it costs more than the rest together."""
    groups = defaultdict(list)
    for search in searches:
        groups[search.epoch, search.searcher.generation, search.options.where].append(search)
    scanned = (None, Stage.PROJECTION) if with_projection else (None,)
    parts = [NONE]
    for group in groups.values():
        answers = dict(zip(group, _answers(group, scanned), strict=True))
        for k in {len(search.slots) for search in group}:
            alike = [search for search in group if len(search.slots) == k]
            stages = compare_stages(stacked([answers[search] for search in alike]))
            parts += [findings_of(stage, alike, comparison) for stage, comparison in stages.items()]
    return np.concatenate(parts)


def audit_page(page: Page) -> Findings:
    return findings_of(Stage.FEEDBACK, [page], compare_page(page.searcher, page.model, page.slots))


def _answers(group: Sequence[Search], scanned: Sequence[Stage | None]) -> Iterator[Answers]:
    """Each search's answers at every stage, for searches that share a filter and an index.

    A scan costs a tenth as much in a batch. Writes and exclusions make the searches' allowed rows
    differ, but by few. So they scan their common rows together, and then each scans its rest.
    """
    newest = max((search.searcher for search in group), key=lambda each: each.allowed.length)
    allowed = [each.searcher.allowed.grown(newest.allowed.length, members=False) for each in group]
    common, queries = reduce(operator.and_, allowed), np.array([each.query for each in group])
    widest = replace(group[0].options, k=max(len(search.slots) for search in group))
    shared = answers_of(newest.only(common), queries, None, widest, scanned)
    for row, search in enumerate(group):
        checkpoint()
        searcher, query = search.searcher, search.query[None]
        options = replace(search.options, k=len(search.slots))
        answers = answers_of(searcher, query, None, options, [Stage.CANDIDATES])
        lists = {stage: [found.row(row)] for stage, found in shared.items()}
        if allowed[row].count > common.count:
            rest = answers_of(searcher.only(allowed[row] - common), query, None, options, scanned)
            lists = {stage: [*lists[stage], found] for stage, found in rest.items()}
        answers |= {stage: Found.best_of(found, options.k) for stage, found in lists.items()}
        distances = measure(searcher.rows, query, search.slots[None])
        yield answers | {Stage.RESULTS: Found(distances, distances)}
