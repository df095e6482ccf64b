"""A read transaction: a view, and the database as of the same commit.

An open SQLite transaction keeps the log from being emptied, and a call may compute for minutes or
wait for a paused client. So while the log is growing, or must be emptied, a thread renews each one:
it copies the items that have changed since its commit to an undo log, and moves it to the newest.

A renewal blocks its reader, for seconds after a compaction or a large delete. So it is put off
until the transaction has been open for as long as the renewal would take: a short call ends first.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import apsw
import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.cancellation import before_slow_step, checkpoint
from nearfold.index.filters.cache import Pinned
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.topk import best
from nearfold.index.storage import item_table
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.reads import Reads
from nearfold.index.storage.schema import read_part, read_state
from nearfold.index.storage.text_file import load_text
from nearfold.index.storage.view import View
from nearfold.index.text.index import TextIndex

_RENEWAL_SECONDS = 0.025  # A writer's checkpoint waits for up to two renewals.
_SECONDS_PER_CHANGE = 2e-6  # About what an undo log takes to compare one item.
_BYTES_PER_COPY = 4 << 20
_AS_JSON = "json_group_array(json_array(serial, id, payload))"

_T = TypeVar("_T")

_log = logging.getLogger(__name__)
_renewable: set["ReadTransaction"] = set()


class ReadTransaction(Reads):
    """Reads as of the view's commit. It takes over a borrowed connection that is on that commit."""

    def __init__(
        self, sqlite: Sqlite, connection: apsw.Connection, view: View, pinned: Pinned
    ) -> None:
        super().__init__(sqlite, view, pinned)
        self._connection = connection
        self._position = view.seq, view.state.epoch  # The commit that the connection is on.
        self._undo: _UndoLog | None = None
        self._opened_at = self._renew_at = time.monotonic()
        self._lock = threading.Lock()  # Held for each use of the connection.
        self._closed = self._given_back = self._warned = False
        _renewable.add(self)
        _start_renewing()

    def close(self) -> None:
        _renewable.discard(self)
        self._closed = True
        self._give_back()

    def part(self, name: str) -> bytes:
        """A value of the table `parts`. After a renewal it may be that of a later commit."""
        with self._lock:
            return read_part(self._connection, name)

    def saved_text(self, after: int) -> TextIndex | None:
        if not (self.words and (meta := self.view.state.text) and meta.seq > after):
            return None
        before_slow_step()
        return load_text(self._sqlite.path.parent, self.words, meta)

    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        slots = np.arange(start, self.length)
        if since is not None:
            with self._lock:
                compacted = self._position[1] != self.view.state.epoch
                slots = np.union1d(self._changed(self._connection, since, compacted), slots)
        return self.each_payload(slots[self.rows.live.contains(slots)])

    def after(self, last_id: str, among: Bitmap, limit: int) -> Slots:
        """The first `limit` slots of `among` whose ids come after `last_id`, in order of id."""
        page = np.empty(0, np.int64)
        if not among.count:
            return page
        # About this many ids are walked before `limit` match. Sorting one costs about as much.
        walked = limit * self.rows.live.count // among.count
        if among.count <= walked:
            return self._first_by_id(among.slots, last_id, limit)
        while True:
            checkpoint()
            slots = self._walk(last_id, step := walked + 64)
            page = np.concatenate([page, slots[among.contains(slots)]])
            if len(page) >= limit or len(slots) < step:
                return page[:limit]
            (last_id,) = self.rows.ids.take(slots[-1:])

    def renew(self) -> None:
        """Moves to a transaction on the newest commit, if a writer may be waiting for that."""
        try:
            if time.monotonic() >= self._renew_at and self._sqlite.log.wants_renewals():
                with self._lock:
                    if self in _renewable:
                        self._renew()
        except Exception as error:  # The old transaction is as right as it was.
            if not self._warned:
                _log.warning("a long read of %s holds up its log: %s", self._sqlite.label, error)
            self._warned = True
        if self._closed:
            self._give_back()

    def _renew(self) -> None:
        other = self._sqlite.borrow()
        try:
            other.execute("BEGIN")
            (since, epoch), (seq, state) = self._position, read_state(other)
            if seq != since:
                changed = self._changed(other, since, state.epoch != epoch)
                self._renew_at = self._opened_at + _SECONDS_PER_CHANGE * len(changed)
                if time.monotonic() < self._renew_at:
                    return
                self._undo = self._undo or _UndoLog(self.view)
                self._undo.save(changed, self._connection, other)
            self._connection, other = other, self._connection
            self._position = seq, state.epoch
        finally:
            self._sqlite.give_back(other)

    def _give_back(self) -> None:
        """Returns the connection, or leaves that to a renewal that is using it.

        It must not wait, since the garbage collector may call `close` within a renewal.
        """
        if self._lock.acquire(blocking=False):
            try:
                if not self._given_back:
                    self._given_back, self._undo = True, None
                    self._sqlite.give_back(self._connection)
            finally:
                self._lock.release()

    @property
    def _serials(self) -> range:
        """The serials that had been given out by the view's commit."""
        return range(self.length + self.view.state.dropped)

    def _changed(self, connection: apsw.Connection, since: int, compacted: bool) -> Slots:
        """A superset of the live slots that commits after `since` have patched or removed."""
        if compacted:  # A compaction deletes the rows of `changes` before it.
            return self.rows.live.slots
        return self.view.slot_map.slots(item_table.changed(connection, since))

    def _serials_of(self, ids: Sequence[str]) -> Ints:
        with self._lock:
            serials = item_table.find(self._connection, ids)
            if self._undo:
                serials[serials >= self._serials.stop] = -1
                serials = np.maximum(serials, item_table.find(self._undo.table, ids))
        return serials

    def _column(self, read: Callable[[apsw.Connection, Ints], list[_T]], slots: Slots) -> list[_T]:
        """A value for each slot, read from the undo log if its item has changed."""
        serials = self.view.slot_map.serials(slots)
        with self._lock:
            if not self._undo:
                return read(self._connection, serials)
            saved = self._undo.saved.contains(slots)
            old = iter(read(self._undo.table, serials[saved]))
            unchanged = iter(read(self._connection, serials[~saved]))
        return [next(old if is_saved else unchanged) for is_saved in saved.tolist()]

    def _walk(self, last_id: str, limit: int) -> Slots:
        """The slots of the first `limit` ids after `last_id`, read from the index of ids."""
        with self._lock:
            serials = item_table.after(self._connection, last_id, limit, self._serials.stop)
            if not self._undo:
                return self.view.slot_map.slots(serials)
            saved = item_table.after(self._undo.table, last_id, limit, self._serials.stop)
        slots = self.view.slot_map.slots(np.union1d(serials, saved))
        return self._first_by_id(slots, last_id, limit)

    def _first_by_id(self, slots: Slots, last_id: str, limit: int) -> Slots:
        """As `_walk`, among `slots`, by the ids in memory, which sort as they do in SQLite."""
        later = slots[self.rows.ids.follow(slots, last_id)]
        return later[best(self.rows.ids, later, np.zeros(len(later)), limit)]


class _UndoLog:
    """The old values of a view's changed items: in memory up to 2 MB, then in a temporary file."""

    def __init__(self, view: View) -> None:
        self.table = apsw.Connection("")
        self.table.execute("CREATE TABLE items(serial INTEGER PRIMARY KEY, id UNIQUE, payload)")
        self.saved = Bitmap.nothing(view.state.length)
        self._view = view

    def save(self, slots: Slots, old: apsw.Connection, new: apsw.Connection) -> None:
        """Saves those of `slots` that differ between two transactions, as the older has them."""
        rows, slot_map = self._view.rows, self._view.slot_map
        slots = slots[(rows.live - self.saved).contains(slots)]
        if not len(slots):
            return
        serials = slot_map.serials(slots)
        sizes = rows.ids.sizes(slots) + item_table.payload_sizes(old, serials)
        for some in item_table.in_steps(serials, sizes, _BYTES_PER_COPY):
            items = item_table.select(old, _AS_JSON, some)
            changed = new.execute(
                "SELECT json_group_array(json(value)) FROM json_each(?) WHERE NOT EXISTS"
                " (SELECT 1 FROM items WHERE serial = value ->> 0 AND payload = value ->> 2)",
                (items,),
            ).get
            self.table.execute(
                "INSERT OR IGNORE INTO items"
                " SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)",
                (changed,),
            )
        held = self.table.execute("SELECT json_group_array(serial) FROM items").get
        self.saved = self.saved.including(slot_map.slots(item_table.integers(held)))


@cache
def _start_renewing() -> None:
    def keep_renewing() -> None:
        while True:
            time.sleep(_RENEWAL_SECONDS)
            # No loop variable, which would keep the last transaction's files open.
            deque(map(ReadTransaction.renew, _renewable.copy()), maxlen=0)

    threading.Thread(target=keep_renewing, name="renewals", daemon=True).start()
