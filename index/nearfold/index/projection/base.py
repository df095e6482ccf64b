"""What every fitted projection offers, and how one is read back from its arrays."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from nearfold.index.arrays import Vectors
from nearfold.index.projection.free import FreeProjection
from nearfold.index.projection.linear import LinearProjection

Form = Literal["linear", "free"]


class Projection(Protocol):
    """An immutable map to fewer dimensions. A row's image does not depend on its batch."""

    @property
    def reduced_dim(self) -> int: ...

    @property
    def linear(self) -> LinearProjection:
        """The linear map that this projection is, or starts from."""

    def transform(self, vectors: Vectors) -> Vectors:
        """Maps (n, dim) vectors to (n, reduced_dim) images."""

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays for `np.savez`, which `projection_from_arrays` reads."""


def projection_from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Projection:
    """Undoes `to_arrays`. Other entries of `arrays` are ignored."""
    linear = LinearProjection(arrays["mean"], arrays["matrix"])
    if "anchors" in arrays:
        return FreeProjection(linear, arrays["anchors"], arrays["images"])
    return linear
