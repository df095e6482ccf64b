"""Search parameters for a given k and target recall, and a model of what a search costs."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache, partial
from math import ceil
from typing import Self, TypeVar

import numpy as np

from nearfold.index.arrays import Floats
from nearfold.index.candidates.codebook import TERM_CODES
from nearfold.index.candidates.difficulty import RetryThresholds
from nearfold.index.candidates.ivf import MAX_ASSIGNMENTS
from nearfold.index.candidates.probing import MASS_POWER
from nearfold.index.kernels.exact import SCREEN_FROM
from nearfold.index.values.options import DEFAULT_RECALL

KS = (1, 3, 10, 30, 100)
TARGETS = (0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
"""The k and targets that are calibrated. Other k are interpolated, and other targets rounded up."""

FEWEST_CANDIDATES = 16  # `difficulties` needs a few to judge from.

_INDEX_OVERHEAD = 20_000  # Nanoseconds that going through the index adds to a call,
_FILTER_OVERHEAD = 40_000  # and a narrow filter to that, since it takes many lists to pass a few.
_FILTER_SLOWDOWN = (
    0.6  # What such a filter adds to an entry's cost, by keeping FAISS's bound loose.
)
_CACHED_PARAMS = 1024
_Amount = TypeVar("_Amount", float, Floats)


class Column(IntEnum):
    """The last axis of the calibration table."""

    PROBE_BUDGET = 0
    CANDIDATES = 1
    LID = 2
    OVERLAP = 3
    RESOLUTION = 4
    SCANNED = 5
    """The entries that a search scans, on average."""


def index_cost(rows: _Amount, candidates: _Amount, codes: int, dim: int) -> _Amount:
    """Nanoseconds to make lookup tables, scan `rows` entries and re-rank. Only ratios matter."""
    return (codes + TERM_CODES) * (27 + 0.03 * rows) + (140 + 0.27 * dim) * candidates


def scan_cost(rows: float, dim: int, queries: int = 1) -> float:
    """Nanoseconds a query to scan `rows` full vectors. Many queries share one matrix product."""
    return (15 + 0.2 * dim) * rows * (1.0 if queries < SCREEN_FROM else 0.25 + 2 / queries)


@lru_cache(_CACHED_PARAMS)
def affordable_entries(
    listed: int, length: int, queries: int, candidates: int, codes: int, dim: int
) -> float:
    """The entries that a query's lists may hold before a scan of the `listed` rows costs less.

    Those are the allowed rows in the lists, out of `length` slots. It is negative if a scan always
    costs less.
    """
    refused = 1 - listed / length
    overhead = (_INDEX_OVERHEAD + _FILTER_OVERHEAD * refused) / queries
    least, with_one = (index_cost(entries, candidates, codes, dim) for entries in (0.0, 1.0))
    each = (with_one - least) * (1 + _FILTER_SLOWDOWN * refused)
    return (scan_cost(listed, dim, queries) - overhead - least) / each


@dataclass(frozen=True)
class SearchParams:
    """How widely to search: the counterparts of FAISS's nprobe and k_factor."""

    probe_budget: float
    """Sets each query's nprobe. See `probing`."""
    candidates: int
    """How many of FAISS's best entries to re-rank."""
    thresholds: RetryThresholds
    doublings: int = 0
    """How often the budget and candidates have been doubled, for a query past the thresholds."""
    extra: int = 0
    """How many of the last hits have no promised recall, and so cause no retry."""

    def times(self, factor: float) -> Self:
        """These parameters, multiplied by an effort factor."""
        return replace(
            self, probe_budget=self.probe_budget * factor, candidates=ceil(self.candidates * factor)
        )

    def doubled(self, times: int) -> Self:
        """The parameters with which to retry a hard query."""
        wider = self.probe_budget * 2**times, self.candidates * 2**times
        return type(self)(*wider, self.thresholds, self.doublings + times, self.extra)

    def with_candidates(self, candidates: int) -> Self:
        return replace(self, candidates=candidates)


class Calibration:
    """The measured search parameters, as a table of shape (KS, TARGETS, `Column`).

    Infinity marks a target that the index cannot reach.
    """

    def __init__(self, table: Floats) -> None:
        self.table = table
        self.params = lru_cache(_CACHED_PARAMS)(partial(_interpolated, table))
        """Takes k, the target recall, and the effort factor as a percentage."""

    def usual_cost(self, codes: int, dim: int) -> float:
        """The cost of a search with default settings."""
        usual = self.table[KS.index(10), TARGETS.index(DEFAULT_RECALL)]
        return index_cost(float(usual[Column.SCANNED]), float(usual[Column.CANDIDATES]), codes, dim)


def _interpolated(table: Floats, k: int, target_recall: float, percent: int) -> SearchParams | None:
    """The search parameters for any k. None when only an exact scan will do."""
    target = bisect_left(TARGETS, target_recall)
    if target == len(TARGETS):
        return None
    above = min(bisect_left(KS, k), len(KS) - 1)
    around = slice(above - (KS[above] > k), above + 1)
    cells = table[around, target]
    if np.isinf(cells[:, Column.CANDIDATES]).any():
        return None
    cell = [float(np.interp(k, KS[around], column)) for column in cells.T]
    # Past the table, candidates grow in step with k, which is faster than they need to.
    beyond = max(1.0, k / KS[-1])
    candidates = max(MAX_ASSIGNMENTS * k, ceil(cell[Column.CANDIDATES] * beyond))
    thresholds = RetryThresholds(cell[Column.LID], cell[Column.OVERLAP], cell[Column.RESOLUTION])
    params = SearchParams(cell[Column.PROBE_BUDGET] * beyond**MASS_POWER, candidates, thresholds)
    return params.times(max(1.0, percent / 100))
