"""Which collection maintenance looks at next, and which may run together."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_TURN_SECONDS = 4.0  # Longer than maintenance waits for a burst of writes to end.
_RESERVED_SECONDS = 1.0  # Several rounds. It lapses, since its collection may be dropped.


class Schedule:
    """Hands out uids to the threads that tend collections, each uid to one thread at a time.

    A collection that has changed is looked at soon. If work is then left waiting, it is active: it
    is looked at in every round, and stays open. Only `most_active` are, and the rest take turns.
    """

    def __init__(self, most_active: int) -> None:
        self._most_active = most_active
        self._changed = threading.Condition()
        # Each dict is a queue, first in, first out, in which a uid stands at most once.
        self._due: dict[str, None] = {}
        self._routine: dict[str, None] = {}
        """Looked at only when none is due."""
        self._backlog: dict[str, None] = {}
        self._active: dict[str, float] = {}
        """When each became active."""
        self._taken: set[str] = set()
        self._closed = False

    def add(self, uids: Iterable[str], *, routine: bool = False) -> None:
        with self._changed:
            for uid in uids:
                (self._routine if routine else self._due)[uid] = None
                self._changed.notify()

    def next_round(self) -> set[str]:
        """Makes the active collections due, and returns them."""
        with self._changed:
            now = time.monotonic()
            served = (uid for uid, since in self._active.items() if now - since >= _TURN_SECONDS)
            for uid in list(islice(served, len(self._backlog))):
                del self._active[uid]
                self._backlog[uid] = None
            for uid in list(islice(self._backlog, self._most_active - len(self._active))):
                del self._backlog[uid]
                self._active[uid] = now
            self.add(uid for uid in self._active if uid not in self._taken)
            return {*self._active, *self._taken}

    def take(self) -> str | None:
        """Waits for a collection to look at, which must be given back. None once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._first())
            if self._closed or not (uid := self._first()):
                return None
            self._due.pop(uid, None)
            self._routine.pop(uid, None)
            self._taken.add(uid)
            return uid

    def give_back(self, uid: str, *, settled: bool, worked: bool = False) -> bool:
        """Ends a look at a collection. Returns whether it is now active."""
        with self._changed:
            self._taken.remove(uid)
            if settled:
                self._active.pop(uid, None)
                self._backlog.pop(uid, None)
            elif uid in self._active:
                if worked:  # It goes to the end of the next round.
                    self._active[uid] = self._active.pop(uid)
            elif self._backlog or len(self._active) >= self._most_active:
                self._backlog[uid] = None
            else:
                self._active[uid] = time.monotonic()
            return uid in self._active

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _first(self) -> str | None:
        free = (uid for uids in (self._due, self._routine) for uid in uids)
        return next((uid for uid in free if uid not in self._taken), None)


class Permits:
    """A semaphore that never waits, of which a task may ask for the whole."""

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._reserved_until = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def take(self, *, alone: bool = False, reserve: bool = False) -> Iterator[bool]:
        """Yields whether a permit was given, or with `alone` all of them.

        If not, `reserve` keeps others from starting for a while, or they might always overlap.
        """
        wanted, now = self._count if alone else 1, time.monotonic()
        with self._lock:
            given = self._free >= wanted and (alone or now >= self._reserved_until)
            if given:
                self._free -= wanted
            if reserve:
                self._reserved_until = 0.0 if given else now + _RESERVED_SECONDS
        try:
            yield given
        finally:
            if given:
                with self._lock:
                    self._free += wanted
