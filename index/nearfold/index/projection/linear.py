"""Linear projections, which cost one matrix product to apply."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Vectors

BLOCK_ROWS = 1024  # Centred at once, so that projecting a memory-mapped file does not copy it all.


@dataclass(frozen=True, eq=False)
class LinearProjection:
    """Maps x to (x - mean) @ matrix, in the data's own units. The matrix is (dim, reduced_dim)."""

    mean: Vectors
    matrix: Vectors

    @property
    def reduced_dim(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def linear(self) -> "LinearProjection":
        """The linear map that a projection is, or starts from."""
        return self

    def transform(self, vectors: Vectors) -> Vectors:
        """Maps (n, dim) vectors to (n, reduced_dim) images."""
        images = np.empty((len(vectors), 1, self.reduced_dim), np.float32)
        for start in range(0, len(vectors), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            centred = np.subtract(vectors[rows], self.mean, order="C")
            # A product for each row: BLAS rounds a joint product differently for each batch size.
            np.matmul(centred[:, None], self.matrix, out=images[rows])
        return images.reshape(len(vectors), self.reduced_dim)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays for `np.savez`, which `projection_from_arrays` reads."""
        return {"mean": self.mean, "matrix": self.matrix}


def pca(vectors: Vectors, reduced_dim: int) -> LinearProjection:
    """The projection on the leading principal components, for comparison with WMDS."""
    axes = np.linalg.eigh(np.atleast_2d(np.cov(vectors, rowvar=False))).eigenvectors[:, ::-1]
    mean = vectors.mean(axis=0, dtype=np.float64)
    return LinearProjection(mean.astype(np.float32), axes[:, :reduced_dim].astype(np.float32))
