"""How hard to search for a given k and recall, and what that costs."""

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
from nearfold.index.candidates.ivf import MOST_ENTRIES
from nearfold.index.candidates.probing import MASS_POWER
from nearfold.index.kernels.exact import SCREEN_FROM
from nearfold.index.values.options import DEFAULT_RECALL

KS = (1, 3, 10, 30, 100)
TARGETS = (0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
"""Where the effort is measured. Other k are interpolated, and other targets rounded up."""

FEWEST_CANDIDATES = 16  # `difficulties` needs a few to judge from.

_EFFORTS_KEPT = 1024
_Amount = TypeVar("_Amount", float, Floats)


class Column(IntEnum):
    """What a calibration holds for each k and target."""

    REACH = 0
    CANDIDATES = 1
    LID = 2
    OVERLAP = 3
    RESOLVED = 4
    SCANNED = 5
    """The entries that a search scans, on average."""


def index_cost(rows: _Amount, candidates: _Amount, codes: int, dim: int) -> _Amount:
    """Nanoseconds to make tables, scan `rows` entries and re-rank. Only ratios matter."""
    return (codes + TERM_CODES) * (27 + 0.03 * rows) + (140 + 0.27 * dim) * candidates


def scan_cost(rows: float, dim: int, queries: int = 1) -> float:
    """Nanoseconds a query to scan `rows` full vectors. Many queries share one matrix product."""
    return (15 + 0.2 * dim) * rows * (1.0 if queries < SCREEN_FROM else 0.25 + 2 / queries)


@dataclass(frozen=True)
class Effort:
    reach: float
    """How far to probe. See `probing`."""
    candidates: int
    """How many of FAISS's best entries to re-rank."""
    limits: RetryThresholds
    """A query that is harder than this is searched again, with more effort."""
    doublings: int = 0
    """How often the effort has been doubled for that reason."""

    def times(self, factor: float) -> Self:
        """More effort for the same queries."""
        return replace(self, reach=self.reach * factor, candidates=ceil(self.candidates * factor))

    def doubled(self, times: int) -> Self:
        """More effort for harder queries."""
        wider = self.reach * 2**times, self.candidates * 2**times
        return type(self)(*wider, self.limits, self.doublings + times)

    def with_candidates(self, candidates: int) -> Self:
        return replace(self, candidates=candidates)


class Calibration:
    """The measured effort, as a table of shape (KS, TARGETS, `Column`).

    Infinity marks a target that the index cannot reach.
    """

    def __init__(self, table: Floats) -> None:
        self.table = table
        self.effort = lru_cache(_EFFORTS_KEPT)(partial(_effort, table))
        """Takes k, the target recall, and the percentage wanted of what was measured."""

    def usual_cost(self, codes: int, dim: int) -> float:
        """The cost of a search with default settings."""
        usual = self.table[KS.index(10), TARGETS.index(DEFAULT_RECALL)]
        return index_cost(float(usual[Column.SCANNED]), float(usual[Column.CANDIDATES]), codes, dim)


def _effort(table: Floats, k: int, target_recall: float, percent: int) -> Effort | None:
    """The effort for any k, interpolated from the table. None when only an exact scan will do."""
    target = bisect_left(TARGETS, target_recall)
    if target == len(TARGETS):
        return None
    above = min(bisect_left(KS, k), len(KS) - 1)
    around = slice(above - (KS[above] > k), above + 1)
    cells = table[around, target]
    if np.isinf(cells[:, Column.CANDIDATES]).any():
        return None
    cell = [float(np.interp(k, KS[around], column)) for column in cells.T]
    # Past the table, effort grows in step with k, which is faster than it needs to.
    beyond = max(1.0, k / KS[-1])
    candidates = max(MOST_ENTRIES * k, ceil(cell[Column.CANDIDATES] * beyond))
    limits = RetryThresholds(cell[Column.LID], cell[Column.OVERLAP], cell[Column.RESOLVED])
    effort = Effort(cell[Column.REACH] * beyond**MASS_POWER, candidates, limits)
    return effort.times(max(1.0, percent / 100))
