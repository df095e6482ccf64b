"""Re-ranks FAISS's candidates on the full vectors, and judges whether there were enough."""

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.candidates.difficulty import difficulties, doublings
from nearfold.index.candidates.effort import Effort
from nearfold.index.candidates.ivf import Ranking, distinct
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure_rows
from nearfold.index.kernels.ids import Text
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours, offer_to_heaps, sort_heaps

_DOUBLINGS_WHEN_SHORT = 2


def rerank(
    rows: Rows,
    queries: Vectors,
    ranking: Ranking,
    unlisted: Slots,
    k: int,
    scale: float,
    effort: Effort,
) -> tuple[Neighbours, Ints]:
    """Each query's k nearest, sorted, and the `doublings` that it takes to trust them.

    The doublings are empty when they would all be 0.

    Args:
        unlisted: More slots to measure, in one row for all queries or in a row for each.
        scale: The `IndexTransform`'s.
    """
    stored = METRIC_CODES[rows.metric], rows.vectors, rows.ids.text, rows.ids.starts
    lid, overlap, resolved = effort.limits
    judging = scale, lid, overlap, resolved, effort.doublings
    slots, distances, needed = _rerank(*stored, read_only(queries), ranking, unlisted, k, judging)
    return Neighbours(slots, distances), needed


@kernel
def _rerank(
    metric: int,
    vectors: Vectors,
    text: Text,
    starts: Ints,
    queries: Vectors,
    ranking: Ranking,
    unlisted: Slots,
    k: int,
    judging: tuple[float, float, float, float, int],
) -> tuple[Slots, Floats, Ints]:
    """One compiled call, since for a lone query each call costs as much as its work."""
    (entries, scores, edges), (scale, lid, overlap, resolved, done) = ranking, judging
    slots, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf)
    candidates, their_scores = distinct(entries, scores)
    measured = measure_rows(metric, vectors, queries, candidates)
    offer_to_heaps(slots, distances, text, starts, candidates, measured)
    if unlisted.size:
        others = measure_rows(metric, vectors, queries, unlisted)
        offer_to_heaps(slots, distances, text, starts, unlisted, others)
    sort_heaps(slots, distances, text, starts)

    found, kth = (candidates, their_scores, edges), distances[:, -1].copy()
    difficulty = difficulties(metric, scale, queries, found, measured, kth, k)
    needed = doublings(difficulty, lid, overlap, resolved, done)
    most = 0
    for row in range(len(queries)):
        if entries[row, -1] < 0:  # The lists that were probed hold too few allowed rows.
            needed[row] = _DOUBLINGS_WHEN_SHORT
        most = max(most, needed[row])
    return slots, distances, needed if most else needed[:0]
