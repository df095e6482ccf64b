"""Names for the array types that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
"""One vector a row, C-contiguous."""

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

Slots = NDArray[np.int64]
"""Positions in a collection's vector file. They hold only within one view of the collection."""

PackedBits = NDArray[np.uint8]
"""One bit a slot, least significant first, as `faiss.IDSelectorBitmap` reads it."""
