"""Nearest-neighbour search: queries in, slots and true distances out."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np

from nearfold.index.arrays import PackedBits, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.effort import Effort, index_cost, scan_cost
from nearfold.index.candidates.generation import Generation
from nearfold.index.candidates.ivf import Coverage
from nearfold.index.candidates.probing import Probes
from nearfold.index.candidates.rerank import rerank
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.timing import lap

# These bound memory, and how long a search holds the index against its writer.
_QUERIES_PER_STEP = 512
_CANDIDATES_PER_STEP = 1 << 18
_INDEX_OVERHEAD = 30_000  # Nanoseconds that going through the index adds to a lone query.
_MEASURED_IN_RERANK = 64  # Unlisted rows. Scanning more first pays for its own calls.


@dataclass(frozen=True)
class Searcher:
    """The rows that a search may return, and the index that can help find them."""

    rows: Rows
    allowed: Bitmap
    generation: Generation | None
    effort_factor: float = 1.0
    """Multiplies the calibrated effort, when live measurements have shown it to fall short."""
    coverage: Coverage | None = None
    """Stands in for the index's own, while new rows are on trial."""

    def only(self, allowed: Bitmap) -> "Searcher":
        return Searcher(self.rows, allowed, self.generation, self.effort_factor, self.coverage)

    def without(self, slots: Slots) -> "Searcher":
        return self.only(self.allowed.without(slots))

    def effort(self, k: int, target_recall: float) -> Effort | None:
        """None when only an exact scan will do."""
        return (
            self.generation.effort(k, target_recall, self.effort_factor)
            if self.generation
            else None
        )

    def unlisted(self, coverage: Coverage) -> Slots:
        """The allowed slots that the lists do not cover: outliers, and rows past the coverage."""
        slots = coverage.outliers
        if coverage.length < self.allowed.length:
            slots = np.append(slots, np.arange(coverage.length, self.allowed.length))
        if not len(slots) or self.allowed.count == self.allowed.length >= coverage.length:
            return slots
        return _allowed_among(slots, self.allowed.bitmap)

    def nearest(self, queries: Vectors, k: int, target_recall: float) -> Neighbours:
        """Each query's min(k, allowed) nearest. A `target_recall` of 1 asks for an exact scan."""
        k = min(k, self.allowed.count)
        if not k or not len(queries):
            return Neighbours.none(len(queries), k)
        return self._search(queries, k, self.effort(k, target_recall))

    def candidates(self, queries: Vectors, effort: Effort) -> tuple[Slots, Slots] | None:
        """FAISS's best for each query, padded with -1, and the slots that are `unlisted`.

        None if a scan would cost less.
        """
        assert self.generation
        lists, coverage = self.generation.lists, self.generation.lists.coverage
        probes = self._probes(queries, effort, self.allowed.count)
        found = probes and lists.search(probes, self.allowed, effort.candidates, coverage)
        return None if found is None else (found, self.unlisted(coverage))

    def _probes(self, queries: Vectors, effort: Effort, listed: int) -> Probes | None:
        """None if that costs more than to scan the `listed` rows that are allowed."""
        assert self.generation
        transform, lists, dim = self.generation.transform, self.generation.lists, queries.shape[1]
        budget = scan_cost(listed, dim, len(queries)) - _INDEX_OVERHEAD / len(queries)
        if index_cost(0, effort.candidates, transform.codes, dim) >= budget:
            return None
        started = perf_counter()
        points = transform.place_queries(queries)
        started = lap("projection", started)
        probes, scanned = lists.choose(points, self.allowed, effort.reach)
        lap("lists", started)
        return (
            probes
            if index_cost(scanned, effort.candidates, transform.codes, dim) < budget
            else None
        )

    def _search(self, queries: Vectors, k: int, effort: Effort | None) -> Neighbours:
        most = min(
            _QUERIES_PER_STEP, _CANDIDATES_PER_STEP // (effort.candidates if effort else k) + 1
        )
        if len(queries) <= most:
            return self._step(queries, k, effort)
        found = Neighbours.none(len(queries), k)
        for start in range(0, len(queries), most):
            checkpoint()
            step = slice(start, start + most)
            part = self._step(queries[step], k, effort)
            found.slots[step], found.distances[step] = part.slots, part.distances
        return found

    def _step(self, queries: Vectors, k: int, effort: Effort | None) -> Neighbours:
        if effort is None:
            return self._scan(queries, k)
        assert self.generation
        rows, lists = self.rows, self.generation.lists
        coverage = self.coverage or lists.coverage
        unlisted = self.unlisted(coverage)
        probes = self._probes(queries, effort, self.allowed.count - len(unlisted))
        if probes is None:
            return self._scan(queries, k)
        started = perf_counter()
        ranking = lists.entries(probes, self.allowed, effort.candidates, coverage)
        started = lap("candidates", started)
        few = len(unlisted) <= _MEASURED_IN_RERANK
        others = unlisted[None] if few else exact(rows, queries, unlisted, k).slots
        scale = self.generation.transform.scale
        found, doublings = rerank(rows, queries, ranking, others, k, scale, effort)
        lap("rerank", started)
        for times in set(doublings.tolist()) - {0}:
            checkpoint()
            hard = doublings == times
            wider = self._search(queries[hard], k, effort.doubled(times))
            found.slots[hard], found.distances[hard] = wider.slots, wider.distances
        return found

    def _scan(self, queries: Vectors, k: int) -> Neighbours:
        started = perf_counter()
        found = exact(self.rows, queries, self.allowed.slots, k)
        lap("scan", started)
        return found


@kernel
def _allowed_among(slots: Slots, allowed: PackedBits) -> Slots:
    kept, count = np.empty_like(slots), 0
    for slot in slots:
        kept[count] = slot
        count += slot >> 3 < len(allowed) and (allowed[slot >> 3] >> (slot & 7)) & 1 == 1
    return kept[:count]
