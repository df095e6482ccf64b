"""The settings at which a peer just reaches each recall. No clock is read here."""

from functools import cache

import numpy as np

from benchmarks.speed.peer import Reranking, Setting, Variant
from benchmarks.speed.problem import K, Problem

_PRECISION = 0.03  # Of a graph's ef.
_WIDTH_STEP = 1.15
_WIDER_AT_MOST = 2  # Past this times the least width, a shorter re-rank never pays for the scan.
_SHORTER_AT_LEAST = 0.85  # A wider setting is worth timing if it shortens the re-rank to this.

Frontier = dict[float, list[Setting]]
"""For each recall, the settings that might be the cheapest. None if it cannot be reached."""


def frontier(problem: Problem, variant: Variant, recalls: tuple[float, ...]) -> Frontier:
    sweep = _widths_and_depths if variant.reranks else _least_widths
    name = f"sweep-{variant.name}-{'-'.join(map(str, recalls))}"
    return problem.remembered(name, Frontier, lambda: sweep(problem, variant, recalls))


def _least_widths(problem: Problem, variant: Variant, recalls: tuple[float, ...]) -> Frontier:
    @cache
    def recall_at(width: int, kernel: int) -> float:
        answer = variant.tuned(Setting(width, kernel=kernel))(problem.peer_queries)
        return problem.recall(variant.rows_of(answer))

    def least(recall: float, kernel: int) -> list[Setting]:
        short, enough = 0, K
        while (reached := recall_at(enough, kernel)) < recall:
            stalled = enough > 8 * K and reached <= recall_at(short, kernel)
            if stalled or 2 * enough > variant.widest:
                return []
            short, enough = enough, 2 * enough
        while enough - short > max(1, _PRECISION * enough):
            middle = (short + enough) // 2
            reaches = recall_at(middle, kernel) >= recall
            short, enough = (short, middle) if reaches else (middle, enough)
        return [Setting(enough, kernel=kernel)]

    return {
        recall: [setting for kernel in variant.kernels for setting in least(recall, kernel)]
        for recall in recalls
    }


def _widths_and_depths(
    problem: Problem, variant: Reranking, recalls: tuple[float, ...]
) -> Frontier:
    """One search at each width tells how deep a re-rank each recall needs there."""
    found: dict[float, list[tuple[int, int]]] = {recall: [] for recall in recalls}
    width, best = 1, [0.0]
    while width <= variant.widest:
        open_recalls = [
            recall
            for recall, pairs in found.items()
            if not pairs or width <= _WIDER_AT_MOST * pairs[0][0] + 2
        ]
        if not open_recalls:
            break
        by_depth = problem.recall_by_depth(variant.candidates(problem.peer_queries, width))
        for recall in open_recalls:
            depth, pairs = int(np.searchsorted(by_depth, recall)) + 1, found[recall]
            if depth <= len(by_depth) and (not pairs or depth <= _SHORTER_AT_LEAST * pairs[-1][1]):
                pairs.append((width, max(K, depth)))
        best.append(by_depth[-1])
        if width > 4 * K and best[-1] < 1 and best[-1] <= best[-3]:  # The codes are the limit.
            break
        width = max(width + 1, round(width * _WIDTH_STEP))
    return {
        recall: [Setting(*pair, kernel) for pair in pairs for kernel in variant.kernels]
        for recall, pairs in found.items()
    }
