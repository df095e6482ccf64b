"""Weighted multidimensional scaling as a fit-and-transform estimator."""

from numbers import Integral, Real
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError, NotReadyError
from nearfold.index.projection.base import Form, Projection
from nearfold.index.projection.sample import Sample

LARGEST_VALUE = 1e34  # Leaves room in float32 for an image, which sums thousands of values.


class WMDS:
    """Reduces vectors to `reduced_dim` dimensions so that near neighbours stay near.

    After Wu, Manjunath and Shin, "Dimensionality Reduction for Image Retrieval".

    Args:
        reduced_dim: The dimension of the images, at most that of the vectors.
        form: "linear" fits one matrix. "free" lets each sampled row move on its own, as the paper
            does: more faithful, and slower to fit and to apply.
        m: A pair's weight falls to 1/e at the distance of the m-th nearest neighbour (eq. 3).
        threshold: Pairs that weigh no more than this are left out.
        seed: Chooses the sample.
    """

    def __init__(
        self,
        reduced_dim: int,
        *,
        form: Form = "linear",
        m: int = 50,
        threshold: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.reduced_dim = _checked_integer("reduced_dim", reduced_dim, least=1)
        self.m = _checked_integer("m", m, least=1)
        self.seed = _checked_integer("seed", seed, least=0)
        if form not in get_args(Form):
            raise InvalidInputError(f'form is {form!r}; use "linear" or "free"')
        if not (isinstance(threshold, Real) and 0 <= float(threshold) < 1):
            raise InvalidInputError(f"threshold is {threshold!r}; use at least 0 and less than 1")
        self.form: Form = form
        self.threshold: float = float(threshold)
        self._fitted: tuple[Projection, tuple[float, ...]] | None = None

    def fit(self, vectors: ArrayLike) -> Self:
        """Fits on up to 8,000 distinct rows of the (n, dim) `vectors`."""
        checked = _checked_vectors(vectors)
        count, dim = checked.shape
        if count == 0:
            raise InvalidInputError("there are no vectors to fit; give at least one")
        if self.reduced_dim > dim:
            raise InvalidInputError(
                f"reduced_dim is {self.reduced_dim}, but the vectors have only {dim} values"
            )
        sample = Sample.of(checked, m=self.m, threshold=self.threshold, seed=self.seed)
        if len(sample.rows) > 1 and len(sample.pairs.weights) == 0:
            raise InvalidInputError(
                f"no pair weighs more than threshold {self.threshold}; lower it"
            )
        self._fitted = sample.fit_with_stress(self.reduced_dim, self.form)
        return self

    def transform(self, vectors: ArrayLike) -> Vectors:
        """Maps (n, dim) vectors, seen by `fit` or not, to (n, reduced_dim) float32 images."""
        dim = len(self.projection.linear.mean)
        checked = _checked_vectors(vectors)
        if checked.shape[1] != dim:
            raise InvalidInputError(
                f"the vectors have {checked.shape[1]} values; this WMDS was fitted on {dim}"
            )
        return self.projection.transform(checked)

    @property
    def projection(self) -> Projection:
        """The fitted map. A later `fit` makes a new one and leaves this one as it is."""
        return self._result()[0]

    @property
    def stress(self) -> tuple[float, ...]:
        """Eq. 1 over the sampled pairs, at the start and after each step. It never rises."""
        return self._result()[1]

    def _result(self) -> tuple[Projection, tuple[float, ...]]:
        if self._fitted is None:
            raise NotReadyError("this WMDS is not fitted; call fit(vectors) first")
        return self._fitted


def _checked_integer(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidInputError(f"{name} is {value!r}; use a whole number of at least {least}")
    return int(value)


def _checked_vectors(vectors: ArrayLike) -> Vectors:
    try:
        array = np.asarray(vectors)
    except ValueError as error:
        raise InvalidInputError("the vectors differ in length; give an (n, dim) array") from error
    if array.dtype.kind not in "biuf":
        raise InvalidInputError(f"the vectors hold {array.dtype}; give real numbers")
    if array.ndim != 2 or array.shape[1] == 0:
        raise InvalidInputError(f"the vectors have shape {array.shape}; give an (n, dim) array")
    extremes = np.array([array.min(axis=1), array.max(axis=1)], np.float64)
    bad = np.flatnonzero(~(np.abs(extremes) <= LARGEST_VALUE).all(axis=0))
    if len(bad):
        raise InvalidInputError(
            f"vector {bad[0]} holds NaN, infinity or a value beyond {LARGEST_VALUE:g}; "
            "drop or rescale it"
        )
    return np.ascontiguousarray(array, np.float32)
