"""The three ways to measure distance. Under each, smaller is closer."""

from enum import StrEnum

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.jit import kernel


class Metric(StrEnum):
    """Euclidean distance, one minus the cosine, or the negated dot product."""

    L2 = "l2"
    COSINE = "cosine"
    DOT = "dot"

    def for_projection(self, vectors: Vectors) -> Vectors:
        """The vectors as WMDS sees them: under cosine, Euclidean order needs unit length."""
        return unit(vectors) if self is Metric.COSINE else vectors

    def for_feedback(self, vectors: Vectors) -> Vectors:
        """The vectors as AQK sees them: it needs a true distance, which dot is not."""
        return vectors if self is Metric.L2 else unit(vectors)


@kernel
def lengths(vectors: Vectors) -> Floats:
    """The (n,) Euclidean lengths of (n, dim) rows, in float64, where no float32 overflows."""
    result = np.empty(len(vectors))
    for row in range(len(vectors)):
        total = 0.0
        for column in range(vectors.shape[1]):
            total += np.float64(vectors[row, column]) ** 2
        result[row] = np.sqrt(total)
    return result


@kernel
def unit(vectors: Vectors) -> Vectors:
    """The (n, dim) rows, each scaled to length 1. A zero row stays zero."""
    result = np.empty(vectors.shape, np.float32)
    for row, length in enumerate(lengths(vectors)):
        scale = 1 / length if length > 0 else 0.0
        for column in range(vectors.shape[1]):
            result[row, column] = vectors[row, column] * scale
    return result
