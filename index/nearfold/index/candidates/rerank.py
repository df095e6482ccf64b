"""Re-ranks FAISS's candidates on the full vectors, and judges whether there were enough."""

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.candidates.difficulty import difficulties, doublings
from nearfold.index.candidates.ivf import Candidates, distinct
from nearfold.index.candidates.params import SearchParams
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure_rows
from nearfold.index.kernels.ids import Text
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours, offer_to_heaps, sort_heaps

_DOUBLINGS_WHEN_SHORT = 2


def rerank(
    rows: Rows,
    queries: Vectors,
    candidates: Candidates,
    unlisted: Slots,
    k: int,
    scale: float,
    params: SearchParams,
) -> tuple[Neighbours, Ints]:
    """Each query's k nearest, sorted, and how many `doublings` it needs; empty if none needs any.

    Args:
        queries: (queries, dim) the full vectors.
        unlisted: (queries or 1, any) more slots to measure, which the lists do not cover.
        scale: `IndexTransform.scale`.
    """
    stored = METRIC_CODES[rows.metric], rows.vectors, rows.ids.text, rows.ids.starts
    lid, overlap, resolution = params.thresholds
    retry = scale, lid, overlap, resolution, params.doublings
    slots, distances, needed = _rerank(*stored, read_only(queries), candidates, unlisted, k, retry)
    return Neighbours(slots, distances), needed


@kernel
def _rerank(
    metric: int,
    vectors: Vectors,
    text: Text,
    starts: Ints,
    queries: Vectors,
    candidates: Candidates,
    unlisted: Slots,
    k: int,
    retry: tuple[float, float, float, float, int],
) -> tuple[Slots, Floats, Ints]:
    """`rerank` as one compiled call, since for a lone query each call costs as much as its work."""
    (entries, scores, stats), (scale, lid, overlap, resolution, done) = candidates, retry
    slots, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf)
    unique, their_scores = distinct(entries, scores)
    measured = measure_rows(metric, vectors, queries, unique)
    offer_to_heaps(slots, distances, text, starts, unique, measured)
    if unlisted.size:
        others = measure_rows(metric, vectors, queries, unlisted)
        offer_to_heaps(slots, distances, text, starts, unlisted, others)
    sort_heaps(slots, distances, text, starts)

    found, kth = (unique, their_scores, stats), distances[:, -1].copy()
    difficulty = difficulties(metric, scale, queries, found, measured, kth, k)
    needed = doublings(difficulty, lid, overlap, resolution, done)
    most = 0
    for row in range(len(queries)):
        if entries[row, -1] < 0:  # The lists that were probed hold too few allowed rows.
            needed[row] = _DOUBLINGS_WHEN_SHORT
        most = max(most, needed[row])
    return slots, distances, needed if most else needed[:0]
