"""Products with a fixed matrix, which is kept in 16 bits and laid out in the order it is read.

A lone query reads the whole index transform and every centroid, which is more than the codes and
rows that it goes on to read. So half the bytes take about half the time, and leave the rest of the
search in the CPU's cache. Unlike BLAS, this repacks nothing for each call, and gives a row the same
bits in any batch.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearfold.index.arrays import Vectors
from nearfold.index.jit import kernel

Panels = NDArray[np.int16]

_WIDTH = 64  # For two rows at once, the sums fill eight 512-bit registers.
_LARGEST = np.iinfo(np.int16).max


class PackedMatrix(NamedTuple):
    """An (m, dim) matrix, with each row rounded to whole multiples of a step of its own."""

    panels: Panels
    """Shape (ceil(m / 64), dim, 64): the multiples, transposed, for 64 rows at a time."""
    steps: Vectors
    """Shape (m,)."""

    @classmethod
    def of(cls, matrix: Vectors) -> Self:
        steps = np.abs(matrix).max(axis=1) / np.float32(_LARGEST)
        multiples = np.rint(matrix / np.where(steps > 0, steps, 1)[:, None])
        padded = np.pad(multiples.clip(-_LARGEST, _LARGEST), ((0, -len(matrix) % _WIDTH), (0, 0)))
        panels = padded.reshape(-1, _WIDTH, matrix.shape[1]).transpose(0, 2, 1)
        return cls(np.ascontiguousarray(panels, np.int16), steps)

    def unpacked(self) -> Vectors:
        """The (m, dim) matrix, as rounded."""
        rows = self.panels.transpose(0, 2, 1).reshape(-1, self.panels.shape[1])
        matrix: Vectors = rows[: len(self.steps)] * self.steps[:, None]
        return matrix


@kernel
def products(rows: Vectors, panels: Panels, steps: Vectors) -> Vectors:
    """`rows @ matrix.T`, of shape (n, m), for (n, dim) contiguous rows and a `PackedMatrix`."""
    result, sums = np.empty((len(rows), len(steps)), np.float32), np.empty((2, _WIDTH), np.float32)
    for panel in range(len(panels)):
        own = steps[panel * _WIDTH : (panel + 1) * _WIDTH]
        for first in range(0, len(rows), 2):
            last = min(first + 1, len(rows) - 1)
            multiply_panel(rows[first:], 2, panels[panel], _WIDTH, sums, 0)
            for row in range(first, last + 1):
                out = result[row, panel * _WIDTH :]
                for column in range(len(own)):
                    out[column] = sums[row - first, column] * own[column]
    return result


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def multiply_panel(
    _context: Any, rows: Any, height: Any, panel: Any, width: Any, sums: Any, first: Any
) -> Any:
    """`sums[:height, first : first + width] = rows[:height, :dim] @ panel`, within a kernel.

    `panel` is (dim, width), of float32 or int16, and all arrays are C-ordered. `height` and `width`
    are constants. If `rows` has fewer than `height`, its last row stands in for the rest. It is
    written in LLVM's vector types, since a loop in Numba would keep the sums in memory.
    """
    if not isinstance(height, types.IntegerLiteral) or {rows.layout, panel.layout} != {"C"}:
        return None
    lanes, index = width.literal_value, cgutils.intp_t
    floats, first_lane = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(cgutils.int32_t, lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = (
            context.make_array(signature.args[at])(context, builder, arguments[at])
            for at in (0, 2, 4)
        )

        def at(array: Any, row: Any, column: Any, kind: Any) -> Any:
            start = builder.mul(row, builder.extract_value(array.shape, 1))
            address = builder.gep(array.data, [builder.add(start, column)])
            return builder.bitcast(address, kind.as_pointer())

        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(floats, [floats] * 3), f"llvm.fmuladd.v{lanes}f32"
        )
        last = builder.sub(builder.extract_value(left.shape, 0), index(1))
        numbers = [
            builder.select(builder.icmp_signed("<", index(row), last), index(row), last)
            for row in range(height.literal_value)
        ]
        totals = [cgutils.alloca_once_value(builder, floats(None)) for _ in numbers]
        stored = ir.VectorType(context.get_data_type(panel.dtype), lanes)
        with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as loop:
            weights = builder.load(at(right, loop.index, index(0), stored), align=2)
            weights = builder.sitofp(weights, floats) if panel.dtype == types.int16 else weights
            for row, total in zip(numbers, totals, strict=True):
                value = builder.load(at(left, row, loop.index, floats.element))
                value = builder.insert_element(floats(None), value, index(0))
                spread = builder.shuffle_vector(value, value, first_lane(None))
                added = builder.call(multiply_add, [spread, weights, builder.load(total)])
                builder.store(added, total)
        for row, total in enumerate(totals):
            builder.store(builder.load(total), at(out, index(row), arguments[5], floats), align=4)

    return types.void(rows, height, panel, width, sums, types.intp), generate
