"""The writes that change a collection's items. Each is a value, and one commit of its record."""

from collections import deque
from collections.abc import Iterator
from itertools import compress

import apsw
import msgspec

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import AlreadyExistsError, missing_item, quoted
from nearfold.index.storage import item_table
from nearfold.index.storage.collection_store import CollectionStore, Commit
from nearfold.index.storage.fencing import fence
from nearfold.index.storage.patching import patched
from nearfold.index.values.writes import Delete, Existing, Patch, Upsert, Write, Writer


def apply(store: CollectionStore, write: Write, writer: Writer | None = None) -> int:
    """Commits the write. Returns how many items it found stored: replaced, skipped or changed.

    Whether the caller still waits is asked under the write lock, last of all. So a write that was
    given up is dropped, or else holds the lock against whatever its caller sends next.
    """
    with store.write(freeing=isinstance(write, Delete)) as commit:
        checkpoint()
        if writer:
            fence(commit.connection, writer)
        match write:
            case Upsert():
                found = _upsert(store, commit, write)
            case Patch():
                found = _patch(store, commit, write)
            case Delete():
                found = _delete(store, commit, write)
        checkpoint()
    return found


def check(store: CollectionStore, write: Write) -> None:
    """Raises what `apply` would because of the items as they are now, and changes nothing."""
    with store.read() as transaction:
        if isinstance(write, Patch):
            deque(_patched_payloads(store, transaction.connection, write), maxlen=0)
        elif isinstance(write, Upsert):
            _new_rows(store, transaction.connection, write)


def _upsert(store: CollectionStore, commit: Commit, write: Upsert) -> int:
    connection, given = commit.connection, len(write.ids)
    if write.existing is not Existing.REPLACE:
        write = write.take(_new_rows(store, connection, write))
    first = commit.state.length + commit.state.dropped
    connection.executemany(
        "INSERT OR REPLACE INTO items VALUES (?, ?, ?)",
        zip(range(first, first + len(write.ids)), write.ids, write.payloads, strict=True),
    )
    replaced: int = connection.execute(
        "SELECT count(*) FROM changes WHERE seq = (SELECT seq FROM state)"
    ).get
    if write.ids:
        store.append(commit, write.vectors)
    return replaced + given - len(write.ids)


def _new_rows(store: CollectionStore, connection: apsw.Connection, write: Upsert) -> list[int]:
    """The first row of each id that is not stored. With `Existing.ERROR`, none may be."""
    stored = [*compress(write.ids, item_table.find(connection, write.ids) >= 0)]
    if stored and write.existing is Existing.ERROR:
        raise AlreadyExistsError(
            f'"{store.name}" already has an item {quoted(stored[0])}; give it another id, or set'
            ' existing to "skip" or "replace"'
        )
    seen, rows = set(stored), []
    for row, item in enumerate(write.ids):
        if item not in seen:
            seen.add(item)
            rows.append(row)
    return rows


def _patch(store: CollectionStore, commit: Commit, write: Patch) -> int:
    for item, payload in _patched_payloads(store, commit.connection, write):
        commit.connection.execute("UPDATE items SET payload = ? WHERE id = ?", (payload, item))
    return len(write.ids)


def _patched_payloads(
    store: CollectionStore, connection: apsw.Connection, write: Patch
) -> Iterator[tuple[str, str]]:
    """Each id once, with its payload after all its patches."""
    patches: dict[str, list[str]] = {}
    for item, patch in zip(write.ids, write.patches, strict=True):
        patches.setdefault(item, []).append(patch)
    for item, in_order in patches.items():
        payload = connection.execute("SELECT payload FROM items WHERE id = ?", (item,)).get
        if payload is None:
            raise missing_item(store.name, item)
        for patch in in_order:
            payload = patched(item, payload, patch)
        yield item, payload


def _delete(store: CollectionStore, commit: Commit, write: Delete) -> int:
    column, values = "id", write.ids
    if write.where is not None:
        # Under the write lock, what a reader sees is what this commit builds on.
        with store.read() as transaction:
            serials = transaction.view.slot_map.serials(transaction.matching(write.where).slots)
        column, values = "serial", serials.tolist()
    commit.connection.execute(
        f"DELETE FROM items WHERE {column} IN (SELECT value FROM json_each(?))",
        (msgspec.json.encode(values).decode(),),
    )
    return commit.connection.changes()
