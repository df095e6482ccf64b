"""Statistics of a collection, which feedback uses besides the marks: its scale and its shape."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from nearfold.index.arrays import Flags, Floats, Vectors
from nearfold.index.feedback.geometry import euclidean_squared, inverted, squared_from
from nearfold.index.feedback.local_metric import FARTHEST, Anchors, Frame, LocalMetric
from nearfold.index.jit import read_only

SAMPLE_SIZE = 2000
"""More rows than this tell `CollectionStats.of` little that is new."""

AXES = 32
"""Principal directions that the local metric reshapes. Each costs as much as one more mark."""

NEIGHBOURS = 2
"""An item's nearest few are nearly always of its own class, and stand in for that class."""

SHRINKAGE = 0.25
"""Added to the neighbours' covariance, as a share of its typical variance, before inverting it."""

CONTRAST_POWER = 0.2
"""How strongly to favour directions in which the collection varies more than neighbours do."""

LOCAL_ROWS = 100
LOCAL_WEIGHT = 0.7
"""Classes differ in shape. So the neighbours of this many rows, those nearest the relevant
samples, add this much to the within-class covariance, which starts near 1 an axis."""

SCATTER_WEIGHT = 0.5
"""The relevant samples' own scatter adds this much in all, times the root of their number."""

_MAX_ALIKE = 64
"""More samples sharpen their scatter but add no weight, or it would drown what neighbours tell."""

_MIN_CONTRAST = 1e-3
"""A direction that is constant in the sample may not be so elsewhere, and must still count."""

_MIN_ROWS = 100
"""A covariance from fewer rows is mostly noise."""

_ASKED_ROWS = 1000
"""Rows whose neighbours are found: plenty for a covariance of `AXES` directions."""

_BACKGROUND_ROWS = 64
"""Every round scores them, and more would hardly steady their upper quantile."""

_OUTLIER_RADII = 10
"""A row this many median radii from the mean would set the scale all by itself."""


@dataclass(frozen=True)
class CollectionStats:
    """Statistics of a sample of the items.

    `centre` is their mean, and `spread` the RMS Euclidean distance between two of them.
    `axes` (orthonormal rows) span the directions in which items differ most. The rest is measured
    along them, in spreads: `total` is the covariance of all items, and `within` that within one
    class. `points` are some items' offsets from the centre, and `steps` (points,
    `NEIGHBOURS`, axes) the directions from each to its neighbours. `background` has a few whole
    vectors, which show what a model makes of a random item.
    """

    centre: Floats
    spread: float
    axes: Vectors
    total: Floats
    within: Floats
    points: Vectors
    steps: Vectors
    background: Vectors

    @classmethod
    def of(cls, sample: Vectors) -> Self:
        """From a random sample of the collection, shape (rows, dim). It may have no rows."""
        background = sample[:: len(sample) // _BACKGROUND_ROWS + 1].copy()
        centre, rows = _centred_inliers(sample)
        spread = float(np.sqrt(2 * np.vdot(rows, rows) / max(len(rows), 1)))
        if spread == 0 or len(rows) < _MIN_ROWS:
            flat, none = np.empty((0, 0)), np.empty((0, 0), np.float32)
            return cls(centre, spread or 1.0, sample[:0].copy(), flat, flat, none, none, background)
        rows /= spread
        axes = _principal_axes(rows)
        along = rows @ axes.T
        total = along.T @ along / len(rows)
        points = along[:: -(-len(along) // _ASKED_ROWS)]
        steps = _steps_to_neighbours(points, along)
        within = linalg.inv(_mean_one(_metric(steps, total)))
        axes32, points32, steps32 = (each.astype(np.float32) for each in (axes, points, steps))
        return cls(centre, spread, axes32, total, within, points32, steps32, background)

    def anchors(self, samples: Vectors, relevant: Flags) -> Anchors:
        """The samples and then the centre, under a metric that suits the relevant samples."""
        # Offsets from the most central sample are short, even if another one is wild.
        origin = samples[squared_from(self.centre, samples).argmin()]
        frame = Frame(read_only(origin.astype(np.float64)), self.spread)
        centre = ((self.centre - origin) / self.spread).clip(-FARTHEST, FARTHEST).astype(np.float32)
        offsets = np.concatenate([frame.offsets(samples), centre[None]])
        return Anchors.of(frame, self._local_metric(offsets[:-1][relevant] - centre), offsets)

    def _local_metric(self, alike: Vectors) -> LocalMetric:
        """A metric that plays down the directions in which neighbours, or `alike`, differ.

        Its matrix is the inverse square of their covariance, scaled so that the RMS distance
        between two items is 1. The plain inverse, Mahalanobis's, finds fewer relevant items.
        It departs from Euclid's only by the share of the items' variance that the axes hold.
        """
        if not len(self.axes):
            return LocalMetric(1.0, self.axes, np.empty((0, 0), np.float32))
        mean = alike.sum(axis=0) / len(alike)
        from_mean = squared_from(self.axes @ mean, self.points)
        near = self.steps.take(from_mean.argpartition(LOCAL_ROWS - 1)[:LOCAL_ROWS], 0)
        near = near.reshape(-1, len(self.axes))
        scatter = alike - mean
        along = (scatter @ self.axes.T).astype(np.float64)
        length = float(np.vecdot(scatter, scatter).sum(dtype=np.float64))
        weight = SCATTER_WEIGHT * min(len(alike), _MAX_ALIKE) ** 0.5 / (length or 1.0)
        local = _mean_one((near.T @ near).astype(np.float64))
        covariance = self.within + LOCAL_WEIGHT * local + weight * (along.T @ along)
        stretch = _mean_one(inverted(covariance @ covariance)) - np.eye(len(covariance))
        stretch *= 2 * self.total.trace()
        unit = float(np.sqrt(1 + 2 * np.vdot(self.total, stretch)))
        return LocalMetric(unit, self.axes, stretch.astype(np.float32, order="C"))


def _mean_one(metric: Floats) -> Floats:
    """Scaled so that the axes count, on average, as much as any other direction."""
    return metric * (len(metric) / float(metric.trace() or 1.0))


def _centred_inliers(sample: Vectors) -> tuple[Floats, Floats]:
    """The mean of the rows that are not wild, and their offsets from it."""
    if not len(sample):
        return np.zeros(sample.shape[1]), sample.astype(np.float64)
    squared = squared_from(sample.mean(axis=0, dtype=np.float64), sample)
    inliers = sample[squared <= _OUTLIER_RADII**2 * (np.median(squared) or np.inf)]
    centre = inliers.mean(axis=0, dtype=np.float64)
    return centre, inliers - centre


def _principal_axes(rows: Floats) -> Floats:
    """Orthonormal rows that roughly span the top `AXES` principal directions."""
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], min(AXES, rows.shape[1])))
    for _ in range(3):
        basis, _ = np.linalg.qr(rows.T @ (rows @ basis))
    return np.ascontiguousarray(basis.T)


def _steps_to_neighbours(points: Floats, rows: Floats) -> Floats:
    """Unit vectors, shape (points, `NEIGHBOURS`, axes). They are 0 where a neighbour is lacking."""
    squared = euclidean_squared(points, rows)
    squared[squared < 1e-12] = np.inf  # The row itself, and its copies.
    nearest = np.argpartition(squared, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    lengths = np.sqrt(np.take_along_axis(squared, nearest, axis=1))
    steps: Floats = (points[:, None] - rows[nearest]) / lengths[..., None]
    return steps


def _metric(steps: Floats, total: Floats) -> Floats:
    """The inverse covariance of the directions between neighbours, tilted toward high contrast.

    Contrast is total variance over neighbour variance: Fisher's ratio, with neighbours for classes.
    """
    identity = np.eye(len(total))
    if not steps.any():
        return identity
    steps = steps.reshape(-1, len(total))
    local = steps.T @ steps
    local = local / _typical(linalg.eigvalsh(local).astype(np.float64)) + SHRINKAGE * identity
    contrast, directions = linalg.eigh(total, local)
    tilt = np.maximum(contrast / _typical(contrast), _MIN_CONTRAST) ** CONTRAST_POWER
    metric: Floats = directions * tilt @ directions.T
    return metric


def _typical(variances: Floats) -> float:
    """Their mean, each weighted by itself, so that empty directions do not count."""
    return float(variances @ variances / variances.sum())
