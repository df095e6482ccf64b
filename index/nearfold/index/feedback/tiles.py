"""A matrix product for kernels, in which a row's result does not depend on the other rows.

BLAS is slower at these sizes, and its rounding varies with the size of the batch.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearfold.index.arrays import Vectors
from nearfold.index.jit import kernel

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
    _multiply_panel(tile, panels[panel], products, LANES * panel)


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_panel(_context: Any, tile: Any, panel: Any, products: Any, first: Any) -> Any:
    """`products[:, first : first + LANES] = tile[:, : len(panel)] @ panel`, for C-ordered arrays.

    It is written in LLVM's vectors, since Numba would keep the sums in memory.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile, panel, products = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], arguments, strict=False)
        )
        lanes, index = ir.VectorType(ir.FloatType(), LANES), cgutils.intp_t
        zeros, first_lane = lanes(None), ir.VectorType(cgutils.int32_t, LANES)(None)

        def at(array: Any, row: Any, column: Any, kind: Any) -> Any:
            start = builder.mul(row, builder.extract_value(array.shape, 1))
            address = builder.gep(array.data, [builder.add(start, column)])
            return builder.bitcast(address, kind.as_pointer())

        sums = [cgutils.alloca_once_value(builder, zeros) for _ in range(TILE)]
        with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as loop:
            columns = builder.load(at(panel, loop.index, index(0), lanes), align=4)
            for row, total in enumerate(sums):
                value = builder.load(at(tile, index(row), loop.index, lanes.element))
                value = builder.insert_element(zeros, value, index(0))
                term = builder.fmul(builder.shuffle_vector(value, zeros, first_lane), columns)
                builder.store(builder.fadd(builder.load(total), term), total)
        for row, total in enumerate(sums):
            place = at(products, index(row), arguments[3], lanes)
            builder.store(builder.load(total), place, align=4)

    return types.void(tile, panel, products, first), generate
