"""The index transform: the projection, scaled to unit size and rotated for product quantization."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.metric import Metric, lengths
from nearfold.index.kernels.panels import PackedMatrix, Panels, products
from nearfold.index.projection import LinearProjection, Projection

_WEAKEST_AXIS = 1e-3  # Relative to the strongest. To invert a weaker one would amplify rounding.
_FARTHEST = 1e6  # Coordinates are clipped here, so that no infinity or NaN ever reaches FAISS.

_Affine = tuple[bool, Floats, float, Panels, Vectors]  # The arguments of `_apply`.


@dataclass(frozen=True, eq=False)
class IndexTransform:
    """Maps (n, dim) vectors to (n, 2 * codes) points, at the projection's distances over `scale`.

    Each subquantizer takes a pair of coordinates. The first of every pair is a random mix of the
    projection's leading axes, and the second of the rest. That balances their variance, as in OPQ.
    """

    metric: Metric
    projection: Projection
    origin: Floats
    scale: float
    matrix: Vectors
    """Shape (2 * codes, any): the rotation, multiplied by the projection if that is linear."""
    query_matrix: Vectors
    """Under dot: maps q so that its product with the point of x estimates q . (x - mean)."""

    @classmethod
    def around(
        cls, metric: Metric, projection: Projection, sample: Vectors, rng: Generator, codes: int
    ) -> Self:
        """The transform around a projection, with `codes` subquantizers or as many as that needs.

        `sample` holds typical rows, as `Metric.for_projection` gives them.
        """
        reduced_dim = projection.reduced_dim
        codes = max(codes, -(-reduced_dim // 2))
        rotation = np.zeros((reduced_dim, 2 * codes))
        for half, axes in enumerate(np.split(rotation, [codes])):
            axes[:, half::2] = np.linalg.qr(rng.standard_normal((codes, len(axes))))[0].T
        with np.errstate(all="ignore"):  # An outlier's image may overflow, and then is passed over.
            images = projection.transform(sample).astype(np.float64)
        finite = np.isfinite(images).all(axis=1, keepdims=True)
        images, sample = np.where(finite, images, 0), np.where(finite, sample, 0)
        scale = float(np.median(np.linalg.norm(images, axis=1))) or 1.0

        if isinstance(projection, LinearProjection):
            origin, matrix = projection.mean.astype(np.float64), projection.matrix @ rotation
        else:
            origin, matrix = np.zeros(reduced_dim), rotation
        query_matrix = np.empty((0, 2 * codes))
        if metric is Metric.DOT:
            centred = sample - sample.mean(axis=0, dtype=np.float64)
            images -= images.mean(axis=0)
            # The sample corrects the projection's own inverse, but only in the directions it spans.
            inverse = np.linalg.pinv(projection.linear.matrix.astype(np.float64), _WEAKEST_AXIS)
            inverse += np.linalg.lstsq(images, centred - images @ inverse, rcond=1e-6)[0]
            query_matrix = inverse.T @ rotation
        return cls(metric, projection, origin, scale, _single(matrix.T), _single(query_matrix.T))

    @cached_property
    def codes(self) -> int:
        return len(self.matrix) // 2

    def apply(self, vectors: Vectors) -> Vectors:
        """The points of stored vectors."""
        if not isinstance(self.projection, LinearProjection):
            vectors = self.projection.transform(self.metric.for_projection(vectors))
        return _apply(read_only(vectors), *self._for_rows)

    def apply_to_queries(self, queries: Vectors) -> Vectors:
        if self._for_queries is None:
            return self.apply(queries)
        return _apply(read_only(queries), *self._for_queries)

    def apply_exactly(self, vectors: Vectors, *, as_queries: bool = False) -> Floats:
        """As `apply`, with the matrix in 32 bits, for measures of the projection itself."""
        affine, matrix = self._for_rows, self.matrix
        if as_queries and self.metric is Metric.DOT and self._for_queries:
            affine, matrix = self._for_queries, self.query_matrix
        elif not isinstance(self.projection, LinearProjection):
            vectors = self.projection.transform(self.metric.for_projection(vectors))
        return (_standardize(read_only(vectors), *affine[:3]) @ matrix.T).astype(np.float64)

    def discarded(self, vectors: Vectors) -> Floats:
        """The squared length of each stored vector's part that the projection cannot see."""
        mean, to_unit = self.projection.linear.mean.astype(np.float64), self.metric is Metric.COSINE
        centred = _standardize(read_only(vectors), to_unit, mean, self.scale)
        kept = centred @ self._basis
        lost: Floats = np.vecdot(centred, centred) - np.vecdot(kept, kept)
        return lost.clip(min=0)

    @cached_property
    def _for_rows(self) -> _Affine:
        to_unit = self.metric is Metric.COSINE and isinstance(self.projection, LinearProjection)
        return to_unit, self.origin, self.scale, *PackedMatrix.of(self.matrix)

    @cached_property
    def _for_queries(self) -> _Affine | None:
        """None if a query must first go through a projection that is not linear."""
        if self.metric is Metric.DOT:
            origin = np.zeros(self.query_matrix.shape[1])
            return True, origin, 1.0, *PackedMatrix.of(self.query_matrix)
        return self._for_rows if isinstance(self.projection, LinearProjection) else None

    @cached_property
    def _basis(self) -> Vectors:
        """Shape (dim, reduced_dim): orthonormal columns that span the projection's directions."""
        return _single(np.linalg.qr(self.projection.linear.matrix)[0])


def _single(matrix: NDArray[Any]) -> Vectors:
    return np.ascontiguousarray(matrix, np.float32)


@kernel
def _standardize(vectors: Vectors, to_unit: bool, origin: Floats, scale: float) -> Vectors:
    """(vectors - origin) / scale for (n, dim) vectors, clipped. `to_unit` normalises them first."""
    result, shrink = np.empty(vectors.shape, np.float32), 1 / scale
    for row, length in enumerate(lengths(vectors)):
        factor = 1 / length if to_unit and length > 0 else 1.0
        for column in range(vectors.shape[1]):
            value = (vectors[row, column] * factor - origin[column]) * shrink
            result[row, column] = max(-_FARTHEST, value if value < _FARTHEST else _FARTHEST)
    return result


@kernel
def _apply(
    vectors: Vectors, to_unit: bool, origin: Floats, scale: float, panels: Panels, steps: Vectors
) -> Vectors:
    return products(_standardize(vectors, to_unit, origin, scale), panels, steps)
