"""The two forms of a fitted projection, and how one is read back from its arrays."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import NDArray

from nearfold.index.projection.free import FreeProjection
from nearfold.index.projection.linear import LinearProjection

Form = Literal["linear", "free"]
Projection = LinearProjection | FreeProjection
"""An immutable map to fewer dimensions. A row's image does not depend on its batch."""


def projection_from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Projection:
    """Undoes `to_arrays`. Other entries of `arrays` are ignored."""
    linear = LinearProjection(arrays["mean"], arrays["matrix"])
    if "anchors" in arrays:
        return FreeProjection(linear, arrays["anchors"], arrays["images"])
    return linear
