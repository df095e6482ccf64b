"""Encodes stored vectors for the index, and leaves out the outliers that it would misjudge.

A row is an outlier when its reconstruction error is far beyond that of the rows which the index
was fitted to. That error is what the projection discards, plus the error of the row's codes. Under
dot, a row that is far longer than those is an outlier too: it wins queries that never probe its
list. Searches measure outliers exactly.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.candidates.quantizer import Entries, Quantizer
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.metric import Metric, lengths

_FENCE_WIDTH = 2.0
"""A fence lies past a high quantile by this many times that quantile's distance from the median.
A tail that falls off exponentially then leaves next to no row outside."""

_NARROWEST_FENCE = 1.01  # Times the quantile. Unit vectors differ in length by their rounding.


def fence_share(rows: int) -> float:
    """The most of a collection's rows that fences leave outside, as a share.

    A search's cost grows with about the root of the rows, and so may the outliers' number.
    """
    return float(rows**-0.5)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The fitted part of a generation: all that it takes to index a row."""

    transform: IndexTransform
    quantizer: Quantizer
    fences: Floats
    """Shape (2,): the largest reconstruction error, and under dot the greatest length, allowed."""

    @classmethod
    def fenced(
        cls,
        transform: IndexTransform,
        quantizer: Quantizer,
        sample: Iterable[Vectors],
        share: float,
    ) -> Self:
        """Sets fences that at most `share` of a sample, given in blocks, falls outside."""
        misfits = np.vstack([_encode(transform, quantizer, block)[1] for block in sample])
        median, high = np.quantile(misfits, [0.5, 1 - share], axis=0, method="lower")
        fences = np.maximum(high + _FENCE_WIDTH * (high - median), _NARROWEST_FENCE * high)
        return cls(transform, quantizer, fences)

    def encode(self, vectors: Vectors) -> Entries:
        entries, misfits = _encode(self.transform, self.quantizer, vectors)
        (outliers,) = np.nonzero((misfits > self.fences).any(axis=1))
        return entries.without(outliers) if len(outliers) else entries

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return self.transform.to_arrays() | self.quantizer.to_arrays() | {"fences": self.fences}

    @classmethod
    def from_arrays(cls, metric: Metric, arrays: dict[str, NDArray[Any]]) -> Self:
        transform, quantizer = (
            IndexTransform.from_arrays(metric, arrays),
            Quantizer.from_arrays(arrays),
        )
        return cls(transform, quantizer, arrays["fences"])


def _encode(
    transform: IndexTransform, quantizer: Quantizer, vectors: Vectors
) -> tuple[Entries, Floats]:
    """Entries for all of (n, dim) vectors, and the (n, 2) measures that the fences bound."""
    entries, coding_errors = quantizer.encode(transform.place(vectors))
    misfits = np.zeros((len(vectors), 2))
    misfits[:, 0] = transform.discarded(vectors) + coding_errors
    if transform.metric is Metric.DOT:
        misfits[:, 1] = lengths(vectors)
    return entries, misfits
