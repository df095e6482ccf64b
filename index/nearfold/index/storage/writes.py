"""Applies a write to a collection's store, as one commit."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

import msgspec

from nearfold.index.arrays import Flags, Ints
from nearfold.index.errors import AlreadyExistsError, missing_item
from nearfold.index.storage import item_table, schema
from nearfold.index.storage.collection_store import CollectionStore, Commit
from nearfold.index.storage.fencing import fence
from nearfold.index.storage.patching import patched
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.values.settings import OF_PROJECTION
from nearfold.index.values.writes import (
    Configure,
    Delete,
    DeleteMatching,
    Existing,
    Patch,
    PatchMatching,
    UpdateVectors,
    Upsert,
    Write,
    Writer,
)
from nearfold.rules import quoted

_SET_PAYLOAD = "UPDATE items SET payload = ?2 WHERE id = ?1"


def apply(store: CollectionStore, write: Write, writer: Writer | None = None) -> int:
    """Commits the write. Returns how many items it found stored: replaced, skipped or changed.

    Under the write lock, what a reader sees is what this commit builds on.
    """
    freeing = isinstance(write, Delete | DeleteMatching)
    with store.write(freeing=freeing, if_wanted=True) as commit:
        if writer:
            fence(commit.connection, writer)
        match write:
            case Upsert():
                found = _upsert(store, commit, write)
            case UpdateVectors():
                found = _update_vectors(store, commit, write)
            case Patch():
                found = _patch(store, commit, write)
            case PatchMatching():
                with store.read() as transaction:
                    found = transaction.matching(write.where).count
                    commit.connection.executemany(
                        _SET_PAYLOAD, _matches_patched(transaction, write)
                    )
            case Delete():
                found = _delete(commit, "id", write.ids)
            case DeleteMatching():
                with store.read() as transaction:
                    slots = transaction.matching(write.where).slots
                found = _delete(commit, "serial", transaction.view.slot_map.serials(slots).tolist())
            case Configure():
                found = _configure(store, commit, write)
    return found


def check(store: CollectionStore, write: Write) -> None:
    """Raises what `apply` would because of what is stored now, and changes nothing."""
    with store.read() as transaction:
        match write:
            case Upsert():
                _new_rows(store, write, transaction.find(write.ids) >= 0)
            case UpdateVectors():
                _require_stored(store, write, transaction.find(write.ids))
            case Patch():
                slots = transaction.find([*dict.fromkeys(write.ids)])
                stored = transaction.each_payload(slots[slots >= 0])
                payloads = (next(stored)[1] if slot >= 0 else None for slot in slots)
                deque(_patched_payloads(store, write, payloads), maxlen=0)
            case PatchMatching():
                deque(_matches_patched(transaction, write), maxlen=0)
            case Configure():
                transaction.view.settings.changed(write.changes)


def _upsert(store: CollectionStore, commit: Commit, write: Upsert) -> int:
    connection, given = commit.connection, len(write.ids)
    if write.existing is not Existing.REPLACE:
        write = write.take(_new_rows(store, write, item_table.find(connection, write.ids) >= 0))
    connection.executemany(
        "INSERT OR REPLACE INTO items VALUES (?, ?, ?)",
        zip(_next_serials(commit, write), write.ids, write.payloads, strict=True),
    )
    replaced: int = connection.execute(
        "SELECT count(*) FROM changes WHERE seq = (SELECT seq FROM state)"
    ).get
    if write.ids:
        store.append(commit, write.vectors)
    return replaced + given - len(write.ids)


def _update_vectors(store: CollectionStore, commit: Commit, write: UpdateVectors) -> int:
    _require_stored(store, write, item_table.find(commit.connection, write.ids))
    commit.connection.executemany(
        "INSERT OR REPLACE INTO items SELECT ?, id, payload FROM items WHERE id = ?",
        zip(_next_serials(commit, write), write.ids, strict=True),
    )
    store.append(commit, write.vectors)
    return len(write.ids)


def _next_serials(commit: Commit, write: Upsert | UpdateVectors) -> range:
    first = commit.state.length + commit.state.dropped
    return range(first, first + len(write.ids))


def _require_stored(store: CollectionStore, write: UpdateVectors, found: Ints) -> None:
    if found.min() < 0:
        raise missing_item(store.name, write.ids[int(found.argmin())])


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
        execute(_SET_PAYLOAD, (item, payload))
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


def _matches_patched(
    transaction: ReadTransaction, write: PatchMatching
) -> Iterator[tuple[str, str]]:
    """The id and new payload of each matching item that the patch changes."""
    slots = transaction.matching(write.where).slots
    ids = transaction.rows.ids.take(slots)
    for item, (_, payload) in zip(ids, transaction.each_payload(slots), strict=True):
        if (changed := patched(item, payload, write.patch)) != payload:
            yield item, changed


def _delete(commit: Commit, column: str, values: Sequence[str] | Sequence[int]) -> int:
    commit.connection.execute(
        f"DELETE FROM items WHERE {column} IN (SELECT value FROM json_each(?))",
        (msgspec.json.encode(values).decode(),),
    )
    return commit.connection.changes()


def _configure(store: CollectionStore, commit: Commit, write: Configure) -> int:
    """A shard that is given its projection needs no refit: it rebuilds when it gets a new one."""
    old, state = schema.read_settings(commit.connection, store.sqlite.label), commit.state
    schema.write_part(
        commit.connection, "settings", schema.SETTINGS.encode(old.changed(write.changes))
    )
    refit = state.given_projection is None and any(
        name in OF_PROJECTION for name in old.differences(write.changes)
    )
    commit.state = replace(
        state, configured=state.configured + 1, refits_asked=state.refits_asked + refit
    )
    return 0
