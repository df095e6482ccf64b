"""The coarse quantizer: which inverted lists hold a row.

Every row is in its nearest centroid's list. A query misses that list when it lies off the centroid
in the same direction as the row, only farther. So half the rows are also in a second list, whose
centroid is near but off in another direction, and is therefore not missed by the same queries. The
loss that picks it is that of Sun, Simcha, Dopson, Guo and Kumar's SOAR.
"""

from dataclasses import dataclass
from typing import Self

import faiss
import numpy as np

from nearfold.index.arrays import Ints, Vectors
from nearfold.index.jit import kernel

TRAINING_ROWS_PER_LIST = 48
SECOND_SHARE = 0.5  # The share of rows in two lists. More would add bytes, and save little.
_CLUSTERING_STEPS = 5
_CHOICES = 16  # A second list is one of this many nearest.
_SAME_DIRECTION = 2.0  # SOAR's lambda: the penalty on a second residual parallel to the first.


def list_count(rows: int) -> int:
    """FAISS's nlist: enough lists to scan little, and few enough that each fills several blocks."""
    return max(1, min(rows // 96, round(rows**0.65 / 2.5)))


@dataclass(frozen=True, eq=False)
class Partition:
    """The k-means centroids, of shape (lists, 2 * codes), and the rule for a row's second list."""

    centroids: Vectors
    spreads: Vectors
    """The mean squared distance from each centroid to the rows that it is nearest to."""
    max_second_loss: float
    """A row is also put in its second-choice list when the SOAR loss of that is below this."""

    @classmethod
    def train(cls, points: Vectors, count: int) -> Self:
        """Clusters (n, 2 * codes) points, given in random order, into `count` lists."""
        clusters = faiss.Kmeans(
            points.shape[1], count, niter=_CLUSTERING_STEPS, min_points_per_centroid=1
        )
        clusters.train(points)
        first, _, losses = _choices(points, clusters.centroids)
        sizes, sums = np.bincount(first, minlength=count), np.zeros_like(clusters.centroids)
        np.add.at(sums, first, points)
        centroids = np.divide(sums, sizes[:, None], clusters.centroids, where=sizes[:, None] > 0)
        residuals = points - centroids[first]
        spreads = np.bincount(first, np.vecdot(residuals, residuals), count) / sizes.clip(min=1)
        max_second_loss = np.quantile(losses, SECOND_SHARE, method="lower")
        return cls(centroids, spreads.astype(np.float32), float(max_second_loss))

    def assign(self, points: Vectors) -> tuple[Ints, Ints]:
        """The position of each entry's point, and its list. All first entries come first."""
        first, second, losses = _choices(points, self.centroids)
        (twice,) = np.nonzero(losses < self.max_second_loss)
        return np.append(np.arange(len(points)), twice), np.append(first, second[twice])


def _choices(points: Vectors, centroids: Vectors) -> tuple[Ints, Ints, Vectors]:
    """Each point's nearest list, its best second list, and the SOAR loss of that."""
    _, nearest = faiss.knn(points, centroids, min(_CHOICES, len(centroids)))
    return nearest[:, 0], *_second_choices(points, centroids, nearest)


@kernel
def _second_choices(points: Vectors, centroids: Vectors, nearest: Ints) -> tuple[Ints, Vectors]:
    """Each point's best second list among its (n, choices) `nearest`, and that list's SOAR loss.

    A loss is in units of the first squared residual, so one bound suits dense and sparse regions.
    """
    second, losses = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
    residual = np.empty(points.shape[1], np.float32)
    for row in range(len(points)):
        second[row], losses[row], first_square = 0, np.inf, np.float32(0)
        for i in range(len(residual)):
            residual[i] = points[row, i] - centroids[nearest[row, 0], i]
            first_square += residual[i] ** 2
        for choice in range(1, nearest.shape[1]):
            number, square, along = nearest[row, choice], np.float32(0), np.float32(0)
            for i in range(len(residual)):
                other = points[row, i] - centroids[number, i]
                square += other * other
                along += other * residual[i]
            loss = square / first_square + _SAME_DIRECTION * (along / first_square) ** 2
            if loss < losses[row]:
                second[row], losses[row] = number, loss
    return second, losses
