"""What a search runs over."""

from dataclasses import dataclass

from nearfold.index.arrays import Vectors
from nearfold.index.metric import Metric
from nearfold.index.storage.ids import Ids
from nearfold.index.storage.integrity import Integrity
from nearfold.index.storage.selection import Selection


@dataclass(frozen=True)
class Rows:
    """A collection's vectors and ids, by slot, at one moment. Later writes never change it."""

    metric: Metric
    vectors: Vectors
    ids: Ids
    live: Selection
    integrity: Integrity | None = None
    """None for rows that lie in no vector file, and so have nothing to be checked against."""
