"""The writes that change a collection's items. Each is a value, and one commit of its record."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import compress
from typing import Self

import apsw
import msgspec

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import AlreadyExistsError, missing_item, quoted
from nearfold.index.storage import item_table
from nearfold.index.storage.fencing import Writer, fence
from nearfold.index.storage.filters import Filter
from nearfold.index.storage.patching import patched
from nearfold.index.storage.record import Commit, Record


class Existing(Enum):
    """What an upsert does with an id that is stored, or that came earlier in the same upsert."""

    REPLACE = auto()
    ERROR = auto()
    SKIP = auto()


@dataclass(frozen=True)
class Upsert:
    ids: Sequence[str]
    vectors: Vectors
    payloads: Sequence[str]
    existing: Existing = Existing.REPLACE

    def take(self, rows: list[int]) -> Self:
        ids, payloads = _at(self.ids, rows), _at(self.payloads, rows)
        return replace(self, ids=ids, vectors=self.vectors[rows], payloads=payloads)


@dataclass(frozen=True)
class Patch:
    ids: Sequence[str]
    patches: Sequence[str]

    def take(self, rows: list[int]) -> Self:
        return replace(self, ids=_at(self.ids, rows), patches=_at(self.patches, rows))


@dataclass(frozen=True)
class Delete:
    """Deletes what `where` matches, or without that, `ids`."""

    ids: Sequence[str] = ()
    where: Filter | None = None

    def take(self, rows: list[int]) -> Self:
        return replace(self, ids=_at(self.ids, rows))


Write = Upsert | Patch | Delete


def apply(record: Record, write: Write, writer: Writer | None = None) -> int:
    """Commits the write. Returns how many items it found stored: replaced, skipped or changed.

    Whether the caller still waits is asked under the write lock, last of all. So a write that was
    given up is dropped, or else holds the lock against whatever its caller sends next.
    """
    with record.write(freeing=isinstance(write, Delete)) as commit:
        checkpoint()
        if writer:
            fence(commit.connection, writer)
        match write:
            case Upsert():
                found = _upsert(record, commit, write)
            case Patch():
                found = _patch(record, commit, write)
            case Delete():
                found = _delete(record, commit, write)
        checkpoint()
    return found


def is_conditional(write: Write) -> bool:
    """Whether what is stored can make `apply` refuse the write."""
    return isinstance(write, Patch) or (
        isinstance(write, Upsert) and write.existing is Existing.ERROR
    )


def check(record: Record, write: Write) -> None:
    """Raises what `apply` would because of the items as they are now, and changes nothing."""
    with record.read() as reading:
        if isinstance(write, Patch):
            deque(_patched_payloads(record, reading.connection, write), maxlen=0)
        elif isinstance(write, Upsert):
            _new_rows(record, reading.connection, write)


def _upsert(record: Record, commit: Commit, write: Upsert) -> int:
    connection, given = commit.connection, len(write.ids)
    if write.existing is not Existing.REPLACE:
        write = write.take(_new_rows(record, connection, write))
    first = commit.state.length + commit.state.dropped
    connection.executemany(
        "INSERT OR REPLACE INTO items VALUES (?, ?, ?)",
        zip(range(first, first + len(write.ids)), write.ids, write.payloads, strict=True),
    )
    replaced: int = connection.execute(
        "SELECT count(*) FROM changes WHERE seq = (SELECT seq FROM state)"
    ).get
    if write.ids:
        record.append(commit, write.vectors)
    return replaced + given - len(write.ids)


def _new_rows(record: Record, connection: apsw.Connection, write: Upsert) -> list[int]:
    """The first row of each id that is not stored. With `Existing.ERROR`, none may be."""
    stored = [*compress(write.ids, item_table.find(connection, write.ids) >= 0)]
    if stored and write.existing is Existing.ERROR:
        raise AlreadyExistsError(
            f'"{record.name}" already has an item {quoted(stored[0])}; give it another id, or set'
            ' existing to "skip" or "replace"'
        )
    seen, rows = set(stored), []
    for row, item in enumerate(write.ids):
        if item not in seen:
            seen.add(item)
            rows.append(row)
    return rows


def _patch(record: Record, commit: Commit, write: Patch) -> int:
    for item, payload in _patched_payloads(record, commit.connection, write):
        commit.connection.execute("UPDATE items SET payload = ? WHERE id = ?", (payload, item))
    return len(write.ids)


def _patched_payloads(
    record: Record, connection: apsw.Connection, write: Patch
) -> Iterator[tuple[str, str]]:
    """Each id once, with its payload after all its patches."""
    patches: dict[str, list[str]] = {}
    for item, patch in zip(write.ids, write.patches, strict=True):
        patches.setdefault(item, []).append(patch)
    for item, in_order in patches.items():
        payload = connection.execute("SELECT payload FROM items WHERE id = ?", (item,)).get
        if payload is None:
            raise missing_item(record.name, item)
        for patch in in_order:
            payload = patched(item, payload, patch)
        yield item, payload


def _delete(record: Record, commit: Commit, write: Delete) -> int:
    column, values = "id", write.ids
    if write.where is not None:
        # Under the write lock, what a reader sees is what this commit builds on.
        with record.read() as reading:
            serials = reading.view.numbering.serials(reading.matching(write.where).slots)
        column, values = "serial", serials.tolist()
    commit.connection.execute(
        f"DELETE FROM items WHERE {column} IN (SELECT value FROM json_each(?))",
        (msgspec.json.encode(values).decode(),),
    )
    return commit.connection.changes()


def _at(values: Sequence[str], rows: list[int]) -> list[str]:
    return [values[row] for row in rows]
