"""Applies a write to a collection's store, as one commit."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import compress

import msgspec

from nearfold.index.arrays import Flags
from nearfold.index.errors import AlreadyExistsError, missing_item
from nearfold.index.storage import item_table
from nearfold.index.storage.collection_store import CollectionStore, Commit
from nearfold.index.storage.fencing import fence
from nearfold.index.storage.patching import patched
from nearfold.index.values.writes import Delete, Existing, Patch, Upsert, Write, Writer
from nearfold.rules import quoted


def apply(store: CollectionStore, write: Write, writer: Writer | None = None) -> int:
    """Commits the write. Returns how many items it found stored: replaced, skipped or changed."""
    with store.write(freeing=isinstance(write, Delete), if_wanted=True) as commit:
        if writer:
            fence(commit.connection, writer)
        match write:
            case Upsert():
                found = _upsert(store, commit, write)
            case Patch():
                found = _patch(store, commit, write)
            case Delete():
                found = _delete(store, commit, write)
    return found


def check(store: CollectionStore, write: Write) -> None:
    """Raises what `apply` would because of the items as they are now, and changes nothing."""
    with store.read() as transaction:
        if isinstance(write, Patch):
            slots = transaction.find([*dict.fromkeys(write.ids)])
            stored = transaction.each_payload(slots[slots >= 0])
            payloads = (next(stored)[1] if slot >= 0 else None for slot in slots)
            deque(_patched_payloads(store, write, payloads), maxlen=0)
        elif isinstance(write, Upsert):
            _new_rows(store, write, transaction.find(write.ids) >= 0)


def _upsert(store: CollectionStore, commit: Commit, write: Upsert) -> int:
    connection, given = commit.connection, len(write.ids)
    if write.existing is not Existing.REPLACE:
        write = write.take(_new_rows(store, write, item_table.find(connection, write.ids) >= 0))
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


def _new_rows(store: CollectionStore, write: Upsert, is_stored: Flags) -> list[int]:
    """The first row of each id that is not stored. With `Existing.ERROR`, none may be."""
    stored = [*compress(write.ids, is_stored)]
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
    execute, select = commit.connection.execute, "SELECT payload FROM items WHERE id = ?"
    payloads = (execute(select, (item,)).get for item in dict.fromkeys(write.ids))
    for item, payload in _patched_payloads(store, write, payloads):
        execute("UPDATE items SET payload = ? WHERE id = ?", (payload, item))
    return len(write.ids)


def _patched_payloads(
    store: CollectionStore, write: Patch, payloads: Iterable[str | None]
) -> Iterator[tuple[str, str]]:
    """Each distinct id with its new payload. `payloads` are their old ones, or None if missing."""
    patches: dict[str, list[str]] = {}
    for item, patch in zip(write.ids, write.patches, strict=True):
        patches.setdefault(item, []).append(patch)
    for (item, in_order), payload in zip(patches.items(), payloads, strict=True):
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
