"""Re-ranks FAISS's candidates on the full vectors, and judges whether there were enough."""

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.candidates.difficulty import difficulties, doublings
from nearfold.index.candidates.ivf import Candidates, distinct
from nearfold.index.candidates.params import SearchParams
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.distance import METRIC_CODES, measure_rows
from nearfold.index.kernels.ids import Text
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours, empty_heaps, offer_to_heaps, sort_heaps

_DOUBLINGS_WHEN_SHORT = 2


def rerank(
    rows: Rows,
    queries: Vectors,
    candidates: Candidates,
    unlisted: Slots,
    k: int,
    scale: float,
    params: SearchParams,
) -> tuple[Neighbours, Ints | None]:
    """Each query's k nearest, sorted, and how many `doublings` it needs; None if none needs any.

    Args:
        queries: (queries, dim) the full vectors.
        unlisted: (queries or 1, any) more slots to measure, which the lists do not cover.
        scale: `IndexTransform.scale`.
    """
    stored = METRIC_CODES[rows.metric], rows.vectors, rows.ids.text, rows.ids.starts
    slots, distances, needed = _rerank(
        *stored,
        read_only(queries),
        *candidates,
        unlisted,
        k,
        k - params.extra,
        scale,
        *params.thresholds,
        params.doublings,
    )
    return Neighbours(slots, distances), needed


@kernel
def _rerank(
    metric: int,
    vectors: Vectors,
    text: Text,
    starts: Ints,
    queries: Vectors,
    entries: Slots,
    scores: Vectors,
    stats: Floats,
    unlisted: Slots,
    k: int,
    promised: int,
    scale: float,
    lid: float,
    overlap: float,
    resolution: float,
    done: int,
) -> tuple[Slots, Floats, Ints | None]:
    """`rerank` as one compiled call, without tuples, whose types Numba is slow to look up."""
    slots, distances = empty_heaps(len(queries), k)
    unique, their_scores = distinct(entries, scores)
    measured = measure_rows(metric, vectors, queries, unique)
    offer_to_heaps(slots, distances, text, starts, unique, measured)
    if unlisted.size:
        others = measure_rows(metric, vectors, queries, unlisted)
        offer_to_heaps(slots, distances, text, starts, unlisted, others)
    sort_heaps(slots, distances, text, starts)

    found, kth = (unique, their_scores, stats), distances[:, promised - 1].copy()
    difficulty = difficulties(metric, scale, queries, found, measured, kth, promised)
    needed = doublings(difficulty, lid, overlap, resolution, done)
    most = 0
    for row in range(len(queries)):
        if entries[row, -1] < 0:  # The lists that were probed hold too few allowed rows.
            needed[row] = _DOUBLINGS_WHEN_SHORT
        most = max(most, needed[row])
    return slots, distances, needed if most else None
