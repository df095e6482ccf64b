"""What each stage of a search would answer on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.generation import Generation
from nearfold.index.metric import Metric
from nearfold.index.nearest import Scope
from nearfold.index.options import EXACT, SearchOptions
from nearfold.index.ranking import Neighbours, measure
from nearfold.index.scan import blocks

_QUERIES_PER_PASS = 1000


class Stage(StrEnum):
    PROJECTION = "projection"
    CANDIDATES = "candidates"
    RESULTS = "results"
    FEEDBACK = "feedback"
    """The monitor keeps feedback pages apart from other results."""


@dataclass(frozen=True)
class Found:
    """A row for each query: the true distances of what a stage found, and what it ranked them by.

    Infinity pads both.
    """

    distances: Floats
    scores: Floats

    @classmethod
    def best_of(cls, lists: Sequence[Self], k: int) -> Self:
        """Each query's first k, from lists of different items."""
        scores = np.hstack([found.scores for found in lists])
        order = scores.argsort(axis=1, kind="stable")[:, :k]
        distances = np.hstack([found.distances for found in lists])
        return cls(np.take_along_axis(distances, order, 1), np.take_along_axis(scores, order, 1))


Answers = dict[Stage | None, Found]
"""Exact search is under None."""


def answers_of(scope: Scope, queries: Vectors, own: Slots, options: SearchOptions) -> Answers:
    """No query finds its `own` slot, if it has one."""
    own = own if len(own) else np.full(len(queries), -1)
    steps = np.array_split(np.arange(len(own)), len(own) // (_QUERIES_PER_PASS + 1) + 1)
    passes = [_answers(scope, queries[step], own[step], options) for step in steps]
    return {
        stage: Found(
            np.vstack([answers[stage].distances for answers in passes]),
            np.vstack([answers[stage].scores for answers in passes]),
        )
        for stage in passes[0]
    }


def _answers(scope: Scope, queries: Vectors, own: Slots, options: SearchOptions) -> Answers:
    k, generation = options.k + bool((own >= 0).any()), scope.generation

    def found(ranked: Neighbours) -> Found:
        absent = (ranked.slots < 0) | (ranked.slots == own[:, None])
        distances = measure(scope.rows, queries, np.where(absent, -1, ranked.slots))
        whole = Found(distances, np.where(absent, np.inf, ranked.distances))
        return Found.best_of([whole], min(options.k, scope.allowed.count))

    answers: Answers = {None: found(scope.nearest(queries, k, EXACT))}
    if generation and len(queries):
        projected = nearest_projected(scope, generation, queries, k)
        # In the projection's own units, which shards share; each has a scale of its own.
        power = 1 if scope.rows.metric is Metric.DOT else 2
        scores = projected.distances * generation.space.scale**power
        answers[Stage.PROJECTION] = found(Neighbours(projected.slots, scores))
        # FAISS's order stays. The scores only settle how many of the first k each shard gives.
        candidates = by_candidates(scope, generation, queries, k, options.target_recall)
        answers[Stage.CANDIDATES] = found(Neighbours(candidates, scores))
    answers[Stage.RESULTS] = found(scope.nearest(queries, k, options.target_recall))
    return answers


def nearest_projected(scope: Scope, generation: Generation, queries: Vectors, k: int) -> Neighbours:
    """The k nearest in the reduced space, with scores that order them but are not distances."""
    rows, found = scope.rows, Neighbours.none(len(queries), k)
    points = generation.space.place_queries(queries).astype(np.float64)
    for block in blocks(scope.allowed.slots, max(queries.shape)):
        placed = generation.space.place(rows.vectors[block]).astype(np.float64)
        scores = points @ -placed.T
        if rows.metric is not Metric.DOT:
            scores += np.vecdot(placed, placed) / 2
        found.offer(rows.ids, block[None], scores)
    found.sort(rows.ids)
    return found


def by_candidates(
    scope: Scope, generation: Generation, queries: Vectors, k: int, target_recall: float
) -> Slots:
    """FAISS's first k, from the lists that a search would probe; from all, where it would scan."""
    effort, lists = scope.effort(k, target_recall), generation.lists
    points = generation.space.place_queries(queries)
    probes, _ = lists.choose(points, scope.allowed, effort.reach if effort else np.inf)
    return lists.search(probes, scope.allowed, k, lists.coverage_to(lists.length))
