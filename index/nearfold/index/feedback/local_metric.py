"""The Mahalanobis-like metric that the default method learns, and distances under it.

They are measured in float32. That is enough because vectors first become offsets from a point
near them, in units of the collection's spread.
"""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.jit import kernel, read_only

_Scalar = TypeVar("_Scalar", bound=np.generic)

FARTHEST = 1e15
"""Offsets are cut off here, so that their products stay within float32."""

_TILE = 4
"""Rows and columns that are multiplied at once: their 16 sums fit in a processor's registers."""


@dataclass(frozen=True)
class Frame:
    """Coordinates in which `origin` is 0 and `spread` is 1."""

    origin: Floats
    spread: float

    def offsets(self, vectors: Vectors) -> Vectors:
        offsets = np.empty(vectors.shape, np.float32)
        _to_offsets(_plain(vectors), _plain(self.origin), self.spread, offsets)
        return offsets

    def vectors(self, offsets: Vectors) -> Vectors:
        most = float(np.finfo(np.float32).max)
        vectors = offsets.astype(np.float64) * self.spread + self.origin
        return vectors.clip(-most, most).astype(np.float32)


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

    With M the metric's matrix, `columns` stacks M offsets on its axes, padded to whole tiles, and
    `norms` is each offset's squared length under M.
    """

    frame: Frame
    local_metric: LocalMetric
    offsets: Vectors
    columns: Vectors
    norms: Vectors

    @classmethod
    def of(cls, frame: Frame, local_metric: LocalMetric, offsets: Vectors) -> Self:
        duals = local_metric.times(offsets)
        padding = duals[:1].repeat(-(len(duals) + len(local_metric.axes)) % _TILE, axis=0)
        columns = np.concatenate([duals, local_metric.axes, padding])
        return cls(frame, local_metric, offsets, columns, np.vecdot(offsets, duals))

    def squared_distances(self, vectors: Vectors) -> Floats:
        """Shape (vectors, anchors). A row's result is the same to the last bit in any batch."""
        origin, spread = _plain(self.frame.origin), self.frame.spread
        fixed = _plain(self.columns), _plain(self.norms), _plain(self.local_metric.stretch)
        return _squared_distances(_plain(vectors), origin, spread, *fixed, self.local_metric.unit)


def _plain(array: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """In the one form that the kernels are compiled for, wherever the array came from."""
    return read_only(np.ascontiguousarray(array))


@kernel
def _to_offsets(vectors: Vectors, origin: Floats, spread: float, offsets: Vectors) -> None:
    """Writes `Frame.offsets` of `vectors` (n, dim) into the first n rows of `offsets`."""
    scale = 1 / spread
    for row in range(len(vectors)):
        for i in range(len(origin)):
            offset = (vectors[row, i] - origin[i]) * scale
            offsets[row, i] = min(max(offset, -FARTHEST), FARTHEST)


@kernel
def _multiply(tile: Vectors, columns: Vectors, products: Vectors) -> None:
    """Writes `tile @ columns.T` into `products`, of shapes (4, dim), (c, dim) and (4, c).

    BLAS is no faster, and its rounding depends on the size of the batch.
    """
    for j in range(0, len(columns), _TILE):
        aw = ax = ay = az = bw = bx = by = bz = np.float32(0)
        cw = cx = cy = cz = dw = dx = dy = dz = np.float32(0)
        for i in range(tile.shape[1]):
            a, b, c, d = tile[0, i], tile[1, i], tile[2, i], tile[3, i]
            w, x, y, z = columns[j, i], columns[j + 1, i], columns[j + 2, i], columns[j + 3, i]
            aw, ax, ay, az = aw + a * w, ax + a * x, ay + a * y, az + a * z
            bw, bx, by, bz = bw + b * w, bx + b * x, by + b * y, bz + b * z
            cw, cx, cy, cz = cw + c * w, cx + c * x, cy + c * y, cz + c * z
            dw, dx, dy, dz = dw + d * w, dx + d * x, dy + d * y, dz + d * z
        products[0, j], products[0, j + 1], products[0, j + 2], products[0, j + 3] = aw, ax, ay, az
        products[1, j], products[1, j + 1], products[1, j + 2], products[1, j + 3] = bw, bx, by, bz
        products[2, j], products[2, j + 1], products[2, j + 2], products[2, j + 3] = cw, cx, cy, cz
        products[3, j], products[3, j + 1], products[3, j + 2], products[3, j + 3] = dw, dx, dy, dz


@kernel
def _squared_distances(
    vectors: Vectors,
    origin: Floats,
    spread: float,
    columns: Vectors,
    norms: Vectors,
    stretch: Vectors,
    unit: float,
) -> Floats:
    """`Anchors.squared_distances`. `vectors` is (n, dim), and the rest are its fields."""
    anchors, axes, scale = len(norms), len(stretch), 1 / unit**2
    squared = np.empty((len(vectors), anchors))
    tile = np.zeros((_TILE, len(origin)), np.float32)
    products = np.empty((_TILE, len(columns)), np.float32)
    for start in range(0, len(vectors), _TILE):
        _to_offsets(vectors[start : start + _TILE], origin, spread, tile)
        _multiply(tile, columns, products)
        for row in range(min(_TILE, len(vectors) - start)):
            along, norm = products[row, anchors:], np.float32(0)
            for i in range(len(origin)):
                norm += tile[row, i] * tile[row, i]
            for a in range(axes):
                for b in range(axes):
                    norm += along[a] * stretch[a, b] * along[b]
            for j in range(anchors):
                total = np.float64(norm) + norms[j] - 2.0 * products[row, j]
                squared[start + row, j] = max(total, 0.0) * scale
    return squared
