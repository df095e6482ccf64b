"""The one process that builds and compacts, at low priority.

It opens a collection only to look at it. To learn of writes, it polls the small file in which
every commit is noted, so no writer has to tell it, and a writer's death loses no news.
"""

import os
import time
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

from nearfold.index.collection.cache import is_large
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.errors import DamagedError, NotFoundError
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.storage.catalog import Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.storage.task_status import TaskStatus
from nearfold.server.background.inventory import Inventory
from nearfold.server.background.schedule import Schedule, Turns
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
_REST_PER_POST = 50  # Times its duration.
_NOTE, _NOTE_BYTES = "record.seq", 64


class Maintainer:
    """Threads tend collections, so that a long task holds up no other, nor any round."""

    def __init__(self, database: Database, stats: StatsFiles) -> None:
        self._database, self._inventory = database, Inventory(database.folder.path, stats)
        self._schedule = Schedule(database.cache.capacity // 2)
        self._turns = Turns(_LARGE_AT_ONCE)
        self._tended = weakref.WeakKeyDictionary[LocalCollection, Maintenance]()
        self._active: dict[str, LocalCollection] = {}
        """Kept open, since their `Maintenance` is timing a wait."""
        self._entries: dict[str, Entry] | None = None
        self._notes: dict[str, bytes] = {}
        """Each collection's commit note, as last polled."""
        self._to_poll: deque[str] = deque()
        self._to_visit: deque[str] = deque()
        self._next_sweep = self._next_visit = self._next_post = 0.0

    def run(self, periodic: Periodic) -> None:
        """Maintains the data until `periodic` is stopping."""
        with ThreadPoolExecutor(_THREADS) as threads, closing(self._schedule):
            for _ in range(_THREADS):
                threads.submit(self._keep_tending, periodic)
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
        with periodic.attempt("posting metrics"):
            self._post(entries)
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
            new = [uid for uid in entries if uid not in self._notes]
            self._notes = {uid: self._notes.get(uid) or self._note(uid) for uid in entries}
            self._to_poll, self._to_visit = (
                deque([*(uid for uid in order if uid in entries), *new])
                for order in (self._to_poll, self._to_visit)
            )
            self._entries = entries
            unchanged = self._inventory.restore(self._notes) if known is None else set()
            self._schedule.add((uid for uid in new if uid not in unchanged), routine=known is None)
        return entries

    def _has_changed(self, uid: str) -> bool:
        before, self._notes[uid] = self._notes[uid], self._note(uid)
        return self._notes[uid] != before

    def _note(self, uid: str) -> bytes:
        """Without pathlib, which would take four times as long."""
        try:
            descriptor = os.open(f"{self._database.folder.collections}/{uid}/{_NOTE}", os.O_RDONLY)
        except OSError:
            return b""
        try:
            return os.read(descriptor, _NOTE_BYTES)
        except OSError:
            return b""
        finally:
            os.close(descriptor)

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
        note = self._note(entry.uid)
        with self._turn(collection) as has_turn:
            worked = has_turn and maintenance.tend()
        settled = has_turn and maintenance.is_settled
        self._inventory.measure(collection, note if settled else b"")
        return settled, worked

    def _turn(self, collection: LocalCollection) -> AbstractContextManager[bool]:
        """After a crash it takes every turn: tasks that each fit in memory may not fit together."""
        last = TaskStatus.read(collection.store.folder)
        if last.crashes or (last.task and not last.error):  # No task of this process is running.
            return self._turns.take(alone=True, reserve=time.time() >= last.retry_at)
        return self._turns.take() if is_large(collection) else nullcontext(True)

    def _post(self, entries: dict[str, Entry]) -> None:
        if (started := time.monotonic()) >= self._next_post:
            for collection in self._active.copy().values():  # Their tasks may be running.
                with suppress(DamagedError, NotFoundError):
                    self._inventory.measure(collection)
            self._inventory.post(entries)
            self._next_post = started + _REST_PER_POST * (time.monotonic() - started)


def _rotated(order: deque[str], count: int) -> list[str]:
    """Up to `count` from the front, which go to the back."""
    front = [order.popleft() for _ in range(min(count, len(order)))]
    order.extend(front)
    return front


def main(config: Config) -> None:
    os.nice(NICENESS)
    maintainer = Maintainer(Database(DataFolder(Path(config.data))), StatsFiles(config.runtime))
    report_ready()
    maintainer.run(Periodic())


if __name__ == "__main__":
    run_as_child(main)
