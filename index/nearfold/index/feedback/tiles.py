"""A matrix product for kernels, in which a row's result does not depend on the other rows.

BLAS is slower at these sizes, and its rounding varies with the size of the batch.
"""

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.jit import kernel
from nearfold.index.kernels.panels import multiply_panel

TILE = 6
LANES = 16
"""The rows and the columns that are multiplied at once. Their sums fit in AVX2's registers."""


@kernel
def panels_of(columns: Vectors) -> Vectors:
    """Packs (c, dim) `columns` for `multiply`, as (c / LANES, dim, LANES), padded with zeros."""
    count, dim = columns.shape
    panels = np.zeros((-(-count // LANES), dim, LANES), np.float32)
    for column in range(count):
        for i in range(dim):
            panels[column // LANES, i, column % LANES] = columns[column, i]
    return panels


@kernel
def multiply(tile: Vectors, panels: Vectors, panel: int, products: Vectors) -> None:
    """Writes one panel's columns of `tile @ columns.T` into `products`, (TILE, LANES * panels).

    `tile` is (TILE, at least dim), and only its first dim columns count.
    """
    multiply_panel(tile, TILE, panels[panel], LANES, products, LANES * panel)
