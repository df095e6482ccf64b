"""The pairs of points whose distances a fit tries to keep, and how much each one counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist

from nearfold.index.arrays import Floats, Ints

Points = NDArray[np.floating]
"""One point a row, centred and of about unit size, in single or double precision."""

RANDOM_PARTNERS = 4  # For each point. They stop far-apart regions from landing on each other.
BLOCK_ROWS = 256  # Rows of the distance matrix held at once: enough for a full-speed product.
CACHED_VALUES = 1 << 16  # Coordinates gathered at once, few enough to stay in the CPU's cache.


@dataclass(frozen=True, eq=False)
class Pairs:
    """The terms of eq. 1: points `first` < `second` in row order, with their D and alpha."""

    point_count: int
    first: Ints
    second: Ints
    distances: Floats
    weights: Floats

    def lengths(self, images: Points) -> Floats:
        """The distance d of each pair, between rows of `images`."""
        squares = np.empty(len(self.first), images.dtype)
        size = max(1, CACHED_VALUES // images.shape[1])
        for start in range(0, len(squares), size):
            block = slice(start, start + size)
            gaps = images.take(self.first[block], axis=0)
            gaps -= images.take(self.second[block], axis=0)
            np.vecdot(gaps, gaps, out=squares[block])
        return np.sqrt(squares, dtype=np.float64)

    def stress(self, lengths: Floats) -> float:
        """Eq. 1, with both of its sums taken over these pairs."""
        total = self.distances @ self.distances
        return float(self.weights @ (lengths - self.distances) ** 2 / total) if total else 0.0

    def best_scale(self, lengths: Floats) -> float:
        """The factor on all `lengths` that gives the least stress."""
        weighted = self.weights * lengths
        total = weighted @ lengths
        return float(weighted @ self.distances / total) if total else 1.0

    def degrees(self, values: Floats) -> Floats:
        """For each point, the sum of `values` over its pairs."""
        ends = (self.first, self.second)
        return np.add(*(np.bincount(end, values, self.point_count) for end in ends), dtype=float)

    def laplacian_times(self, values: Floats, points: Points) -> Points:
        """For each point i, the sum over its pairs of value * (points[i] - points[j])."""
        upper = self._upper_triangle(values.astype(points.dtype))
        product: Points = self.degrees(values).astype(points.dtype)[:, None] * points
        product -= upper @ points
        product -= upper.T @ points
        return product

    def scatter(self, points: Points) -> Floats:
        """X'VX: the weighted sum over the pairs of (x_i - x_j)(x_i - x_j)'."""
        # V = H + H', where H is half the diagonal less the upper triangle: one sparse product.
        half = (self.degrees(self.weights) / 2).astype(points.dtype)[:, None] * points
        half -= self._upper_triangle(self.weights.astype(points.dtype)) @ points
        product: Floats = (points.T @ half).astype(np.float64)
        return product + product.T

    def _upper_triangle(self, values: Points) -> "sparse.csr_array[np.floating]":
        shape = (self.point_count, self.point_count)
        return sparse.csr_array((values, self.second, self._row_starts), shape=shape)

    @cached_property
    def _row_starts(self) -> Ints:
        return np.searchsorted(self.first, np.arange(self.point_count + 1))


def neighbour_pairs(
    points: Points, m: int, threshold: float, rng: np.random.Generator
) -> tuple[Pairs, Floats]:
    """Pairs each point with its 2m nearest and a few others, under the weights of eq. 3.

    Eq. 3 differs between the two ends of a pair, so a weight is the mean of both. Pairs that weigh
    no more than `threshold` are left out. Also returns T(i, m) for each point.
    """
    count = len(points)
    near = min(2 * m, count - 1)
    if near == 0:
        none = np.empty(0, np.int64)
        return Pairs(count, none, none, np.empty(0), np.empty(0)), np.ones(count)

    own = np.arange(count)[:, None]
    partners = np.empty((count, near + RANDOM_PARTNERS), np.int64)
    partners[:, near:] = (own + rng.integers(1, count, (count, RANDOM_PARTNERS))) % count
    squares = np.empty(partners.shape)
    for rows, block in _squared_distances(points):
        partners[rows, :near] = _smallest(block, near)
        squares[rows] = np.take_along_axis(block, partners[rows], axis=1)
    distances = np.sqrt(squares.clip(min=np.finfo(points.dtype).tiny))
    mth = min(m, near) - 1
    radii = np.partition(distances[:, :near], mth, axis=1)[:, mth]

    keys = np.minimum(own, partners) * count + np.maximum(own, partners)
    keys, seen_at = np.unique(keys, return_index=True)
    first, second = np.divmod(keys, count)
    distances = distances.ravel()[seen_at]
    weights = (np.exp(-distances / radii[first]) + np.exp(-distances / radii[second])) / 2
    kept = weights > max(threshold, float(np.finfo(points.dtype).eps))
    return Pairs(count, first[kept], second[kept], distances[kept], weights[kept]), radii


def uniform_pairs(points: Points, share: float, rng: np.random.Generator) -> Pairs:
    """A random `share` of all pairs, each of weight 1 (eq. 2). Quadratic in the points."""
    first, second = np.triu_indices(len(points), 1)
    kept = rng.random(len(first)) < share
    distances = pdist(points)[kept]
    return Pairs(len(points), first[kept], second[kept], distances, np.ones_like(distances))


def _smallest(block: Points, count: int) -> Ints:
    """The columns of each row's `count` smallest values, telling values apart to about 0.1%.

    Positive floats sort as their bits do. With the column written over the last bits, a plain
    partition does the work of `argpartition`, several times faster.
    """
    column_bits = (1 << (block.shape[1] - 1).bit_length()) - 1
    keys = block.astype(np.float32, copy=False).view(np.int32) & ~column_bits
    keys |= np.arange(block.shape[1], dtype=np.int32)
    keys.partition(count - 1, axis=1)
    columns: Ints = (keys[:, :count] & column_bits).astype(np.int64)
    return columns


def _squared_distances(points: Points) -> Iterator[tuple[slice, Points]]:
    """The matrix of squared distances, a block of rows at a time, with an infinite diagonal."""
    norms = np.vecdot(points, points)[:, None]
    ones = np.ones_like(norms)
    right = np.hstack([-2 * points, ones, norms])
    for start in range(0, len(points), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = np.hstack([points[rows], norms[rows], ones[rows]]) @ right.T
        np.fill_diagonal(block[:, rows], np.inf)
        yield rows, block
