"""The collections and sessions of one data folder, as one process sees them."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from nearfold.index.collection.base import BaseCollection
from nearfold.index.collection.cache import CollectionCache
from nearfold.index.collection.local import LocalCollection
from nearfold.index.collection.snapshot import restore_snapshot
from nearfold.index.errors import (
    CancelledError,
    DamagedError,
    DiskError,
    NotFoundError,
    NotReadyError,
)
from nearfold.index.sessions.service import Sessions
from nearfold.index.storage.catalog import Catalog, Entry
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.storage.disk.files import sync_folder, writing_to
from nearfold.index.storage.session_store import LocalSessionStore
from nearfold.index.values.settings import Settings

_log = logging.getLogger(__name__)


class Names(Protocol):
    """The names of collections and their aliases."""

    def entries(self) -> list[Entry]: ...

    def aliases(self) -> dict[str, str]: ...

    def set_alias(self, alias: str, name: str) -> None: ...

    def drop_alias(self, alias: str) -> None: ...


class AnyDatabase(Protocol):
    """What a server serves: a `Database`, or a cluster of them. `shards` None leaves the choice."""

    sessions: Sessions

    @property
    def catalog(self) -> Names: ...

    def collection(self, name: str) -> BaseCollection: ...

    def create(self, name: str, settings: Settings, shards: int | None) -> BaseCollection: ...

    def restore(
        self, name: str, snapshot: Iterable[bytes], shards: int | None
    ) -> BaseCollection: ...

    def drop(self, name: str) -> None: ...


class Database:
    """A data folder's contents. Any number of processes may open one that has been claimed."""

    def __init__(self, folder: DataFolder) -> None:
        self.folder = folder
        self.catalog = Catalog(folder.catalog)
        self.session_store = LocalSessionStore(folder.sessions)
        self.sessions = Sessions(self.session_store, self._by_uid)
        self.cache = CollectionCache()
        self._damage: dict[str, str] = {}
        """By uid, the error of each collection that could not be opened."""
        self._listed: tuple[object, dict[str, Entry]] = None, {}

    def collection(self, name: str) -> LocalCollection:
        """Takes a collection's name or an alias."""
        return self.opened(self.catalog.resolve(name))

    def opened(self, entry: Entry) -> LocalCollection:
        return self.cache.get(entry.uid) or self.cache.open(entry.uid, partial(self._load, entry))

    def entries(self) -> dict[str, Entry]:
        """Every collection, by uid. It is the same object for as long as they are the same."""
        version, listed = self.catalog.version(), self._listed
        if version != listed[0]:
            listed = self._listed = version, {each.uid: each for each in self.catalog.entries()}
        return listed[1]

    def collections(self, most: int | None = None) -> list[LocalCollection]:
        """Opens the collections that are whole, or the `most` largest, and closes dropped ones."""
        self.close_idle()
        found = []
        for entry in sorted(self.entries().values(), key=self._size, reverse=True)[:most]:
            with suppress(DamagedError, DiskError, NotFoundError):
                found.append(self.opened(entry))
        return found

    def close_idle(self) -> None:
        """Closes the collections that have been dropped, and small ones that are not in use."""
        opened = [collection.uid for collection in self.cache]  # Before the catalog is read.
        listed = self.entries()
        for uid in opened:
            if uid not in listed:
                self.cache.discard(uid)
        self.cache.close_idle()

    def create(self, name: str, settings: Settings, shards: int | None = None) -> LocalCollection:
        _check_unsharded(shards)
        reserve = self.folder.reserve
        return self._add(
            name, lambda folder: CollectionStore.create(folder, name, settings, reserve)
        )

    def restore(
        self, name: str, snapshot: Iterable[bytes], shards: int | None = None
    ) -> LocalCollection:
        _check_unsharded(shards)
        reserve = self.folder.reserve

        @contextmanager
        def create(folder: Path, settings: Settings) -> Iterator[LocalCollection]:
            CollectionStore.create(folder, name, settings, reserve)
            store = CollectionStore(folder, name, reserve)
            with closing(store.sqlite):
                yield LocalCollection(store)

        def fill(folder: Path) -> None:
            restore_snapshot(snapshot, folder.parent, partial(create, folder))

        return self._add(name, fill)

    def drop(self, name: str) -> None:
        self.catalog.drop(name)
        self.finish_drops()

    def finish_drops(self) -> None:
        """Removes what is left of dropped collections, and of creations that a crash cut short."""
        with suppress(DiskError):
            self.folder.sweep(self.catalog.abandon)
        for uid in self.catalog.dropped():
            self.cache.discard(uid)
            self.folder.remove_collection(uid)
            with suppress(DiskError):  # The drop stands; maintenance tries the rest again.
                with suppress(DamagedError):
                    self.session_store.remove_of_collection(uid)
                self.catalog.forget(uid)

    def close(self) -> None:
        self.cache.close()
        self.folder.close()

    def _add(self, name: str, fill: Callable[[Path], None]) -> LocalCollection:
        self.catalog.check_free(name)
        self.folder.reserve.keep()
        with self.folder.scratch() as scratch:
            entry = Entry(scratch.name, name)
            draft, target = scratch / "draft", self.folder.collections / entry.uid
            with writing_to(draft):
                draft.mkdir()
                sync_folder(scratch.parent)  # So that `sweep` learns of a crash from here on.
            fill(draft)
            try:
                with self.catalog.adding(entry), writing_to(target):
                    draft.rename(target)
                    sync_folder(target.parent)
            except (CancelledError, DiskError):
                shutil.rmtree(target, ignore_errors=True)
                raise
        return self.opened(entry)

    def _by_uid(self, uid: str) -> LocalCollection:
        return self.opened(self.catalog.by_uid(uid))

    def _load(self, entry: Entry) -> LocalCollection:
        if entry.uid not in self._damage:
            folder = self.folder.collections / entry.uid
            try:
                return LocalCollection(CollectionStore(folder, entry.name, self.folder.reserve))
            except NotFoundError:
                self.catalog.by_uid(entry.uid)  # Raises if it was indeed dropped.
                damage = f'collection "{entry.name}" is damaged: its folder {entry.uid} is missing'
            except DamagedError as error:
                damage = str(error)
            _log.error("%s", damage)
            self._damage[entry.uid] = damage
        raise DamagedError(self._damage[entry.uid])

    def _size(self, entry: Entry) -> int:
        with suppress(OSError), os.scandir(f"{self.folder.collections}/{entry.uid}") as files:
            return sum(file.stat().st_size for file in files)
        return 0


def _check_unsharded(shards: int | None) -> None:
    if shards not in (None, 1):
        raise NotReadyError(f"shards is {shards}, and this server was started without --ray")
