"""What each stage of a search would answer on its own, and how that compares with exact search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.fidelity.measures import Comparison, compare
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import blocks, exact
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.values.options import SearchOptions

_QUERIES_PER_PASS = 1000


class Stage(StrEnum):
    PROJECTION = "projection"
    CANDIDATES = "candidates"
    RESULTS = "results"
    FEEDBACK = "feedback"  # The monitor keeps feedback pages apart from other results.


@dataclass(frozen=True)
class Found:
    """One stage's (queries, k) true distances, and the scores it ranked by. Infinity pads both."""

    distances: Floats
    scores: Floats

    @classmethod
    def best_of(cls, lists: Sequence[Self], k: int) -> Self:
        """Each query's first k, from lists of different items."""
        scores = np.hstack([found.scores for found in lists])
        order = scores.argsort(axis=1, kind="stable")[:, :k]
        distances = np.hstack([found.distances for found in lists])
        return cls(np.take_along_axis(distances, order, 1), np.take_along_axis(scores, order, 1))

    def row(self, query: int) -> Self:
        return type(self)(self.distances[query, None], self.scores[query, None])


Answers = dict[Stage | None, Found]
"""What each stage found. Exact search is under None."""


def answers_of(
    searcher: Searcher,
    queries: Vectors,
    own: Slots | None,
    options: SearchOptions,
    stages: Collection[Stage | None] = (None, *Stage),
    transform: IndexTransform | None = None,
) -> Answers:
    """The answers of those `stages` that the searcher has, for `options`' k and target recall.

    No query finds its `own` slot, if it has one. A `transform` replaces the index's own in the
    projection stage.
    """
    own = own if own is not None and len(own) else np.full(len(queries), -1)
    k, target = options.k + bool((own >= 0).any()), options.target_recall
    transform = transform or (searcher.generation.transform if searcher.generation else None)

    def answer(queries: Vectors, own: Slots) -> Answers:
        ranked: dict[Stage | None, Neighbours] = {}
        if None in stages:
            ranked[None] = exact(searcher.rows, queries, searcher.allowed.slots, k)
        scores = np.zeros((len(queries), k))
        if Stage.PROJECTION in stages and transform and len(queries):
            ranked[Stage.PROJECTION] = _nearest_projected(searcher, transform, queries, k)
            scores = ranked[Stage.PROJECTION].distances
        if Stage.CANDIDATES in stages and searcher.generation and len(queries):
            # FAISS's order stays. The scores only settle how many of the first k each shard gives.
            slots = first_candidates(searcher, queries, k, target, k)
            ranked[Stage.CANDIDATES] = Neighbours(slots, scores)
        if Stage.RESULTS in stages:
            ranked[Stage.RESULTS] = searcher.nearest(queries, k, target)
        answers = {}
        for stage, each in ranked.items():
            absent = (each.slots < 0) | (each.slots == own[:, None])
            distances = measure(searcher.rows, queries, np.where(absent, -1, each.slots))
            found = Found(distances, np.where(absent, np.inf, each.distances))
            answers[stage] = Found.best_of([found], min(options.k, searcher.allowed.count))
        return answers

    if len(own) <= _QUERIES_PER_PASS:
        return answer(queries, own)
    steps = np.array_split(np.arange(len(own)), len(own) // (_QUERIES_PER_PASS + 1) + 1)
    return stacked([answer(queries[step], own[step]) for step in steps])


def stacked(parts: Sequence[Answers]) -> Answers:
    """The answers to several batches of queries, as the answers to one."""
    return {
        stage: Found(
            np.vstack([answers[stage].distances for answers in parts]),
            np.vstack([answers[stage].scores for answers in parts]),
        )
        for stage in parts[0]
    }


def compare_stages(answers: Answers) -> dict[Stage, Comparison]:
    truth = answers[None].distances
    return {stage: compare(truth, found.distances) for stage, found in answers.items() if stage}


def first_candidates(
    searcher: Searcher, queries: Vectors, k: int, target_recall: float, count: int
) -> Slots:
    """FAISS's first `count` in the lists that a search for k probes; in all, if it would scan."""
    assert searcher.generation
    params, lists = searcher.effort(k, target_recall), searcher.generation.lists
    points = searcher.generation.transform.apply_to_queries(queries)
    probes, _ = lists.select_lists(
        points, searcher.allowed, params.probe_budget if params else np.inf
    )
    return lists.search(probes, searcher.allowed, count, lists.coverage_to(lists.length))


def _nearest_projected(
    searcher: Searcher, transform: IndexTransform, queries: Vectors, k: int
) -> Neighbours:
    """Exact search in the reduced space. Scores are in units that all shards share."""
    rows, found = searcher.rows, Neighbours.none(len(queries), k)
    points = transform.apply_exactly(queries, as_queries=True)
    for block in blocks(searcher.allowed.slots, max(queries.shape)):
        stored = transform.apply_exactly(rows.vectors[block])
        scores = points @ -stored.T
        if rows.metric is not Metric.DOT:
            scores += np.vecdot(stored, stored) / 2
        found.offer(rows.ids, block[None], scores)
    found.sort(rows.ids)
    power = 1 if rows.metric is Metric.DOT else 2
    return Neighbours(found.slots, found.distances * transform.scale**power)
