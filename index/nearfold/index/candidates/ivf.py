"""The IVF index: FAISS's `IndexIVFPQFastScan`, searched with preassigned lists. Ids are slots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import faiss
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, PackedBits, Slots, Vectors
from nearfold.index.candidates.encoder import Entries, Quantizer
from nearfold.index.candidates.fastscan import BLOCK_ENTRIES, CODE_BITS, FastScanLists
from nearfold.index.candidates.probing import Probes, allowed_rows, centroid_offsets, select_lists
from nearfold.index.candidates.rwlock import ReadWriteLock
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.panels import PackedMatrix

MAX_ASSIGNMENTS = 2  # The most inverted lists that can hold one row.
_SAMPLED_MEMBERS = 8192  # Over all lists: testing them costs about as much as `select_lists`.
_FEWEST_SAMPLED = 8
_QUERY_BY_QUERY = 11  # The FastScan kernel that scans each query's lists in the order given.
_CACHED_BYTES = 4 << 20  # Codes past this size are far from the core. Then it pays to use
_LIST_BY_LIST = 13  # the kernel that reads a list once for several queries,
_QUERIES_PER_READ = 12  # and this is the most that it can take.

Candidates = tuple[Slots, Vectors, Floats]
"""Each query's best entries: (queries, count) slots, padded with -1; their scores, which are
negated estimates of distance; and the statistics of `Probes`."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """The slots that searches find through the lists: all below `length`, but the `outliers`."""

    length: int
    outliers: Slots


class IvfIndex:
    """The inverted lists. One thread may change them while any number search.

    They may hold entries outside their `coverage`: of rows that are on trial or have failed it,
    and of rows that were withdrawn. A search passes over those.
    """

    def __init__(
        self, index: Any, quantizer: Quantizer, coverage: Coverage, *, has_withdrawn: bool
    ) -> None:
        self.coverage, self.length = coverage, coverage.length
        """The slots below `length` have been added."""
        self.is_closed = False
        """Whether the coverage is to grow no more."""
        self._outliers, self._has_withdrawn = coverage.outliers, has_withdrawn
        self._index, self._quantizer = index, quantizer
        large = index.ntotal * index.code_size > _CACHED_BYTES
        index.implem, index.qbs2 = _LIST_BY_LIST if large else _QUERY_BY_QUERY, _QUERIES_PER_READ
        self._blocks, self._lock = FastScanLists(index), ReadWriteLock()
        self._weights = WeakKeyDictionary[Bitmap, Vectors]()
        centroids, euclidean = (
            PackedMatrix.of(quantizer.partition.centroids),
            quantizer.codebook.euclidean,
        )
        self._coarse = *centroids, centroid_offsets(quantizer, centroids), euclidean

    @classmethod
    def empty(cls, quantizer: Quantizer) -> Self:
        table, lists = quantizer.codebook.table, len(quantizer.partition.centroids)
        # FAISS's own coarse quantizer stays empty, since it is always told which lists to use.
        codes, metric = len(table), faiss.METRIC_INNER_PRODUCT
        index = faiss.IndexIVFPQFastScan(
            faiss.IndexFlatIP(2 * codes), 2 * codes, lists, codes, CODE_BITS, metric, BLOCK_ENTRIES
        )
        faiss.copy_array_to_vector(table.ravel(), index.pq.centroids)
        index.by_residual = index.is_trained = True
        return cls(index, quantizer, Coverage(0, np.empty(0, np.int64)), has_withdrawn=False)

    @property
    def count(self) -> int:
        return int(self._index.nlist)

    def add(self, entries: Entries) -> None:
        """Adds the next slots, and leaves the coverage as it is. Searches wait meanwhile."""
        self._outliers = np.append(self._outliers, self.length + entries.outliers)
        with self._lock.exclusively():
            self._blocks.append(entries.lists, self.length + entries.positions, entries.codes)
            self.length += entries.point_count

    def coverage_to(self, length: int) -> Coverage:
        """The coverage that the lists would have if trusted up to slot `length`."""
        return Coverage(length, self._outliers[self._outliers < length])

    def cover(self, length: int) -> None:
        self.coverage = self.coverage_to(length)

    def close(self, length: int) -> None:
        """Sets the coverage for good. Later rows are scanned until the next generation."""
        self.cover(length)
        self.is_closed = True

    def withdraw(self, slots: Slots) -> None:
        """Makes outliers of slots that have entries. Nothing may search meanwhile."""
        self._outliers, self._has_withdrawn = np.union1d(self._outliers, slots), True
        self.cover(self.coverage.length)

    def select_lists(
        self, points: Vectors, allowed: Bitmap, probe_budget: float
    ) -> tuple[Probes, float]:
        """The lists for each point to probe, and the mean number of entries in them."""
        sizes, members = self._list_stats
        weights = sizes if allowed.count == allowed.length else self._weights.get(allowed)
        if weights is None:
            weights = self._weights[allowed] = allowed_rows(sizes, members, allowed.bitmap)
        return select_lists(points, *self._coarse, sizes, weights, probe_budget)

    def search_preassigned(
        self, probes: Probes, allowed: Bitmap, count: int, coverage: Coverage
    ) -> Candidates:
        """Each query's best `count` entries that are allowed and covered. A slot may come twice."""
        queries, lists, biases, stats = probes
        with self._lock:
            bitmap: PackedBits | None = None
            if coverage.length != self.length or self._has_withdrawn:
                bitmap = allowed.below(coverage.length, without=coverage.outliers).bitmap
            # The index may also hold slots newer than the caller's view of the collection.
            elif not allowed.count == allowed.length >= self.length:
                bitmap = allowed.bitmap
            slots, scores = self._blocks.search(queries, lists, biases, count, bitmap)
        return slots, scores, stats

    def search(self, probes: Probes, allowed: Bitmap, count: int, coverage: Coverage) -> Slots:
        """Each query's best `count` distinct slots, padded with -1."""
        entries, scores, _ = self.search_preassigned(
            probes, allowed, MAX_ASSIGNMENTS * count, coverage
        )
        return distinct(entries, scores)[0][:, :count].copy()

    def recounted(self) -> Self:
        """The same lists, with their sizes counted anew for `select_lists`."""
        return type(self)(
            self._index, self._quantizer, self.coverage, has_withdrawn=self._has_withdrawn
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        with self._lock:
            index = faiss.serialize_index(self._index)
        arrays = {"length": np.array(self.length), "has_withdrawn": np.array(self._has_withdrawn)}
        return arrays | {"index": index, "outliers": self._outliers}

    @classmethod
    def from_arrays(cls, quantizer: Quantizer, arrays: dict[str, NDArray[Any]]) -> Self:
        coverage = Coverage(int(arrays["length"]), arrays["outliers"])
        index = faiss.deserialize_index(arrays["index"])
        lists = cls(index, quantizer, coverage, has_withdrawn=bool(arrays["has_withdrawn"]))
        lists._list_stats  # noqa: B018  # Taken now, so that it counts the rows that were calibrated.
        return lists

    @cached_property
    def _list_stats(self) -> tuple[Vectors, Slots]:
        """The lists' (lists,) sizes, and an even sample of their members, (lists, any)."""
        each = max(_FEWEST_SAMPLED, _SAMPLED_MEMBERS // self.count)
        fractions = (np.arange(each) + 0.5) / each
        sizes, members = np.zeros(self.count, np.float32), np.zeros((self.count, each), np.int64)
        with self._lock:
            for number in range(self.count):
                if len(slots := self._blocks.slots_in(number)):
                    sizes[number] = len(slots)
                    members[number] = slots[(fractions * len(slots)).astype(np.int64)]
        return sizes, members


@kernel
def distinct(entries: Slots, scores: Vectors) -> tuple[Slots, Vectors]:
    """Removes repeated slots from each row of (queries, count) results, and pads with -1."""
    slots, kept = np.empty_like(entries), np.empty_like(scores)
    mask = 1
    while mask < 8 * entries.shape[1]:
        mask = 2 * mask + 1
    seen = np.empty(mask + 1, np.int64)  # A hash table, so sparse that it seldom has to step on.
    for row in range(len(entries)):
        for bucket in range(len(seen)):
            seen[bucket] = -1
        count = 0
        for i in range(entries.shape[1]):
            slot = entries[row, i]
            bucket = (slot * 2654435761 >> 16) & mask
            while (seen[bucket] >= 0) & (seen[bucket] != slot):
                bucket = (bucket + 1) & mask
            slots[row, count], kept[row, count] = slot, scores[row, i]
            count += seen[bucket] != slot
            seen[bucket] = slot
        for i in range(count, entries.shape[1]):
            slots[row, i] = -1
    return slots, kept
