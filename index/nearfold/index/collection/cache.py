"""The collections that one process keeps open, within its limit on open files."""

import resource
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from nearfold.index.cancellation import before_slow_step
from nearfold.index.collection.local import LocalCollection
from nearfold.index.errors import EngineError

IDLE_SECONDS = 30.0
"""A small collection is closed when it has not been used for this long."""

_FILES_EACH = 32  # An idle one holds about six, a busy one twenty, and sockets need the rest.
_MOST_OPEN = 1024
_SMALL_VALUES = 1 << 20  # With this many values in its vectors, or
_SMALL_ROWS = 5000  # this many rows, opening takes long enough for a caller to notice.
_LARGE_HEAD_START_SECONDS = 600.0  # So that a pass over small ones does not push a large one out.


class Observer(Protocol):
    """A listener to the cache. It is called on the thread that opens or evicts a collection."""

    def opened(self, collection: LocalCollection) -> None: ...

    def closed(self, collection: LocalCollection) -> None: ...


@dataclass(slots=True)
class _Entry:
    collection: LocalCollection
    used_at: float
    large: bool


def is_large(collection: LocalCollection) -> bool:
    rows = collection.store.quick_view().state.length
    return rows >= _SMALL_ROWS or rows * collection.settings.dim >= _SMALL_VALUES


class CollectionCache:
    """A least-recently-used cache, by uid.

    Eviction only drops a reference. The files close when the last call that uses the collection has
    ended, and until then a new call gets that same object.
    """

    def __init__(self) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        unlimited = files == resource.RLIM_INFINITY
        self.capacity = _MOST_OPEN if unlimited else max(4, min(files // _FILES_EACH, _MOST_OPEN))
        self._observer: Observer | None = None
        self._observing = threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._alive = weakref.WeakValueDictionary[str, LocalCollection]()
        self._opening = weakref.WeakValueDictionary[str, threading.Lock]()
        self._lock = threading.Lock()
        """Guards the two weak tables. It is never held while a file is read."""

    def __iter__(self) -> Iterator[LocalCollection]:
        """The open collections. This does not count as their use."""
        for uid in self._entries.copy():
            if entry := self._entries.get(uid):
                yield entry.collection

    def observe(self, observer: Observer | None) -> None:
        """Replaces the observer, who first hears of the collections that are already open."""
        with self._observing:
            self._observer = observer
            if observer:
                for collection in self:
                    observer.opened(collection)

    def get(self, uid: str) -> LocalCollection | None:
        if entry := self._entries.get(uid):
            entry.used_at = time.monotonic()
            return entry.collection
        return None

    def open(self, uid: str, load: Callable[[], LocalCollection]) -> LocalCollection:
        """The cached collection, or else `load()`. Callers of other collections do not wait."""
        before_slow_step()
        with self._lock_of(uid):
            if collection := self.get(uid):
                return collection
            if not (collection := self._alive.get(uid)):
                collection = load()
                weakref.finalize(collection, collection.store.sqlite.close).atexit = False
                with self._lock:
                    self._alive[uid] = collection
            entry = _Entry(collection, time.monotonic(), is_large(collection))
            with self._observing:
                if self._observer:
                    self._observer.opened(collection)
                self._entries[uid] = entry
        self._make_room(uid)
        return collection

    def close_idle(self) -> None:
        """Closes the small collections that have not been used lately."""
        now = time.monotonic()
        for uid, entry in self._entries.copy().items():
            if not entry.large and now - entry.used_at >= IDLE_SECONDS:
                with suppress(EngineError):
                    entry.large = is_large(entry.collection)  # It may have grown.
                if not entry.large:
                    self._evict(uid)

    def discard(self, uid: str) -> None:
        """Closes a collection's database even if it is in use."""
        if collection := self._alive.get(uid):
            self._evict(uid)
            collection.store.sqlite.close()

    def close(self) -> None:
        with self._lock:
            uids = list(self._alive)
        for uid in uids:
            self.discard(uid)

    def _make_room(self, spared: str) -> None:
        while len(others := self._entries.copy()) > self.capacity:
            others.pop(spared, None)
            least = min(others.values(), key=_priority)
            self._evict(least.collection.uid)

    def _evict(self, uid: str) -> None:
        with self._observing:
            if (entry := self._entries.pop(uid, None)) and self._observer:
                self._observer.closed(entry.collection)

    def _lock_of(self, uid: str) -> threading.Lock:
        with self._lock:
            return self._opening.setdefault(uid, threading.Lock())


def _priority(entry: _Entry) -> float:
    return entry.used_at + _LARGE_HEAD_START_SECONDS * entry.large
