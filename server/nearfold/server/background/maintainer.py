"""The one process that builds and compacts, at low priority.

It opens a collection only to look at it. To learn of writes, it polls each collection's commit
marker, so no writer has to tell it, and a writer's death hides no change.
"""

import os
import time
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from io import FileIO
from pathlib import Path

from nearfold.index.candidates.precompile import compile_rerank
from nearfold.index.collection.cache import is_large
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.errors import DamagedError, NotFoundError
from nearfold.index.jit import compiling
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.storage.catalog import Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.storage.task_status import TaskStatus
from nearfold.server.background.inventory import Inventory
from nearfold.server.background.schedule import Permits, Schedule
from nearfold.server.child import report_ready, run_as_child
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.stats import StatsFiles

NICENESS = 10
_THREADS = 3
_LARGE_AT_ONCE = 2  # Bounds the memory of builds, and leaves a thread for small collections.
_POLLS_PER_ROUND = 64  # Of collections that are not open. It takes about 1% of a core.
_SWEEP_SECONDS = 10.0
_ROUTINE_SECONDS = 1.0  # One unchanged collection is looked at this often, to find damage.
_REST_PER_PUBLISH = 50  # Times its duration.
_MARKER, _MARKER_BYTES = "record.seq", 64


class Maintainer:
    """Finds collections that need work. A few threads do it, so a long task holds up no other."""

    def __init__(self, database: Database, stats: StatsFiles) -> None:
        self._database, self._inventory = database, Inventory(database.folder.path, stats)
        self._schedule = Schedule(database.cache.capacity // 2)
        self._permits = Permits(_LARGE_AT_ONCE)
        self._tended = weakref.WeakKeyDictionary[LocalCollection, Maintenance]()
        self._active: dict[str, LocalCollection] = {}
        """Kept open, since their `Maintenance` is timing a wait."""
        self._entries: dict[str, Entry] | None = None
        self._markers: dict[str, bytes] = {}
        """Each collection's commit marker, as last polled."""
        self._to_poll: deque[str] = deque()
        self._to_visit: deque[str] = deque()
        self._next_sweep = self._next_visit = self._next_publish = 0.0

    def run(self, periodic: Periodic) -> None:
        """Maintains the data until `periodic` is stopping."""
        with ThreadPoolExecutor(_THREADS) as threads, closing(self._schedule):
            for _ in range(_THREADS):
                threads.submit(self._keep_tending, periodic)
            with periodic.attempt("removing the sessions of dropped collections"):
                self._database.session_store.remove_orphans(self._database.entries)
            periodic.repeat(self._round)

    def _round(self, periodic: Periodic) -> None:
        entries, now = self._follow_catalog(), time.monotonic()
        recent = [collection.uid for collection in self._database.cache]
        polled = {*recent[-_POLLS_PER_ROUND:], *_rotated(self._to_poll, _POLLS_PER_ROUND)}
        self._schedule.add([uid for uid in polled if uid in entries and self._has_changed(uid)])
        if now >= self._next_visit:
            self._next_visit = now + _ROUTINE_SECONDS
            self._schedule.add(_rotated(self._to_visit, 1), routine=True)
        for uid in self._active.copy().keys() - self._schedule.next_round():
            self._active.pop(uid, None)
        with periodic.attempt("publishing stats"):
            self._publish(entries)
        with periodic.attempt("closing idle collections"):
            self._database.close_idle()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._inventory.save()
            self._database.finish_drops()
            self._database.session_store.remove_expired()

    def _follow_catalog(self) -> dict[str, Entry]:
        entries, known = self._database.entries(), self._entries
        if entries is not known:
            new = [uid for uid in entries if uid not in self._markers]
            self._markers = {uid: self._markers.get(uid) or self._marker(uid) for uid in entries}
            self._to_poll, self._to_visit = (
                deque([*(uid for uid in order if uid in entries), *new])
                for order in (self._to_poll, self._to_visit)
            )
            self._entries = entries
            unchanged = self._inventory.restore(self._markers) if known is None else set()
            self._schedule.add((uid for uid in new if uid not in unchanged), routine=known is None)
        return entries

    def _has_changed(self, uid: str) -> bool:
        before, self._markers[uid] = self._markers[uid], self._marker(uid)
        return self._markers[uid] != before

    def _marker(self, uid: str) -> bytes:
        """A collection's commit marker, read without pathlib, which takes four times as long."""
        path = f"{self._database.folder.collections}/{uid}/{_MARKER}"
        with suppress(OSError), FileIO(path) as file:
            return file.read(_MARKER_BYTES)
        return b""

    def _keep_tending(self, periodic: Periodic) -> None:
        while uid := self._schedule.take():
            settled, worked = True, False
            if entry := (self._entries or {}).get(uid):
                settled = False
                with periodic.attempt(f'maintaining "{entry.name}"'):
                    try:
                        settled, worked = self._tend(entry)
                    except (DamagedError, NotFoundError):
                        settled = True  # Trying again at once would not help.
                        self._inventory.forget(uid)
                        raise
            if not self._schedule.give_back(uid, settled=settled, worked=worked):
                self._active.pop(uid, None)

    def _tend(self, entry: Entry) -> tuple[bool, bool]:
        """Returns whether the collection is settled, and whether a task was done."""
        collection = self._active[entry.uid] = self._database.opened(entry)
        if not (maintenance := self._tended.get(collection)):
            maintenance = self._tended[collection] = Maintenance(collection.store)
        marker = self._marker(entry.uid)
        with self._permit(collection) as permitted:
            worked = permitted and maintenance.tend()
        settled = permitted and maintenance.is_settled
        self._inventory.measure(collection, marker if settled else b"")
        return settled, worked

    def _permit(self, collection: LocalCollection) -> AbstractContextManager[bool]:
        """Leave to run a task. One that crashed runs alone, as it may have run out of memory."""
        last = TaskStatus.read(collection.store.folder)
        if last.crashes or (last.task and not last.error):  # No task of this process is running.
            return self._permits.take(alone=True, reserve=time.time() >= last.retry_at)
        return self._permits.take() if is_large(collection) else nullcontext(True)

    def _publish(self, entries: dict[str, Entry]) -> None:
        if (started := time.monotonic()) >= self._next_publish:
            for collection in self._active.copy().values():  # Their tasks may be running.
                with suppress(DamagedError, NotFoundError):
                    self._inventory.measure(collection)
            self._inventory.publish(entries)
            self._next_publish = started + _REST_PER_PUBLISH * (time.monotonic() - started)


def _rotated(order: deque[str], count: int) -> list[str]:
    """Up to `count` from the front, which go to the back."""
    front = [order.popleft() for _ in range(min(count, len(order)))]
    order.extend(front)
    return front


def main(config: Config) -> None:
    os.nice(NICENESS)
    database = Database(DataFolder(Path(config.data)))
    maintainer, periodic = Maintainer(database, StatsFiles(config.runtime)), Periodic()
    report_ready()
    with periodic.attempt("compiling"), compiling(lambda _: None):
        if config.workers == 1 and database.entries():  # It stands in for an odd worker.
            compile_rerank()
    maintainer.run(periodic)


if __name__ == "__main__":
    run_as_child(main)
