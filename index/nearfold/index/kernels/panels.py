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
            _multiply_panel(rows[first], rows[last], panels[panel], sums)
            for row in range(first, last + 1):
                out = result[row, panel * _WIDTH :]
                for column in range(len(own)):
                    out[column] = sums[row - first, column] * own[column]
    return result


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_panel(_context: Any, first: Any, second: Any, panel: Any, sums: Any) -> Any:
    """Writes the products of two (dim,) rows with a (dim, 64) panel into the (2, 64) `sums`.

    It is written in LLVM's vector types, since a loop in Numba would keep the sums in memory.
    """
    floats = ir.VectorType(ir.FloatType(), _WIDTH)
    shorts = ir.VectorType(ir.IntType(16), _WIDTH)
    zeros = ir.Constant(ir.VectorType(cgutils.int32_t, _WIDTH), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(array: Any, kind: Any, number: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [number])

        *rows, matrix, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(floats, [floats] * 3), f"llvm.fmuladd.v{_WIDTH}f32"
        )
        totals = [cgutils.alloca_once_value(builder, floats(None)) for _ in rows]
        with cgutils.for_range(builder, rows[0].nitems) as loop:
            stored = builder.load(vector_at(matrix, shorts, loop.index), align=2)
            weights = builder.sitofp(stored, floats)
            for row, total in zip(rows, totals, strict=True):
                value = builder.load(builder.gep(row.data, [loop.index]))
                lane = builder.insert_element(floats(None), value, cgutils.int32_t(0))
                spread = builder.shuffle_vector(lane, lane, zeros)
                builder.store(
                    builder.call(multiply_add, [spread, weights, builder.load(total)]), total
                )
        for number, total in enumerate(totals):
            builder.store(builder.load(total), vector_at(out, floats, cgutils.intp_t(number)), 4)

    if all(array.layout == "C" for array in (first, second, panel, sums)):
        return types.void(first, second, panel, sums), generate
    return None
