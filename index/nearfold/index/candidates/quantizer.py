"""Turns points into entries of inverted lists: a list's number, and codes for the residual."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Ints, Vectors
from nearfold.index.candidates.codebook import Codebook, Codes
from nearfold.index.candidates.partition import Partition

_CODEBOOK_ROWS = 4000


@dataclass(frozen=True)
class Entries:
    """The entries of a run of points. A point has one or two, or none if it is an outlier."""

    points: int
    """How many points the run has."""
    positions: Ints
    """Shape (entries,): each entry's point, counted from the start of the run."""
    lists: Ints
    codes: Codes

    def without(self, positions: Ints) -> Self:
        """The same run, with no entries for the points at `positions`."""
        kept = ~np.isin(self.positions, positions)
        return type(self)(self.points, self.positions[kept], self.lists[kept], self.codes[kept])

    @property
    def outliers(self) -> Ints:
        """The positions of the points that have no entry, ascending."""
        return np.flatnonzero(np.bincount(self.positions, minlength=self.points) == 0)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """An IVF-PQ quantizer: the coarse partition into lists, and the codebook of residuals."""

    partition: Partition
    codebook: Codebook

    @classmethod
    def train(cls, points: Vectors, lists: int, *, euclidean: bool) -> Self:
        """`points` are in random order."""
        partition = Partition.train(points, lists)
        _, _, residuals, centroids = _residuals(partition, points[:_CODEBOOK_ROWS])
        return cls(partition, Codebook.train(residuals, centroids, euclidean=euclidean))

    def encode(self, points: Vectors) -> tuple[Entries, Floats]:
        """The points' entries, and each point's squared coding error in its nearest list."""
        positions, lists, residuals, centroids = _residuals(self.partition, points)
        codes, errors = self.codebook.encode(residuals, centroids)
        return Entries(len(points), positions, lists, codes), errors[: len(points)]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return self.partition.to_arrays() | self.codebook.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(Partition.from_arrays(arrays), Codebook.from_arrays(arrays))


def _residuals(partition: Partition, points: Vectors) -> tuple[Ints, Ints, Vectors, Vectors]:
    """For each entry: its point's position, its list, its residual and its centroid."""
    positions, lists = partition.entries(points)
    centroids = partition.centroids[lists]
    return positions, lists, points[positions] - centroids, centroids
