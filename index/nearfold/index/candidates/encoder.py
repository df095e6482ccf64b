"""Turns stored vectors into entries of inverted lists, and leaves out the outliers.

A row is an outlier when its reconstruction error is far beyond that of the rows which the index
was fitted to. That error is what the projection discards, plus the quantization error. Under dot,
a row that is far longer than those is an outlier too: it wins queries that never probe its list.
Searches measure outliers exactly.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Ints, Vectors
from nearfold.index.candidates.codebook import Codebook, Codes
from nearfold.index.candidates.partition import Partition
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.metric import Metric, lengths

_CODEBOOK_ROWS = 4000
_BOUND_WIDTH = 2.0
"""An outlier bound lies past a high quantile by this many times that quantile's distance from the
median. A tail that falls off exponentially then leaves next to no row outside."""

_NARROWEST_BOUND = 1.01  # Times the quantile. Unit vectors differ in length by their rounding.


@dataclass(frozen=True)
class Entries:
    """The list entries of consecutive points. A point has one or two, and an outlier none."""

    point_count: int
    positions: Ints
    """Shape (entries,): each entry's point, counted from the first."""
    lists: Ints
    codes: Codes

    def without(self, positions: Ints) -> Self:
        kept = ~np.isin(self.positions, positions)
        return type(self)(
            self.point_count, self.positions[kept], self.lists[kept], self.codes[kept]
        )

    @property
    def outliers(self) -> Ints:
        """The positions of the points that have no entry, ascending."""
        return np.flatnonzero(np.bincount(self.positions, minlength=self.point_count) == 0)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """An IVF-PQ quantizer: the coarse partition into lists, and the codebook of residuals."""

    partition: Partition
    codebook: Codebook

    @classmethod
    def train(cls, points: Vectors, lists: int, *, euclidean: bool) -> Self:
        """Trains on (n, 2 * codes) points, given in random order."""
        partition = Partition.train(points, lists)
        _, _, residuals, centroids = _residuals(partition, points[:_CODEBOOK_ROWS])
        return cls(partition, Codebook.train(residuals, centroids, euclidean=euclidean))

    def encode(self, points: Vectors) -> tuple[Entries, Floats]:
        """The points' entries, and each point's squared quantization error in its nearest list."""
        positions, lists, residuals, centroids = _residuals(self.partition, points)
        codes, errors = self.codebook.encode(residuals, centroids)
        return Entries(len(points), positions, lists, codes), errors[: len(points)]


@dataclass(frozen=True, eq=False)
class Encoder:
    """The trained part of a generation: all that it takes to index a row."""

    transform: IndexTransform
    quantizer: Quantizer
    outlier_bounds: Floats
    """Shape (2,): the largest reconstruction error, and under dot the greatest length, allowed."""

    @classmethod
    def train(
        cls,
        transform: IndexTransform,
        quantizer: Quantizer,
        sample: Iterable[Vectors],
        share: float,
    ) -> Self:
        """Sets outlier bounds that at most `share` of a sample, given in blocks, exceeds."""
        misfits = np.vstack([_encode(transform, quantizer, block)[1] for block in sample])
        median, high = np.quantile(misfits, [0.5, 1 - share], axis=0, method="lower")
        bounds = np.maximum(high + _BOUND_WIDTH * (high - median), _NARROWEST_BOUND * high)
        return cls(transform, quantizer, bounds)

    def encode(self, vectors: Vectors) -> Entries:
        entries, misfits = _encode(self.transform, self.quantizer, vectors)
        (outliers,) = np.nonzero((misfits > self.outlier_bounds).any(axis=1))
        return entries.without(outliers) if len(outliers) else entries


def _residuals(partition: Partition, points: Vectors) -> tuple[Ints, Ints, Vectors, Vectors]:
    """For each entry: its point's position, its list, its residual and its centroid."""
    positions, lists = partition.assign(points)
    centroids = partition.centroids[lists]
    return positions, lists, points[positions] - centroids, centroids


def _encode(
    transform: IndexTransform, quantizer: Quantizer, vectors: Vectors
) -> tuple[Entries, Floats]:
    """Entries for all of (n, dim) vectors, and the (n, 2) values that the outlier bounds limit."""
    entries, quantization_errors = quantizer.encode(transform.apply(vectors))
    errors = transform.discarded(vectors) + quantization_errors
    norms = lengths(vectors) if transform.metric is Metric.DOT else np.zeros(len(vectors))
    return entries, np.column_stack([errors, norms])
