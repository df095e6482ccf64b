"""Euclidean distances, at any magnitude and any distance from the origin.

Everything here is float64, where the square of a float32 neither overflows nor vanishes.
"""

import numpy as np

from nearfold.index.arrays import Floats, Ints, Vectors

WIDTH = 0.55
"""The distance, as a share of the collection's spread, at which two items are half alike."""

_NOISE = 1e-13
"""Less than this share of a squared length is rounding error, which must not part two copies."""

_SCORE_BITS = 34
"""Far finer than float32 data, and far coarser than the rounding errors of a matrix product."""


def squared_from(point: Vectors | Floats, vectors: Vectors | Floats) -> Floats:
    """Each row's squared Euclidean distance from one point, or from a point of its own."""
    offsets = vectors.astype(np.float64)
    offsets -= point
    squared: Floats = np.vecdot(offsets, offsets)
    return squared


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


def closeness(squared: Floats, width: float = WIDTH) -> Floats:
    """The Cauchy kernel. Its tail is so heavy that even the farthest items keep their order."""
    return width**2 / (width**2 + squared)


def settled(scores: Floats) -> Floats:
    """Drops the last bits, which vary with a row's place in its batch, so that copies tie."""
    fractions, exponents = np.frexp(scores)
    rounded: Floats = np.ldexp(np.rint(fractions * 2.0**_SCORE_BITS), exponents - _SCORE_BITS)
    return rounded


def nearest_example(vectors: Vectors | Floats, examples: Vectors) -> tuple[Ints, Floats]:
    """The number of each row's nearest example, and its squared distance from that."""
    nearest = euclidean_squared(vectors, examples).argmin(axis=1)
    return nearest, squared_from(examples[nearest], vectors)
