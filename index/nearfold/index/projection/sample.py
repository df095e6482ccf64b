"""A sample of rows with its neighbour graph, from which projections of any size are fitted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Ints, Vectors
from nearfold.index.projection.base import Form, Projection
from nearfold.index.projection.free import FreeProjection
from nearfold.index.projection.linear import LinearProjection
from nearfold.index.projection.majorization import fit_images, fit_matrix
from nearfold.index.projection.pairs import Pairs, Points, neighbour_pairs, uniform_pairs

SAMPLE_SIZE = 8000  # Finding neighbours is quadratic in the rows, and more add little fidelity.
SAMPLE_VALUES = 1 << 25  # Bounds a sample of very long vectors, whose fit is cubic in its rows.
DRAWS_PER_ROW = 8  # Ends the search for distinct rows in a large collection that repeats a few.
OUTLIER_FACTOR = 20  # A row this many times farther out than 99% of rows would dominate the stress.
LINEAR_STEPS, FREE_STEPS = 8, 30  # More steps lower the stress, but hardly help unseen vectors.
SINGLE_PRECISION_RADIUS = 0.03
"""Float32 resolves a neighbourhood whose radius is this share of its distance from the mean."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct rows of a set of vectors, and the weighted pairs among them."""

    rows: Ints
    """The indexes of the rows drawn, ascending."""
    vectors: Vectors
    """Those rows."""
    mean: Vectors
    scale: float
    points: Points
    """(vectors - mean) / scale, whose squares neither overflow nor vanish."""
    pairs: Pairs

    @classmethod
    def of(
        cls,
        vectors: Vectors,
        *,
        m: int = 50,
        threshold: float = 0.0,
        seed: int = 0,
        size: int = SAMPLE_SIZE,
    ) -> Self:
        """Draws up to `size` of (n, dim) finite vectors, n >= 1, and weighs pairs by eq. 3."""
        rng, size = np.random.default_rng(seed), min(size, SAMPLE_VALUES // vectors.shape[1])
        rows = _without_outliers(vectors, _distinct_rows(vectors, size, rng))
        drawn = np.ascontiguousarray(vectors[rows], np.float32)
        exact = drawn.astype(np.float64)
        mean = exact.mean(axis=0).astype(np.float32)
        exact -= mean
        scale = float(max(exact.max(), -exact.min())) or 1.0
        exact /= scale

        points: Points = exact.astype(np.float32)
        pairs, radii = neighbour_pairs(points, m, threshold, rng)
        if np.any(radii**2 < SINGLE_PRECISION_RADIUS**2 * np.vecdot(exact, exact)):
            points = exact
            pairs, _ = neighbour_pairs(points, m, threshold, rng)
        return cls(rows, drawn, mean, scale, points, pairs)

    def unweighted(self, share: float = 1.0, *, seed: int = 0) -> Self:
        """The same rows for plain MDS (eq. 2), from a random `share` of all their distances."""
        return replace(self, pairs=uniform_pairs(self.points, share, np.random.default_rng(seed)))

    def principal_axes(self, fewest: int = 0) -> tuple[Floats, Floats]:
        """The eigenvalues (n,) of X'VX, descending, and its eigenvectors as columns (dim, n).

        An eigenvalue is the spread of neighbours' differences along its axis, in units of `scale`
        squared. The largest entry of each axis is positive. A sample with fewer rows than
        dimensions has an axis for each row, and more of eigenvalue 0 only to make up `fewest`.
        """
        values, axes = self._axes
        if (extra := fewest - len(values)) <= 0:
            return values, axes
        basis, _ = np.linalg.qr(np.hstack([axes, np.eye(len(axes), extra)]))
        return np.pad(values, (0, extra)), np.hstack([axes, _signed(basis[:, len(values) :])])

    def fit(self, reduced_dim: int, form: Form = "linear") -> Projection:
        """Fits a projection to 1 <= `reduced_dim` <= dim dimensions."""
        return self.fit_with_stress(reduced_dim, form)[0]

    def fit_with_stress(self, reduced_dim: int, form: Form) -> tuple[Projection, tuple[float, ...]]:
        """As `fit`, and eq. 1 at the start and after each step."""
        axes = self.principal_axes(reduced_dim)
        descent = fit_matrix(self.pairs, self.points, axes, reduced_dim, LINEAR_STEPS)
        linear = LinearProjection(self.mean, descent.solution.astype(np.float32))
        if form == "linear":
            return linear, descent.stress
        freed = fit_images(self.pairs, self.points @ descent.solution, FREE_STEPS)
        images = (freed.solution * self.scale).astype(np.float32)
        return FreeProjection(linear, self.vectors, images), descent.stress + freed.stress[1:]

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        count, dim = self.points.shape
        if count < dim:  # Solve the smaller problem, within the span of the points.
            span, triangle = np.linalg.qr(self.points.T.astype(np.float64))
            values, turn = np.linalg.eigh(self.pairs.scatter(triangle.T))
            axes = span @ turn
        else:
            values, axes = np.linalg.eigh(self.pairs.scatter(self.points))
        return values[::-1].clip(min=0), _signed(axes[:, ::-1])


def _signed(axes: Floats) -> Floats:
    """The columns, each turned so that its largest entry is positive."""
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    signed: Floats = axes * signs
    return signed


def _distinct_rows(vectors: Vectors, size: int, rng: np.random.Generator) -> Ints:
    """Draws rows that all differ: among repeats, T of eq. 3 would be zero."""
    draws = min(len(vectors), DRAWS_PER_ROW * size)
    found: dict[bytes, int] = {}
    for row in rng.choice(len(vectors), draws, replace=False).tolist():
        found.setdefault((vectors[row] + 0).tobytes(), row)  # Adding 0 turns -0.0 into 0.0.
        if len(found) == size:
            break
    return np.array(sorted(found.values()), np.int64)


def _without_outliers(vectors: Vectors, rows: Ints) -> Ints:
    few = rows[:: len(rows) // 100 + 1]  # A rough centre will do.
    gaps = vectors[rows] - np.median(vectors[few].astype(np.float64), axis=0)
    radii = np.sqrt(np.vecdot(gaps, gaps))
    kept: Ints = rows[radii <= OUTLIER_FACTOR * np.quantile(radii, 0.99, method="higher")]
    return kept
