"""FAISS's inverted lists of FastScan codes. A row has an entry in one list or two."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, PackedBits, Slots, Vectors
from nearfold.index.candidates.fastscan import BLOCK_ENTRIES, CODE_BITS, FastScanLists
from nearfold.index.candidates.probing import SPREAD_WEIGHT, Probes, allowed_rows, choose_lists
from nearfold.index.candidates.quantizer import Entries, Quantizer
from nearfold.index.candidates.rwlock import SharedLock
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import Bitmap

MOST_ENTRIES = 2
"""The most inverted lists that can hold one row."""

_WITNESSES = 8192  # In all: testing them costs about as much as choosing a query's lists.
_FEWEST_WITNESSES = 8
_QUERY_BY_QUERY = 11  # The FastScan kernel that scans each query's lists in the order given.
_CACHED_BYTES = 16 << 20  # Codes past this size come from memory. Then it pays to use
_LIST_BY_LIST = 13  # the kernel that reads a list once for several queries,
_QUERIES_PER_READ = 12  # and this is the most that it can take.

_pointer = faiss.swig_ptr


Ranking = tuple[Slots, Vectors, Floats]
"""Each query's best entries: their slots, padded with -1; their scores, which are negated estimates
of distance; and the query's edge, as in `Probes`."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """The slots that searches find through the lists: all below `length`, but the `outliers`."""

    length: int
    outliers: Slots


class IvfIndex:
    """One thread may change them while any number search.

    They may hold more than their `coverage`: rows that are on trial or have failed it, and rows
    that were withdrawn. A search passes over those entries.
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
        self._blocks, self._lock = FastScanLists(index), SharedLock()
        self._last_weights: tuple[Bitmap, Vectors] | None = None
        partition, codebook = quantizer.partition, quantizer.codebook
        self._centroids, self._euclidean = partition.centroids, codebook.euclidean
        squares = np.vecdot(self._centroids, self._centroids)
        spread, term = SPREAD_WEIGHT * partition.spreads, 2 * codebook.lowest_term
        offsets = [squares + spread, squares + term, squares]
        self._offsets = np.array(offsets) * np.float32(self._euclidean / 2)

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
            self.length += entries.points

    def coverage_to(self, length: int) -> Coverage:
        return Coverage(length, self._outliers[self._outliers < length])

    def cover(self, length: int) -> None:
        self.coverage = self.coverage_to(length)

    def close(self, length: int) -> None:
        """Sets the coverage for good."""
        self.cover(length)
        self.is_closed = True

    def withdraw(self, slots: Slots) -> None:
        """Makes outliers of slots that have entries. Nothing may search meanwhile."""
        self._outliers, self._has_withdrawn = np.union1d(self._outliers, slots), True
        self.cover(self.coverage.length)

    def choose(self, points: Vectors, allowed: Bitmap, reach: float) -> tuple[Probes, float]:
        """The lists for each point to probe, and the entries that they hold on average."""
        sizes, witnesses = self._census
        weights = sizes
        if allowed.count < allowed.length:
            last = self._last_weights
            if last is None or last[0] is not allowed:
                last = self._last_weights = allowed, allowed_rows(sizes, witnesses, allowed.bitmap)
            weights = last[1]
        centroids, offsets = self._centroids, self._offsets
        return choose_lists(points, centroids, offsets, self._euclidean, sizes, weights, reach)

    def entries(self, probes: Probes, allowed: Bitmap, count: int, coverage: Coverage) -> Ranking:
        """Each query's best `count` entries that are allowed and covered."""
        queries, lists, biases, edges = probes
        slots = np.empty((len(lists), count), np.int64)
        scores = np.empty(slots.shape, np.float32)
        with self._lock:
            all_covered = coverage.length == self.length and not self._has_withdrawn
            # The index may also hold slots newer than the caller's view of the collection.
            if all_covered and allowed.count == allowed.length >= self.length:
                options = _unfiltered(lists.shape[1])
            else:
                bitmap = allowed.bitmap
                if not all_covered:
                    bitmap = _covered(bitmap, coverage.length, coverage.outliers)
                selector = faiss.IDSelectorBitmap(len(bitmap), _pointer(bitmap))
                options = faiss.SearchParametersIVF(nprobe=lists.shape[1], sel=selector)
            self._index.search_preassigned_c(  # The Python wrapper of this takes no options.
                len(lists),
                _pointer(queries),
                count,
                _pointer(lists),
                _pointer(biases),
                _pointer(scores),
                _pointer(slots),
                False,
                options,
            )
        return slots, scores, edges

    def search(self, probes: Probes, allowed: Bitmap, count: int, coverage: Coverage) -> Slots:
        """Each query's best `count` distinct slots, padded with -1."""
        entries, scores, _ = self.entries(probes, allowed, MOST_ENTRIES * count, coverage)
        return distinct(entries, scores)[0][:, :count].copy()

    def recounted(self) -> Self:
        """These lists, choosing their probes by the sizes that they have now."""
        return type(self)(
            self._index, self._quantizer, self.coverage, has_withdrawn=self._has_withdrawn
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        with self._lock:
            index = faiss.serialize_index(self._index)
        arrays = {"index": index, "length": self.length, "has_withdrawn": self._has_withdrawn}
        return {name: np.asarray(value) for name, value in arrays.items()} | {
            "outliers": self._outliers
        }

    @classmethod
    def from_arrays(cls, quantizer: Quantizer, arrays: dict[str, NDArray[Any]]) -> Self:
        coverage = Coverage(int(arrays["length"]), arrays["outliers"])
        lists = cls(
            faiss.deserialize_index(arrays["index"]),
            quantizer,
            coverage,
            has_withdrawn=bool(arrays["has_withdrawn"]),
        )
        lists._census  # noqa: B018  # Taken now, so that it counts the rows that were calibrated.
        return lists

    @cached_property
    def _census(self) -> tuple[Vectors, Slots]:
        """Each list's size, and an even sample of its members."""
        each = max(_FEWEST_WITNESSES, _WITNESSES // self.count)
        places = (np.arange(each) + 0.5) / each
        sizes, witnesses = np.zeros(self.count, np.float32), np.zeros((self.count, each), np.int64)
        with self._lock:
            for number in range(self.count):
                if len(slots := self._blocks.slots_in(number)):
                    sizes[number] = len(slots)
                    witnesses[number] = slots[(places * len(slots)).astype(np.int64)]
        return sizes, witnesses


@kernel
def distinct(entries: Slots, scores: Vectors) -> tuple[Slots, Vectors]:
    """Each row's slots without their repeats, padded with -1, and the scores of those."""
    slots, kept = np.empty_like(entries), np.empty_like(scores)
    mask = 1
    while mask < 8 * entries.shape[1]:
        mask = 2 * mask + 1
    seen = np.empty(mask + 1, np.int64)  # A hash table, so sparse that it seldom has to step on.
    for row in range(len(entries)):
        for place in range(len(seen)):
            seen[place] = -1
        count = 0
        for i in range(entries.shape[1]):
            slot = entries[row, i]
            place = (slot * 2654435761 >> 16) & mask
            while (seen[place] >= 0) & (seen[place] != slot):
                place = (place + 1) & mask
            slots[row, count], kept[row, count] = slot, scores[row, i]
            count += seen[place] != slot
            seen[place] = slot
        for i in range(count, entries.shape[1]):
            slots[row, i] = -1
    return slots, kept


@kernel
def _covered(allowed: PackedBits, length: int, outliers: Slots) -> PackedBits:
    """The allowed slots below `length`, but for the outliers."""
    bitmap = allowed[: (length >> 3) + 1].copy()
    if length >> 3 < len(bitmap):
        bitmap[-1] &= (1 << (length & 7)) - 1
    for slot in outliers:
        if slot >> 3 < len(bitmap):
            bitmap[slot >> 3] &= 255 ^ (1 << (slot & 7))
    return bitmap


@cache
def _unfiltered(probes: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=probes)
