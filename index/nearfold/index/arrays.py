"""Names for the array types that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # Of shape (n, dim), C-contiguous.
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Slots = NDArray[np.int64]  # Row numbers in a collection's vector file. A compaction changes them.
PackedBits = NDArray[np.uint8]  # A bit for each slot, lowest first, as `IDSelectorBitmap` reads.
