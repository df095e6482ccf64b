"""Euclidean distances, at any magnitude and any distance from the origin.

Everything here is float64, where the square of a float32 neither overflows nor vanishes.
"""

from typing import NamedTuple, Self, TypeVar

import numpy as np
from numba.extending import register_jitable
from scipy.linalg import lapack

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.jit import kernel, read_only

Amount = TypeVar("Amount", float, Floats)

WIDTH = 0.55
"""The distance, as a share of the collection's spread, at which two items are half alike."""

_NOISE = 1e-13
"""Less than this share of a squared length is rounding error, which must not part two copies."""

_SCORE_BITS = 34
"""Far finer than float32 data, and far coarser than the rounding errors of a matrix product."""


class InPlace(NamedTuple):
    """The rows `slots` of `vectors`, for a kernel to read while it works, without a copy."""

    vectors: Vectors
    slots: Slots
    to_unit: bool
    """Whether each row is to be scaled to unit length."""

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        return cls(_plain(vectors), np.arange(len(vectors)), False)


def _plain(vectors: Vectors) -> Vectors:
    """In the one form that the kernels are compiled for, wherever the vectors came from."""
    return read_only(np.ascontiguousarray(vectors))


def squared_from(point: Vectors | Floats, vectors: Vectors) -> Floats:
    """Each row's squared Euclidean distance from one point."""
    return _nearest_point(point.astype(np.float64)[None], _plain(vectors))[1]


def nearest_example(vectors: Vectors, examples: Vectors) -> tuple[Ints, Floats]:
    """The number of each row's nearest example, and its squared distance from that."""
    return _nearest_point(examples.astype(np.float64), _plain(vectors))


@kernel
def _nearest_point(points: Floats, vectors: Vectors) -> tuple[Ints, Floats]:
    """`nearest_example` of `vectors` (n, dim) among `points` (p, dim)."""
    nearest, least = np.empty(len(vectors), np.int64), np.empty(len(vectors))
    for row in range(len(vectors)):
        for point in range(len(points)):
            squared = 0.0
            for i in range(points.shape[1]):
                squared += (vectors[row, i] - points[point, i]) ** 2
            if point == 0 or squared < least[row]:
                nearest[row], least[row] = point, squared
    return nearest, least


def euclidean_squared(rows: Vectors | Floats, columns: Vectors | Floats) -> Floats:
    """Shape (rows, columns). Offsets from the first column make large coordinates cancel."""
    origin = columns[0].astype(np.float64)
    rows, columns = rows - origin, columns - origin
    squared: Floats = rows @ (-2 * columns.T)
    norms = np.vecdot(rows, rows)[:, None]
    squared += np.vecdot(columns, columns)
    squared += norms
    squared[squared < _NOISE * norms] = 0
    return squared


@register_jitable  # type: ignore[untyped-decorator]
def closeness(squared: Amount, width: float = WIDTH) -> Amount:
    """The Cauchy kernel. Its tail is so heavy that even the farthest items keep their order."""
    return width**2 / (width**2 + squared)


@kernel
def settled(scores: Floats) -> Floats:
    """Drops the last bits of (n,) scores, which rounding errors decide, so that copies tie."""
    dropped, rounded = 53 - _SCORE_BITS, scores.copy()
    bits = rounded.view(np.int64)
    for i in range(len(bits)):
        bits[i] = (bits[i] + (1 << dropped - 1)) >> dropped << dropped
    return rounded


def solved(matrix: Floats, right: Floats) -> Floats:
    """`np.linalg.solve` for a regular matrix, without the checks that outlast a small solve."""
    *_, solution, singular = lapack.dgesv(matrix, right)
    if singular:
        raise np.linalg.LinAlgError("the matrix is singular")
    return np.asarray(solution, np.float64)


def inverted(matrix: Floats) -> Floats:
    """`np.linalg.inv`, in the same way."""
    return solved(matrix, np.eye(len(matrix)))
