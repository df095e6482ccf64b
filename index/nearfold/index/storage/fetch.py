"""Reads the items of a reply, within the limits on its size and on memory."""

from nearfold.index.arrays import Ints, Slots
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.filters.paths import with_fields
from nearfold.index.limits import MAX_REPLY_BYTES, reserve_memory
from nearfold.index.storage.damage import checked_ids
from nearfold.index.storage.integrity import StoredRows
from nearfold.index.storage.reads import Reads
from nearfold.index.values.options import Include
from nearfold.index.values.results import Items, check_reply_size
from nearfold.rules import MAX_ID_BYTES

_UNMEASURED_BYTES = 4 << 20  # Payloads up to this size are read without first asking their size.


def fetch_items(reads: Reads, slots: Slots, include: Include, *, measured: bool = True) -> Items:
    """The items in `slots`. Vectors that are included, or were `measured`, must be undamaged."""
    rows, payloads, vectors = reads.rows, None, None
    if include.vectors:
        _reserve("vectors", 4 * len(slots) * rows.vectors.shape[1])
        vectors = reads.view.settings.unscaled(rows.vectors[slots])
    ids = _ids(rows, slots, checked=measured or include.vectors)
    if include.payloads and include.fields:
        reserve_memory(min(int(reads.payload_sizes(slots).sum()), MAX_REPLY_BYTES))
        payloads, size = [], 0
        for _, payload in reads.each_payload(slots):
            payloads.append(with_fields(payload, include.fields))
            check_reply_size("payloads", size := size + len(payloads[-1]))
    elif include.payloads:
        payloads = _payloads(reads, slots)
    return Items(ids, payloads, vectors)


def reply_sizes(reads: Reads, slots: Slots, include: Include) -> Ints:
    """About how many bytes each item takes in a reply."""
    rows = reads.rows
    sizes: Ints = rows.ids.sizes(slots) + 8 + 4 * rows.vectors.shape[1] * include.vectors
    return sizes + reads.payload_sizes(slots) if include.payloads else sizes


def _ids(rows: StoredRows, slots: Slots, *, checked: bool = True) -> list[str]:
    """The ids for a reply. If `checked`, the items' vectors must pass their checksums."""
    if len(slots) * MAX_ID_BYTES > MAX_REPLY_BYTES:
        _reserve("ids", int(rows.ids.sizes(slots).sum()))
    return checked_ids(rows, slots) if checked else rows.ids.take(slots)


def _payloads(reads: Reads, slots: Slots) -> list[str]:
    try:
        payloads = reads.payloads_of(slots, _UNMEASURED_BYTES)
    except ReplyTooLargeError:
        _reserve("payloads", int(reads.payload_sizes(slots).sum()))
        return reads.payloads_of(slots)
    reserve_memory(sum(map(len, payloads)))
    return payloads


def _reserve(what: str, size: int) -> None:
    check_reply_size(what, size)
    reserve_memory(size)
