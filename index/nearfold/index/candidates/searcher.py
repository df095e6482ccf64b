"""Nearest-neighbour search: queries in, slots and true distances out."""

from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from nearfold.index.arrays import Floats, PackedBits, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.difficulty import RetryThresholds
from nearfold.index.candidates.generation import Generation
from nearfold.index.candidates.ivf import MAX_ASSIGNMENTS, Coverage
from nearfold.index.candidates.params import SearchParams, affordable_entries
from nearfold.index.candidates.probing import Probes
from nearfold.index.candidates.rerank import rerank
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import Bitmap, is_set
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.rows import Rows
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.text.bm25 import TermQuery
from nearfold.index.text.index import TextIndex
from nearfold.index.timing import lap

# These bound memory, and how long a search holds the index against its writer.
_QUERIES_PER_STEP = 512
_CANDIDATES_PER_STEP = 1 << 18
_MEASURED_IN_RERANK = 64  # More unlisted rows than this are cheaper to scan before the re-rank.


@dataclass(eq=False, slots=True)
class Searcher:
    """The rows that a search may return, and the index that can help find them."""

    rows: Rows
    allowed: Bitmap
    generation: Generation | None
    effort_factor: float = 1.0
    """Multiplies the calibrated parameters, when the monitor has seen them fall short."""
    coverage: Coverage | None = None
    """Overrides the index's coverage, while new rows are on trial."""
    text: TextIndex | None = None
    """The text index of the same commit, for a retriever that `uses_text`."""

    def only(self, allowed: Bitmap) -> "Searcher":
        return replace(self, allowed=allowed)

    def without(self, slots: Slots) -> "Searcher":
        return self.only(self.allowed.without(slots))

    def effort(self, k: int, target_recall: float) -> SearchParams | None:
        """The search parameters that reach a target. None when only an exact scan will do."""
        if self.generation is None:
            return None
        return self.generation.search_params(k, target_recall, self.effort_factor)

    def unlisted(self, coverage: Coverage) -> Slots:
        """The allowed slots that the lists do not cover: outliers, and rows past the coverage."""
        outliers, allowed = coverage.outliers, self.allowed
        if not len(outliers) and coverage.length >= allowed.length:
            return outliers
        return _unlisted(allowed.bitmap, outliers, coverage.length, allowed.length)

    def nearest(self, queries: Vectors, k: int, target_recall: float) -> Neighbours:
        """Each query's min(k, allowed) nearest. A `target_recall` of 1 asks for an exact scan."""
        k = min(k, self.allowed.count)
        if not k or not len(queries):
            return Neighbours.none(len(queries), k)
        return self._search(queries, k, self.effort(k, target_recall))

    def nearest_and_next(self, queries: Vectors, k: int, target_recall: float) -> Neighbours:
        """As `nearest`, and then the next k that the same search meets, with no promised recall."""
        params, count = self.effort(k, target_recall), min(2 * k, self.allowed.count)
        if not count:
            return Neighbours.none(len(queries), 0)
        if params:
            candidates = max(params.candidates, MAX_ASSIGNMENTS * count)
            params = replace(params, candidates=candidates, extra=max(count - k, 0))
        return self._search(queries, count, params)

    def best_by_text(self, query: TermQuery, k: int) -> tuple[Slots, Floats]:
        """The best k of the rows that score above 0, and their scores."""
        assert self.text
        checkpoint()
        return self.text.best(query, self.allowed, self.rows.ids, k)

    def candidates(self, queries: Vectors, params: SearchParams) -> tuple[Slots, Slots] | None:
        """FAISS's best slots for each query, padded with -1, and the slots that are `unlisted`.

        Returns None if a scan would cost less.
        """
        assert self.generation
        lists, coverage = self.generation.lists, self.generation.lists.coverage
        probes = self._probes(queries, params, self.allowed.count)
        found = probes and lists.search(probes, self.allowed, params.candidates, coverage)
        return None if found is None else (found, self.unlisted(coverage))

    def warm_up(self) -> None:
        """Runs the kernels of an indexed search once, which leaves them in Numba's disk cache."""
        assert self.generation
        lists, first = self.generation.lists, self.allowed.slots[:1]
        query, others = self.rows.vectors[first], self.allowed.without(first)
        probes, _ = lists.select_lists(
            self.generation.transform.apply_to_queries(query), others, 1.0
        )
        found = lists.search_preassigned(probes, others, 1, lists.coverage)
        exact(self.rows, query, first, 1)
        self.unlisted(Coverage(self.allowed.length, first.copy()))
        params = SearchParams(1.0, 1, RetryThresholds(1.0, 1.0, 1.0))
        rerank(self.rows, query, found, found[0], 1, 1.0, params)

    def _probes(self, queries: Vectors, params: SearchParams, listed: int) -> Probes | None:
        """The lists to probe, or None if scanning the `listed` allowed rows is cheaper."""
        assert self.generation
        transform, lists = self.generation.transform, self.generation.lists
        count, dim = queries.shape
        most = affordable_entries(
            listed, self.allowed.length, count, params.candidates, transform.codes, dim
        )
        if most <= 0:
            return None
        started = perf_counter()
        points = transform.apply_to_queries(queries)
        started = lap("projection", started)
        probes, scanned = lists.select_lists(points, self.allowed, params.probe_budget)
        lap("lists", started)
        return probes if scanned < most else None

    def _search(self, queries: Vectors, k: int, params: SearchParams | None) -> Neighbours:
        candidates = params.candidates if params else k
        most = min(_QUERIES_PER_STEP, _CANDIDATES_PER_STEP // candidates + 1)
        if len(queries) <= most:
            return self._search_step(queries, k, params)
        found = Neighbours.none(len(queries), k)
        for start in range(0, len(queries), most):
            checkpoint()
            step = slice(start, start + most)
            part = self._search_step(queries[step], k, params)
            found.slots[step], found.distances[step] = part.slots, part.distances
        return found

    def _search_step(self, queries: Vectors, k: int, params: SearchParams | None) -> Neighbours:
        """Probes, scans the codes and re-ranks, then retries the queries that proved hard."""
        if params is None:
            return self._scan(queries, k)
        assert self.generation
        rows, lists = self.rows, self.generation.lists
        coverage = self.coverage or lists.coverage
        unlisted = self.unlisted(coverage)
        probes = self._probes(queries, params, self.allowed.count - len(unlisted))
        if probes is None:
            return self._scan(queries, k)
        started = perf_counter()
        candidates = lists.search_preassigned(probes, self.allowed, params.candidates, coverage)
        started = lap("candidates", started)
        few = len(unlisted) <= _MEASURED_IN_RERANK
        others = unlisted[None] if few else exact(rows, queries, unlisted, k).slots
        scale = self.generation.transform.scale
        found, doublings = rerank(rows, queries, candidates, others, k, scale, params)
        lap("rerank", started)
        if doublings is None:
            return found
        for times in set(doublings.tolist()) - {0}:
            checkpoint()
            hard = doublings == times
            wider = self._search(queries[hard], k, params.doubled(times))
            found.slots[hard], found.distances[hard] = wider.slots, wider.distances
        return found

    def _scan(self, queries: Vectors, k: int) -> Neighbours:
        started = perf_counter()
        found = exact(self.rows, queries, self.allowed.slots, k)
        lap("scan", started)
        return found


@kernel
def _unlisted(allowed: PackedBits, outliers: Slots, start: int, end: int) -> Slots:
    """Those of the (n,) `outliers`, and of the slots from `start` to `end`, that are allowed."""
    slots, count = np.concatenate((outliers, np.arange(start, end))), 0
    for slot in slots:
        slots[count] = slot
        count += is_set(allowed, slot)
    return slots[:count]
