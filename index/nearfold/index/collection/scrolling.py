"""The pages of a scroll: what is asked for, how much fits in one, and the token for the next."""

import base64
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

import numpy as np

from nearfold.index.arrays import Ints
from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.keys import KEY_BYTES
from nearfold.index.filters.ordering import UNORDERED, Order, Position
from nearfold.index.filters.tree import Filter
from nearfold.index.values.options import Include
from nearfold.index.values.results import Items

_PAGE_BYTES = 3 << 20  # Keeps a page within the 4 MiB that gRPC clients accept by default.


@dataclass(frozen=True)
class PageRequest:
    """Up to `size` of the matching items after `start`, in order of id if there is no `order`."""

    where: Filter | None
    include: Include
    order: Order | None
    start: Position
    size: int

    def fitting(self, sizes: Ints) -> int:
        """How many of the next items, which take so many bytes each, go in the page."""
        most = max(1, int(np.searchsorted(sizes.cumsum(), _PAGE_BYTES)))
        return min(most, self.size, len(sizes))


class Page(NamedTuple):
    items: Items
    first: Position | None
    """Of its first item."""
    resume_after: Position | None
    """None on the last page."""


def token_of(position: Position, order: Order | None) -> str:
    rank = _mark_of(order) + position.rank if order else b""
    return base64.urlsafe_b64encode(rank + position.id.encode()).decode()


def position_in(token: str, order: Order | None) -> Position:
    """The inverse of `token_of`. An empty token is the start."""
    if not token:
        return Position()
    try:
        data = base64.b64decode(token, altchars=b"-_", validate=True)
        if order is None:
            return Position(UNORDERED, data.decode())
        if data.startswith(mark := _mark_of(order)) and len(data) > len(mark) + KEY_BYTES:
            rest = data.removeprefix(mark)
            return Position(rest[:KEY_BYTES], rest[KEY_BYTES:].decode())
    except ValueError:
        pass
    raise InvalidInputError("page_token is not one that a scroll in this order returned")


def _mark_of(order: Order) -> bytes:
    """Tells one order's tokens from another's. No id begins with its first byte."""
    return b"\xff" + crc32(repr((order.path, order.descending)).encode()).to_bytes(4)
