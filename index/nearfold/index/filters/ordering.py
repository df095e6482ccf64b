"""Lists items in order of a field's numbers and dates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.filters.column import Column
from nearfold.index.filters.keys import KEY_BYTES, ORDERED, just_after
from nearfold.index.filters.paths import Path, parse_path
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import best

UNORDERED = b"\xff" * KEY_BYTES
"""The rank of an item that has no value to be ordered by. Those come last."""

_COMPLEMENT = bytes(range(255, -1, -1))


class Position(NamedTuple):
    """An item's place in a scroll. Positions sort as their items come, from any shard."""

    rank: bytes = b""
    id: str = ""


@dataclass(frozen=True)
class Order:
    """A field to order by, and the direction."""

    path: Path
    descending: bool

    @staticmethod
    def parse(text: str) -> "Order":
        """Reads "price", or "-price" for the largest first."""
        return Order(parse_path(text.removeprefix("-")), text.startswith("-"))

    def following(
        self, column: Column, among: Bitmap, ids: Ids, start: Position, count: int
    ) -> tuple[Slots, list[bytes]]:
        """The first `count` of `among` that have a value and follow `start`, and their ranks."""
        low, high = ORDERED
        if start.rank:
            key = self._flipped(start.rank)
            among -= column.select([(just_after(key), high) if self.descending else (low, key)])
            tied = (among & column.select([(key, just_after(key))])).slots
            among = among.without(tied[~ids.follow(tied, start.id)])
            low, high = (low, just_after(key)) if self.descending else (key, high)
        keys, slots = column.leading((low, high), among, count, self.descending)
        places = np.sort(keys, kind="stable").searchsorted(keys).astype(np.float64)
        first = best(ids, slots, -places if self.descending else places, count)
        ranks = [self._flipped(key.ljust(KEY_BYTES, b"\0")) for key in keys[first].tolist()]
        return slots[first], ranks

    def _flipped(self, key: bytes) -> bytes:
        """A key's rank, or a rank's key."""
        return key.translate(_COMPLEMENT) if self.descending else key
