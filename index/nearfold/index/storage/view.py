"""A collection as of one commit, held in memory and brought forward by reading what changed."""

from dataclasses import dataclass
from typing import Self

import apsw
import numpy as np

from nearfold.index.filters.cache import ColumnCache
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.integrity import Integrity, StoredRows
from nearfold.index.storage.item_table import changed, integers
from nearfold.index.storage.schema import SlotMap, State, read_serials, read_settings, read_state
from nearfold.index.storage.vector_file import VectorFile, vector_path
from nearfold.index.values.settings import Settings

_IDS_PER_READ = 1 << 17  # Even of the longest ids, this many stay under SQLite's length limit.


@dataclass(frozen=True)
class View:
    """The immutable in-memory state of commit `seq`. It has everything but the payloads."""

    seq: int
    state: State
    rows: StoredRows
    slot_map: SlotMap
    columns: ColumnCache
    settings: Settings

    @classmethod
    def read(cls, connection: apsw.Connection, sqlite: Sqlite) -> Self:
        """Reads the collection as `connection`'s open transaction sees it."""
        (_, state), settings = read_state(connection), read_settings(connection, sqlite.label)
        file = VectorFile(vector_path(sqlite.path.parent, state.epoch), settings.dim)
        slot_map = SlotMap(read_serials(connection, "kept"), state.dropped)
        unread = Integrity(sqlite, file, slot_map, np.empty(0, np.uint64), np.empty(0, np.int64))
        nothing = StoredRows(settings.metric, file.rows(0), Ids(), Bitmap.everything(0), unread)
        start = cls(-1, State(), nothing, slot_map, ColumnCache(), settings)
        return start.advanced(connection)

    def advanced(self, connection: apsw.Connection) -> Self:
        """The view of `connection`'s commit, which must be of the same epoch."""
        seq, state = read_state(connection)
        ids = self.rows.ids
        while ids.length < state.length:
            ids = self._with_ids(connection, ids, min(state.length, ids.length + _IDS_PER_READ))
        gone = self.slot_map.slots(changed(connection, self.seq, only_gone=True))
        live = self.rows.live.grown(state.length).without(gone)
        integrity = self.rows.integrity.advanced(connection, self.state, state, live)
        rows = StoredRows(self.rows.metric, integrity.file.rows(state.length), ids, live, integrity)
        settings = self.settings
        if state.configured != self.state.configured:
            settings = read_settings(connection, integrity.sqlite.label)
        return type(self)(seq, state, rows, self.slot_map, self.columns, settings)

    def _with_ids(self, connection: apsw.Connection, ids: Ids, length: int) -> Ids:
        serials, joined_ids = connection.execute(
            "SELECT json_group_array(serial), CAST(group_concat(id, x'ff') || x'ff' AS BLOB)"
            " FROM (SELECT serial, id FROM items WHERE serial BETWEEN ? AND ? ORDER BY serial)",
            self.slot_map.serials(np.array([ids.length, length - 1])).tolist(),
        ).get
        return ids.extended(length, self.slot_map.slots(integers(serials)), joined_ids or b"")
