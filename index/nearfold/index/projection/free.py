"""The paper's projection, in which the image of every sampled row is a free variable."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Ints, Vectors
from nearfold.index.projection.linear import LinearProjection
from nearfold.index.projection.majorization import embed
from nearfold.index.projection.pairs import BLOCK_ROWS

NEAREST_ANCHORS = 96  # A new vector is embedded against about as many as a fitted row has pairs.
EMBEDDING_STEPS = 20  # Enough to settle near the anchors. Exact convergence would overfit them.
FARTHEST = 1e9  # Coordinates are clipped at this many anchor radii, so that no square overflows.


@dataclass(frozen=True, eq=False)
class FreeProjection:
    """Embeds a vector among the fixed images of its nearest anchors, the rows that were fitted."""

    linear: LinearProjection
    anchors: Vectors
    """Shape (n, dim)."""
    images: Vectors
    """Shape (n, reduced_dim): where the fit left each anchor."""

    @property
    def reduced_dim(self) -> int:
        return self.linear.reduced_dim

    def transform(self, vectors: Vectors) -> Vectors:
        """Maps (n, dim) vectors to (n, reduced_dim) images. An anchor maps to its fitted image."""
        images = self.linear.transform(vectors)
        for start in range(0, len(vectors), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            nearest, distances = self._nearest_anchors(vectors[rows])
            images[rows] = self._embedded(images[rows], nearest, distances)
        return images

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return self.linear.to_arrays() | {"anchors": self.anchors, "images": self.images}

    def _embedded(self, linear_images: Vectors, nearest: Ints, distances: Floats) -> Floats:
        radii = distances[:, -1:]
        weights = np.exp(-distances / np.where(radii > 0, radii, 1))  # Eq. 3, T at the last anchor.
        weights /= weights.sum(axis=1, keepdims=True)
        # The fit moved these anchors off their linear images; start by moving along with them.
        start = linear_images + (weights[:, None] @ self._shifts[nearest])[:, 0]
        targets = self.images[nearest].astype(np.float64)
        embedded = embed(start, targets, distances, weights, EMBEDDING_STEPS)
        return np.where(distances[:, :1] == 0, targets[:, 0], embedded)

    def _nearest_anchors(self, vectors: Vectors) -> tuple[Ints, Floats]:
        """Each row's nearest anchors and their distances, ascending.

        A matrix product is fast, but its rounding depends on the batch. So it only rules out the
        anchors that no rounding could bring in, and the rest are measured row by row.
        """
        count = min(NEAREST_ANCHORS, len(self.anchors))
        anchors, norms, radius = self._unit_anchors
        centred = np.subtract(vectors, self.linear.mean, dtype=np.float64) / radius
        rough = centred.clip(-FARTHEST, FARTHEST).astype(np.float32)
        scores = (-2 * rough) @ anchors.T
        scores += norms
        rounding = 2 * (anchors.shape[1] + 4) * np.finfo(np.float32).eps
        limits = np.partition(scores, count - 1, axis=1)[:, count - 1]
        limits += rounding * (1 + np.vecdot(rough, rough))

        nearest = np.empty((len(vectors), count), np.int64)
        squares = np.empty(nearest.shape)
        for row, vector in enumerate(vectors):
            close = np.flatnonzero(scores[row] <= limits[row])
            gaps = np.subtract(self.anchors[close], vector, dtype=np.float64)
            measured = np.vecdot(gaps, gaps)
            order = measured.argsort(kind="stable")[:count]
            nearest[row], squares[row] = close[order], measured[order]
        return nearest, np.sqrt(squares)

    @cached_property
    def _unit_anchors(self) -> tuple[Vectors, Vectors, float]:
        """The anchors scaled into the unit ball at the mean, their squared lengths, the scale."""
        centred = np.subtract(self.anchors, self.linear.mean, dtype=np.float64)
        radius = float(np.linalg.norm(centred, axis=1).max()) or 1.0
        anchors = (centred / radius).astype(np.float32)
        return anchors, np.vecdot(anchors, anchors), radius

    @cached_property
    def _shifts(self) -> Floats:
        return np.subtract(self.images, self.linear.transform(self.anchors), dtype=np.float64)
