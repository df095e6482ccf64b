"""Finds the items of a scroll's next page, in one folder."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.collection.scrolling import Page, PageRequest
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.filters.keys import ORDERED
from nearfold.index.filters.ordering import UNORDERED, Position
from nearfold.index.filters.specs import Values
from nearfold.index.limits import reserve_memory
from nearfold.index.storage.fetch import fetch_items, reply_sizes
from nearfold.index.storage.transaction import ReadTransaction

_SMALL_PAYLOADS_BYTES = 2 << 20  # Of a whole page.


def read_page(transaction: ReadTransaction, request: PageRequest) -> Page:
    slots, ranks = _next_slots(transaction, request)
    include, payloads = request.include, None
    if include.payloads and not include.fields:
        with suppress(ReplyTooLargeError):  # To read small ones costs as much as to size them.
            payloads = transaction.payloads_of(slots, _SMALL_PAYLOADS_BYTES)
            include = replace(include, payloads=False)
    sizes = reply_sizes(transaction, slots, include)
    if payloads:
        reserve_memory(sum(lengths := [*map(len, map(str.encode, payloads))]))
        sizes += lengths
    count = request.fitting(sizes)
    items = fetch_items(transaction, slots[:count], include, measured=False)
    if payloads is not None:
        items = replace(items, payloads=payloads[:count])
    first = Position(ranks[0], items.ids[0]) if count else None
    last = Position(ranks[count - 1], items.ids[-1]) if count < len(slots) else None
    return Page(items, first, last)


def list_page(transaction: ReadTransaction, request: PageRequest) -> tuple[list[Position], Ints]:
    """The next items' positions and sizes, from which a coordinator makes a page of all shards."""
    slots, ranks = _next_slots(transaction, request)
    positions = [*map(Position, ranks, transaction.rows.ids.take(slots))]
    return positions, reply_sizes(transaction, slots, request.include)


def _next_slots(transaction: ReadTransaction, request: PageRequest) -> tuple[Slots, list[bytes]]:
    """The slots and ranks of the next items. One more than a page shows whether it is the last."""
    among, start, count = transaction.matching(request.where), request.start, request.size + 1
    slots, ranks = np.empty(0, np.int64), list[bytes]()
    if order := request.order:
        column = transaction.column(Values(order.path))
        if start.rank != UNORDERED:
            slots, ranks = order.following(column, among, transaction.rows.ids, start, count)
        among -= column.select([ORDERED])
    if len(slots) < count:
        last_id = start.id if start.rank == UNORDERED else ""
        slots = np.append(slots, transaction.after(last_id, among, count - len(slots)))
    return slots, ranks + [UNORDERED] * (len(slots) - len(ranks))
