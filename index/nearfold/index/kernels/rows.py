"""What a search runs over."""

from dataclasses import dataclass

from nearfold.index.arrays import Vectors
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.metric import Metric


@dataclass(frozen=True)
class Rows:
    """A collection's vectors and ids, by slot, as of one commit. Later writes never change it."""

    metric: Metric
    vectors: Vectors
    ids: Ids
    live: Bitmap
