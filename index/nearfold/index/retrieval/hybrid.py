"""Search by a vector and words at once. docs/text.md has the formula and its reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.jit import kernel
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import best
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Retriever
from nearfold.index.retrieval.text import TextRanking
from nearfold.index.text.bm25 import TermQuery
from nearfold.index.values.options import SearchOptions

_DEPTH = 20  # Each half offers at least this many rows, and so many set the scale of distances.
_TEXT_WEIGHT = 1.3  # Anything from 1 to 1.7 ranks judged topics about as well.


@dataclass(frozen=True)
class HybridRetriever(Retriever[TextRanking]):
    """Ranks each half's best rows by a sum of both. Before `top_k`, scores are of words alone."""

    vectors: Vectors
    queries: Sequence[TermQuery]
    scales: dict[int, tuple[float, float]] = field(default_factory=dict)
    """For each query, the origin and unit of its distances. Its first ranking sets them, so that
    the scores of later passes and pages, which leave rows out, stay comparable."""

    @property
    def uses_text(self) -> bool:
        return True

    def retrieve(
        self, searcher: Searcher, options: SearchOptions, sampler: Sampler, epoch: int
    ) -> TextRanking:
        assert searcher.text
        depth, pools = _depth(options.k), []
        nearest = searcher.nearest_and_next(self.vectors, depth // 2, options.target_recall)
        sampler.note_searches(
            epoch, searcher, options, self.vectors, nearest.slots[:, : depth // 2]
        )
        for row, query in enumerate(self.queries):
            by_text, _ = searcher.best_by_text(query, depth)
            slots = _union(by_text, nearest.slots[row])
            scores = -searcher.text.scores(query, slots)
            distances = measure(searcher.rows, self.vectors[row : row + 1], slots[None])[0]
            if options.max_distance is not None:
                near = distances <= options.max_distance
                slots, scores, distances = slots[near], scores[near], distances[near]
            pools.append((slots, scores, distances))
        return TextRanking.of(pools)

    def top_k(self, rankings: Sequence[TextRanking], ids: Ids, k: int) -> TextRanking:
        pages = []
        for row, pools in enumerate(zip(*(each.by_query() for each in rankings), strict=True)):
            slots, scores, distances = pools[0] if len(pools) == 1 else _as_one(pools, ids, k)
            if row not in self.scales:
                self.scales[row] = _scale_of(distances)
            weight = _TEXT_WEIGHT / max(1, len(self.queries[row].terms)) ** 0.5
            scores = _fused(weight, scores, distances, *self.scales[row])
            page = best(ids, slots, scores, k)
            pages.append((slots[page], scores[page], distances[page]))
        return TextRanking.of(pages)

    def by_query(self) -> Sequence[Self]:
        pairs = zip(self.vectors, self.queries, strict=True)
        return [type(self)(vector[None], [query]) for vector, query in pairs]


def _depth(k: int) -> int:
    """How many rows each half offers. The best k sums are then nearly always among them."""
    return max(2 * k, _DEPTH)


def _union(one: Slots, other: Slots) -> Slots:
    """As `np.union1d`, which is several times slower on a few slots."""
    return np.array(sorted({*one.tolist(), *other.tolist()}), np.int64)


def _as_one(
    pools: Sequence[tuple[Slots, Floats, Floats]], ids: Ids, k: int
) -> tuple[Slots, Floats, Floats]:
    """Those of the shards' rows that an unsharded collection would have offered."""
    slots, scores, distances = map(np.concatenate, zip(*pools, strict=True))
    nearest, by_text = (best(ids, slots, half, _depth(k)) for half in (distances, scores))
    kept = np.union1d(nearest, by_text[scores[by_text] < 0])
    return slots[kept], scores[kept], distances[kept]


def _scale_of(distances: Floats) -> tuple[float, float]:
    """The last of the nearest few distances, and their standard deviation."""
    if not (nearest := sorted(distances.tolist())[:_DEPTH]):
        return 0.0, 1.0
    mean = [math.fsum(nearest) / len(nearest)] * len(nearest)
    is_spread = nearest[0] < nearest[-1]
    return nearest[-1], math.dist(nearest, mean) / len(nearest) ** 0.5 if is_spread else 1.0


@kernel
def _fused(weight: float, scores: Floats, distances: Floats, origin: float, unit: float) -> Floats:
    """Weighted scores of words, plus distances as standard scores.

    Those grow slowly past the origin, so that a rare word can outweigh any distance.
    """
    fused = np.empty(len(scores))
    for row in range(len(scores)):
        z = (distances[row] - origin) / unit
        fused[row] = weight * scores[row] + (math.log1p(z) if z > 0 else z)
    return fused
