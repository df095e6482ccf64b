"""Statements on a table `items(serial, id, payload)`: a collection's own, or an undo log's.

Each returns one aggregate. SQLite builds that without the GIL, and far faster than rows.
"""

from collections.abc import Sequence

import apsw
import msgspec
import numpy as np

from nearfold.index.arrays import Ints
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.limits import MAX_REPLY_BYTES

_BY_SERIAL = "carray(?) AS wanted CROSS JOIN items ON serial = wanted.value"


def integers(json_array: str) -> Ints:
    """Parses the result of `json_group_array`."""
    return np.array(msgspec.json.decode(json_array), np.int64)


def in_steps(items: Ints, sizes: Ints, step_bytes: int) -> list[Ints]:
    """Splits slots or serials, which take `sizes` bytes each, into runs of about `step_bytes`."""
    return np.split(items, np.flatnonzero(np.diff(sizes.cumsum() // step_bytes)) + 1)


def find(table: apsw.Connection, ids: Sequence[str]) -> Ints:
    """Each id's serial, or -1 where it is not stored."""
    found = table.execute(
        "SELECT json_group_array(coalesce(serial, -1))"
        " FROM json_each(?) AS wanted LEFT JOIN items ON items.id = wanted.value",
        (msgspec.json.encode(ids).decode(),),
    ).get
    return integers(found)


def payloads(table: apsw.Connection, serials: Ints, most: int = MAX_REPLY_BYTES) -> list[str]:
    """The items' JSON text, read as one string with a separator that JSON cannot hold."""
    if not len(serials):
        return []
    usual = table.limit(apsw.SQLITE_LIMIT_LENGTH, most)
    try:
        joined = select(table, "group_concat(payload, char(30))", serials)
    except apsw.TooBigError:
        raise ReplyTooLargeError(f"the reply would pass {most} bytes; ask for less") from None
    finally:
        table.limit(apsw.SQLITE_LIMIT_LENGTH, usual)
    if "\0" in joined:  # From a page of zeros, which passes SQLite's checksum.
        raise apsw.CorruptError
    return joined.split("\x1e")


def payload_sizes(table: apsw.Connection, serials: Ints) -> list[int]:
    if not len(serials):
        return []
    sizes = select(table, "json_group_array(octet_length(payload))", serials)
    return msgspec.json.decode(sizes, type=list[int])


def changed(table: apsw.Connection, since: int, *, only_gone: bool = False) -> Ints:
    """The serials that commits after `since` have removed, or also patched."""
    query = "SELECT json_group_array(serial) FROM changes WHERE seq > ? AND gone >= ?"
    return integers(table.execute(query, (since, only_gone)).get)


def after(table: apsw.Connection, last_id: str, limit: int, below: int) -> Ints:
    """The first `limit` serials under `below` whose ids come after `last_id`, in order of id."""
    found = table.execute(
        "SELECT json_group_array(serial) FROM"
        " (SELECT serial FROM items WHERE +serial < ? AND id > ? ORDER BY id LIMIT ?)",
        (below, last_id, limit),
    ).get
    return integers(found)


def select(table: apsw.Connection, aggregate: str, serials: Ints) -> str:
    """Aggregates over some serials in their order, which CROSS JOIN obliges SQLite to keep."""
    found: str = table.execute(f"SELECT {aggregate} FROM {_BY_SERIAL}", (apsw.carray(serials),)).get
    return found
