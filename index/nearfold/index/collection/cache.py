"""The collections that one process keeps open, within its limit on open files."""

import resource
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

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
    """Hears of each collection as it enters and leaves the cache, on the thread that moves it."""

    def opened(self, collection: LocalCollection) -> None: ...

    def closed(self, collection: LocalCollection) -> None: ...


@dataclass(slots=True)
class _Kept:
    collection: LocalCollection
    used_at: float
    large: bool


def is_large(collection: LocalCollection) -> bool:
    rows = collection.store.quick_view().state.length
    return rows >= _SMALL_ROWS or rows * collection.settings.dim >= _SMALL_VALUES


class CollectionCache:
    """A least-recently-used cache, by uid.

    It only ever lets go of a collection. The files close when the last call that uses it has ended,
    and until then a new call gets that same object.
    """

    def __init__(self) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        unlimited = files == resource.RLIM_INFINITY
        self.capacity = _MOST_OPEN if unlimited else max(4, min(files // _FILES_EACH, _MOST_OPEN))
        self._observer: Observer | None = None
        self._observing = threading.Lock()
        self._kept: dict[str, _Kept] = {}
        self._alive = weakref.WeakValueDictionary[str, LocalCollection]()
        self._opening = weakref.WeakValueDictionary[str, threading.Lock]()
        self._lock = threading.Lock()
        """Guards the two weak tables. It is never held while a file is read."""

    def __iter__(self) -> Iterator[LocalCollection]:
        """The open collections. This does not count as their use."""
        for uid in self._kept.copy():
            if kept := self._kept.get(uid):
                yield kept.collection

    def observe(self, observer: Observer | None) -> None:
        """Replaces the observer, who first hears of the collections that are already open."""
        with self._observing:
            self._observer = observer
            if observer:
                for collection in self:
                    observer.opened(collection)

    def get(self, uid: str) -> LocalCollection | None:
        if kept := self._kept.get(uid):
            kept.used_at = time.monotonic()
            return kept.collection
        return None

    def open(self, uid: str, load: Callable[[], LocalCollection]) -> LocalCollection:
        """Only callers who want this same collection wait for `load`."""
        with self._turn(uid):
            if collection := self.get(uid):
                return collection
            if not (collection := self._alive.get(uid)):
                collection = load()
                weakref.finalize(collection, collection.store.sqlite.close).atexit = False
                with self._lock:
                    self._alive[uid] = collection
            kept = _Kept(collection, time.monotonic(), is_large(collection))
            with self._observing:
                if self._observer:
                    self._observer.opened(collection)
                self._kept[uid] = kept
        self._make_room(uid)
        return collection

    def close_idle(self) -> None:
        """Closes the small collections that have not been used lately."""
        now = time.monotonic()
        for uid, kept in self._kept.copy().items():
            if not kept.large and now - kept.used_at >= IDLE_SECONDS:
                with suppress(EngineError):
                    kept.large = is_large(kept.collection)  # It may have grown.
                if not kept.large:
                    self._let_go(uid)

    def discard(self, uid: str) -> None:
        """Closes a collection's database even if it is in use."""
        if collection := self._alive.get(uid):
            self._let_go(uid)
            collection.store.sqlite.close()

    def close(self) -> None:
        with self._lock:
            uids = list(self._alive)
        for uid in uids:
            self.discard(uid)

    def _make_room(self, spared: str) -> None:
        while len(others := self._kept.copy()) > self.capacity:
            others.pop(spared, None)
            least = min(others.values(), key=_worth)
            self._let_go(least.collection.uid)

    def _let_go(self, uid: str) -> None:
        with self._observing:
            if (kept := self._kept.pop(uid, None)) and self._observer:
                self._observer.closed(kept.collection)

    def _turn(self, uid: str) -> threading.Lock:
        with self._lock:
            return self._opening.setdefault(uid, threading.Lock())


def _worth(kept: _Kept) -> float:
    return kept.used_at + _LARGE_HEAD_START_SECONDS * kept.large
