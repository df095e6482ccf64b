"""The writes that change a collection's items. Each is one commit of its record."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError, missing_item, quoted
from nearfold.index.limits import MAX_PAYLOAD_BYTES
from nearfold.index.storage.filters import Filter
from nearfold.index.storage.record import Commit, Record


class _RollBack(Exception):
    pass


def upsert(record: Record, ids: Sequence[str], vectors: Vectors, payloads: Sequence[str]) -> None:
    with record.write() as commit:
        first = commit.state.length + commit.state.dropped
        commit.connection.executemany(
            "INSERT OR REPLACE INTO items VALUES (?, ?, ?)",
            zip(range(first, first + len(ids)), ids, payloads, strict=True),
        )
        record.append(commit, vectors)


def delete(record: Record, ids: Sequence[str]) -> int:
    with record.write(freeing=True) as commit:
        return _delete(commit, "id", ids)


def delete_matching(record: Record, where: Filter) -> int:
    # Under the write lock, what a reader sees is what this commit builds on.
    with record.write(freeing=True) as commit, record.read() as reading:
        serials = reading.view.numbering.serials(reading.matching(where).slots)
        return _delete(commit, "serial", serials.tolist())


def patch(record: Record, ids: Sequence[str], patches: Sequence[str], *, keep: bool = True) -> None:
    """Without `keep`, it only finds out whether the patches can be made."""
    with suppress(_RollBack), record.write() as commit:
        for item, patch in zip(ids, patches, strict=True):
            size = commit.connection.execute(
                "UPDATE items SET payload = json_patch(payload, ?) WHERE id = ?"
                " RETURNING octet_length(payload)",
                (patch, item),
            ).get
            if size is None:
                raise missing_item(record.name, item)
            if size > MAX_PAYLOAD_BYTES:
                raise InvalidInputError(
                    f"the patch of {quoted(item)} makes a payload of {size} bytes;"
                    f" the limit is {MAX_PAYLOAD_BYTES}"
                )
        if not keep:
            raise _RollBack


def _delete(commit: Commit, column: str, values: Sequence[str] | Sequence[int]) -> int:
    commit.connection.execute(
        f"DELETE FROM items WHERE {column} IN (SELECT value FROM json_each(?))",
        (msgspec.json.encode(values).decode(),),
    )
    return commit.connection.changes()
