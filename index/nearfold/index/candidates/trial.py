"""Decides whether searches may rely on the index for rows that it was not calibrated on.

No measure of a single row shows every way in which new rows can defeat a calibration: they may be
ordinary one by one, yet lie too close together for the codes, or share a direction that the
projection drops. So the index is tried on them, with the new rows themselves as queries.
"""

from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.candidates.generation import Generation
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ranks import true_ranks
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.values.options import DEFAULT_RECALL, EXACT

FEWEST_TRIED = 32  # Fewer rows prove too little, and cost next to nothing to scan.
_K = 10
_QUERIES = 128
_ORDINARY_QUERIES = 64
_BAND_GROWTH = 4
_RECENT_SHARE = 1 / 16  # This share of the rows, just before the new ones, is tried with them,
_MOST_RECENT = 4096  # up to this many, since a cluster can also grow dense by small writes.
_USUAL_MISSES = 0.008  # The share of their neighbours that searches for stored rows miss,
_ADDED_MISSES = 0.002  # and what new rows may add to that.
_NOISE = 0.055  # Times the root of the queries: how many answers' worth of misses chance explains.
_TRIED_MISSES = 0.04  # The share that may be missed of those neighbours that are new rows.


def extend_coverage(rows: Rows, generation: Generation) -> bool:
    """Extends the index's coverage to the rows that were added since, if they pass a trial.

    The trial searches with and without the help of a scan of the recent rows, so it needs no
    ground truth. If the scan finds more, those rows and all later ones are left to scans until
    the next generation. Returns whether there was a trial, which takes `FEWEST_TRIED` rows.
    """
    lists = generation.lists
    start, end = lists.coverage.length, min(lists.length, len(rows.vectors))
    if lists.is_closed or end - start < FEWEST_TRIED:
        return False
    recent = max(generation.calibrated_length, start - min(_MOST_RECENT, int(_RECENT_SHARE * end)))
    allowed = rows.live.below(end)
    searcher = Searcher(rows, allowed, generation)
    indexed, helped = (replace(searcher, coverage=lists.coverage_to(at)) for at in (end, recent))
    tried = np.arange(start, end)
    new = _sample(allowed, tried, _QUERIES)
    ordinary = _sample(allowed, generation.held_out, min(_ORDINARY_QUERIES, len(new)))
    for slots in (new, ordinary):
        if _falls_short(_nearest(helped, slots), _nearest(indexed, slots), tried, _ADDED_MISSES):
            lists.close(recent)
            return True
    lists.cover(end)
    return True


def underserved(rows: Rows, generation: Generation, since: int) -> Slots:
    """The rows from slot `since` on whose neighbours a calibrated search misses too often.

    Rows are tried in bands of age that grow from the newest back, so that a recent write shows
    however small it was. A band passes or fails as a whole.
    """
    searcher = Searcher(rows, rows.live, generation)
    newer = rows.live.slots[rows.live.slots >= since]
    failed, start, end = [newer[:0]], 0, FEWEST_TRIED
    while len(band := newer[::-1][start:end]):
        slots = _sample(rows.live, band, _QUERIES)
        truth = _nearest(searcher, slots, EXACT)
        if _falls_short(truth, _nearest(searcher, slots), band, _USUAL_MISSES):
            failed.append(band)
        start, end = end, _BAND_GROWTH * end
    return np.concatenate(failed)


def _sample(allowed: Bitmap, slots: Slots, most: int) -> Slots:
    return np.random.default_rng(0).permutation(slots[allowed.contains(slots)])[:most]


def _nearest(searcher: Searcher, slots: Slots, target_recall: float = DEFAULT_RECALL) -> Neighbours:
    return searcher.nearest(searcher.rows.vectors[slots], _K, target_recall)


def _falls_short(truth: Neighbours, found: Neighbours, tried: Slots, allowed: float) -> bool:
    """Whether `found` lacks more than the `allowed` share of `truth`, or too many `tried` rows."""
    _, ranks = true_ranks(truth.distances, found.distances)
    missed = (ranks[:, None] != np.arange(ranks.shape[1])[:, None]).all(axis=2)
    queries, among_tried = len(missed), np.isin(truth.slots, tried)
    return bool(
        missed.sum() / _K > allowed * queries + _NOISE * queries**0.5
        or missed[among_tried].sum() > 1 + _TRIED_MISSES * among_tried.sum()
    )
