"""The Mahalanobis-like metric that the default method learns, and distances under it.

They are measured in float32. That is enough because vectors first become offsets from a point
near them, in units of the collection's spread.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.feedback.geometry import InPlace
from nearfold.index.feedback.tiles import LANES, TILE, multiply, panels_of
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.distance import prefetch_row

FARTHEST = 1e15
"""Offsets are cut off here, so that their products stay within float32."""

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Frame:
    """Coordinates in which `origin` is 0 and `spread` is 1."""

    origin: Floats
    spread: float

    def offsets(self, vectors: Vectors) -> Vectors:
        offsets = np.empty(vectors.shape, np.float32)
        _to_offsets(*InPlace.of(vectors), self.origin, self.spread, offsets)
        return offsets

    def vectors(self, offsets: Vectors) -> Vectors:
        return _to_vectors(offsets, self.origin, self.spread)


@dataclass(frozen=True)
class LocalMetric:
    """A quadratic form: the squared length of an offset v is (v'v + z' stretch z) / unit^2.

    Here z = axes v, with `axes` of shape (a, dim) and `stretch` of shape (a, a).
    """

    unit: float
    axes: Vectors
    stretch: Vectors

    def times(self, offsets: Vectors) -> Vectors:
        """Each row times the matrix M for which the squared length of v is v'Mv / unit^2."""
        product: Vectors = offsets @ self.axes.T @ self.stretch @ self.axes
        product += offsets
        return product


@dataclass(frozen=True)
class Anchors:
    """Fixed points to measure from.

    With M the metric's matrix, `columns` are the panels of its axes and then of M offsets, and
    `stretch` those of its stretch. `norms` is each offset's squared length under M.
    """

    frame: Frame
    local_metric: LocalMetric
    offsets: Vectors
    columns: Vectors
    stretch: Vectors
    norms: Vectors

    @classmethod
    def of(cls, frame: Frame, local_metric: LocalMetric, offsets: Vectors) -> Self:
        duals = local_metric.times(offsets)
        columns = panels_of(np.concatenate([local_metric.axes, duals]))
        fixed = columns, panels_of(local_metric.stretch), np.vecdot(offsets, duals)
        return cls(frame, local_metric, offsets, *map(read_only, fixed))

    def squared_distances(self, vectors: Vectors | InPlace) -> Floats:
        """Shape (vectors, anchors). A row's result is the same to the last bit in any batch."""
        rows = vectors if isinstance(vectors, InPlace) else InPlace.of(vectors)
        frame, unit = self.frame, self.local_metric.unit
        return _squared_distances(
            *rows, frame.origin, frame.spread, self.columns, self.stretch, self.norms, unit
        )


@kernel
def _to_offsets(
    vectors: Vectors, slots: Slots, to_unit: bool, origin: Floats, spread: float, offsets: Vectors
) -> None:
    """Writes `Frame.offsets` of n `InPlace` rows into the first n rows of `offsets`."""
    for row in range(len(slots)):
        vector, square = vectors[slots[row]], 0.0
        if to_unit:
            for i in range(len(vector)):
                square += np.float64(vector[i]) ** 2
        to_length, to_spreads = 1 / np.sqrt(square) if square > 0 else 1.0, 1 / spread
        for i in range(len(origin)):
            offset = (np.float32(vector[i] * to_length) - origin[i]) * to_spreads
            offsets[row, i] = min(max(offset, -FARTHEST), FARTHEST)


@kernel
def _to_vectors(offsets: Vectors, origin: Floats, spread: float) -> Vectors:
    """`Frame.vectors` of `offsets` (n, dim)."""
    vectors = np.empty(offsets.shape, np.float32)
    for row in range(len(offsets)):
        for i in range(len(origin)):
            vectors[row, i] = min(max(offsets[row, i] * spread + origin[i], -_LARGEST), _LARGEST)
    return vectors


@kernel
def _squared_distances(
    vectors: Vectors,
    slots: Slots,
    to_unit: bool,
    origin: Floats,
    spread: float,
    columns: Vectors,
    stretch: Vectors,
    norms: Vectors,
    unit: float,
) -> Floats:
    """`Anchors.squared_distances` of `InPlace` rows, as v'Mv + a'Ma - 2 v'Ma."""
    axes, scale = stretch.shape[1], 1 / unit**2
    squared = np.empty((len(slots), len(norms)))
    tile = np.zeros((TILE, len(origin)), np.float32)
    products = np.empty((TILE, LANES * len(columns)), np.float32)  # z, then each v'Ma.
    stretched = np.empty((TILE, LANES * len(stretch)), np.float32)
    for start in range(0, len(slots), TILE):
        _to_offsets(vectors, slots[start : start + TILE], to_unit, origin, spread, tile)
        coming = slots[start + TILE : start + 2 * TILE]
        for panel in range(len(columns)):
            for row in range(panel, len(coming), len(columns)):  # They arrive during the products.
                prefetch_row(vectors, coming[row])
            multiply(tile, columns, panel, products)
        for panel in range(len(stretch)):
            multiply(products, stretch, panel, stretched)
        for row in range(min(TILE, len(slots) - start)):
            norm, to_anchors = np.float32(0), products[row, axes:]
            for i in range(len(origin)):
                norm += tile[row, i] * tile[row, i]
            for a in range(axes):
                norm += products[row, a] * stretched[row, a]
            for j in range(len(norms)):
                total = np.float64(norm) + norms[j] - 2.0 * to_anchors[j]
                squared[start + row, j] = max(total, 0.0) * scale
    return squared
