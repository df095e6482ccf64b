"""An immutable inverted index of some documents: a sparse matrix of terms by documents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearfold.index.arrays import Flags, Ints, Slots
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.text.analysis import Kind, Terms, kinds_of, terms_of

Int32s = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Segment:
    """The postings of the documents in `slots`, which are numbered by their place there.

    Term t's postings are those from `starts[t]` to `starts[t + 1]`, in order of document.
    """

    slots: Slots
    """Rising. An item with no word is not a document."""
    lengths: Int32s
    """The words in each document."""
    terms: Terms
    """Rising. Each has a posting."""
    starts: Ints
    documents: Int32s
    counts: Int32s
    """How often the term occurs in the document."""

    @staticmethod
    def of(slots: Sequence[int], packed: Sequence[bytes]) -> Segment:
        """Indexes the tokens of each of `slots`, which must rise."""
        sizes = np.fromiter(map(len, packed), np.int64, len(packed)) // 8
        held = np.array(slots, np.int64)[sizes > 0]
        tokens = np.frombuffer(b"".join(packed), np.uint64)
        documents = np.arange(len(held), dtype=np.int32).repeat(sizes[sizes > 0])
        lengths = np.bincount(documents[kinds_of(tokens) == Kind.WORD], minlength=len(held))
        terms, rows = np.unique(terms_of(tokens), return_inverse=True)
        entries = np.ones(len(tokens), np.int32), (rows.astype(np.int32), documents)
        matrix = sparse.csr_array(entries, shape=(len(terms), len(held)))
        return _segment(held, lengths, terms, matrix)

    @staticmethod
    def joined(segments: Sequence[Segment]) -> Segment:
        """One segment with the documents of all, no two of which may have the same slot."""
        segments = [segment for segment in segments if len(segment)]
        if len(segments) < 2:
            return segments[0] if segments else EMPTY
        half = len(segments) // 2
        one, other = Segment.joined(segments[:half]), Segment.joined(segments[half:])
        slots, terms = _union(one.slots, other.slots), _union(one.terms, other.terms)
        lengths = np.empty(len(slots), np.int32)
        matrix = one._spread(slots, terms, lengths) + other._spread(slots, terms, lengths)
        return _segment(slots, lengths, terms, matrix)

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def words(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def present(self) -> Bitmap:
        return Bitmap.of(self.slots, int(self.slots[-1]) + 1 if len(self) else 0)

    @cached_property
    def arrays(self) -> tuple[Slots, Int32s, Terms, Ints, Int32s, Int32s]:
        return self.slots, self.lengths, self.terms, self.starts, self.documents, self.counts

    def only(self, kept: Flags) -> Segment:
        """The documents for which `kept` is set, with no trace of the others."""
        if kept.all():
            return self
        shape = len(self.terms), len(self)
        matrix = sparse.csr_array((self.counts, self.documents, _narrow(self.starts)), shape=shape)
        return _segment(self.slots[kept], self.lengths[kept], self.terms, matrix[:, kept])

    def _spread(self, slots: Slots, terms: Terms, lengths: Int32s) -> Any:
        """Its matrix among more slots and terms. It fills in its own documents' `lengths`."""
        numbers = slots.searchsorted(self.slots).astype(np.int32)
        lengths[numbers] = self.lengths
        sizes = np.zeros(len(terms) + 1, np.int64)
        sizes[terms.searchsorted(self.terms) + 1] = np.diff(self.starts)
        parts = self.counts, numbers[self.documents], _narrow(sizes.cumsum())
        return sparse.csr_array(parts, shape=(len(terms), len(slots)))


def _segment(slots: Slots, lengths: NDArray[Any], terms: Terms, matrix: Any) -> Segment:
    """The segment of a matrix of counts, less the terms whose rows are empty."""
    matrix.sum_duplicates()  # It also sorts. The kernels need both, and SciPy 1.13.0 skips them.
    used = np.diff(matrix.indptr) > 0
    starts = np.append(matrix.indptr[:-1][used], matrix.nnz).astype(np.int64)
    documents = matrix.indices.astype(np.int32, copy=False)
    return Segment(slots, lengths.astype(np.int32), terms[used], starts, documents, matrix.data)


def _union(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """As `np.union1d`, but a stable sort merges two rising arrays in one pass."""
    merged = np.sort(np.concatenate([one, other]), kind="stable")
    distinct: NDArray[Any] = merged[np.append(True, merged[1:] != merged[:-1])]
    return distinct


def _narrow(starts: Ints) -> NDArray[Any]:
    """`starts` in 32 bits if they fit. SciPy would otherwise widen every document's number."""
    return starts.astype(np.int32) if starts[-1] < 2**31 else starts


EMPTY = Segment.of([], [])
