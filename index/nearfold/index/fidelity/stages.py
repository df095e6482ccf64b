"""What each stage of a search would answer on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.generation import Generation
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.exact import blocks
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.values.options import EXACT, SearchOptions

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


def answers_of(searcher: Searcher, queries: Vectors, own: Slots, options: SearchOptions) -> Answers:
    """No query finds its `own` slot, if it has one."""
    own = own if len(own) else np.full(len(queries), -1)
    steps = np.array_split(np.arange(len(own)), len(own) // (_QUERIES_PER_PASS + 1) + 1)
    passes = [_answers(searcher, queries[step], own[step], options) for step in steps]
    return {
        stage: Found(
            np.vstack([answers[stage].distances for answers in passes]),
            np.vstack([answers[stage].scores for answers in passes]),
        )
        for stage in passes[0]
    }


def _answers(searcher: Searcher, queries: Vectors, own: Slots, options: SearchOptions) -> Answers:
    k, generation = options.k + bool((own >= 0).any()), searcher.generation

    def found(ranked: Neighbours) -> Found:
        absent = (ranked.slots < 0) | (ranked.slots == own[:, None])
        distances = measure(searcher.rows, queries, np.where(absent, -1, ranked.slots))
        whole = Found(distances, np.where(absent, np.inf, ranked.distances))
        return Found.best_of([whole], min(options.k, searcher.allowed.count))

    answers: Answers = {None: found(searcher.nearest(queries, k, EXACT))}
    if generation and len(queries):
        projected = nearest_projected(searcher, generation, queries, k)
        # In the projection's own units, which shards share; each has a scale of its own.
        power = 1 if searcher.rows.metric is Metric.DOT else 2
        scores = projected.distances * generation.transform.scale**power
        answers[Stage.PROJECTION] = found(Neighbours(projected.slots, scores))
        # FAISS's order stays. The scores only settle how many of the first k each shard gives.
        candidates = by_candidates(searcher, generation, queries, k, options.target_recall)
        answers[Stage.CANDIDATES] = found(Neighbours(candidates, scores))
    answers[Stage.RESULTS] = found(searcher.nearest(queries, k, options.target_recall))
    return answers


def nearest_projected(
    searcher: Searcher, generation: Generation, queries: Vectors, k: int
) -> Neighbours:
    """The k nearest in the reduced space, with scores that order them but are not distances."""
    rows, found = searcher.rows, Neighbours.none(len(queries), k)
    points = generation.transform.apply_to_queries(queries).astype(np.float64)
    for block in blocks(searcher.allowed.slots, max(queries.shape)):
        placed = generation.transform.apply(rows.vectors[block]).astype(np.float64)
        scores = points @ -placed.T
        if rows.metric is not Metric.DOT:
            scores += np.vecdot(placed, placed) / 2
        found.offer(rows.ids, block[None], scores)
    found.sort(rows.ids)
    return found


def by_candidates(
    searcher: Searcher, generation: Generation, queries: Vectors, k: int, target_recall: float
) -> Slots:
    """FAISS's first k, from the lists that a search would probe; from all, where it would scan."""
    effort, lists = searcher.effort(k, target_recall), generation.lists
    points = generation.transform.apply_to_queries(queries)
    probes, _ = lists.select_lists(
        points, searcher.allowed, effort.probe_budget if effort else np.inf
    )
    return lists.search(probes, searcher.allowed, k, lists.coverage_to(lists.length))
