"""A safetensors file, whose tensors are read as the arrays of an .npz are."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from nearfold.cli.files.arrays import of_arrays
from nearfold.cli.files.source import ReadOptions, Source
from nearfold.cli.output import UserError


def read(path: Path, _suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    try:
        file = cleanup.enter_context(safe_open(path, "numpy"))
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        tensors = {
            name: _Tensor(each)
            for name, each in slices.items()
            if each.get_shape() and all(each.get_shape()) and not options.ignores(name)
        }
    except (SafetensorError, TypeError, AttributeError) as error:  # The last two, for a rare dtype.
        raise UserError(f"cannot read it as safetensors: {error}") from None
    return of_arrays(tensors, options)


class _Tensor:
    """A tensor that is read a slice at a time, with bfloat16 widened to float32."""

    def __init__(self, stored: Any) -> None:
        self._stored, self.shape = stored, tuple(stored.get_shape())
        self.dtype = self[:1].dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        values: np.ndarray = self._stored[rows]
        return values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values
