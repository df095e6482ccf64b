"""Rewrites the vector file without its dead rows, while writes to the old one go on.

Rows keep the checksums that they were written with, so a damaged one is still found out.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.storage.collection_store import CollectionStore, Commit
from nearfold.index.storage.integrity import Checksums, Integrity, StoredRows, write_checksums
from nearfold.index.storage.schema import SlotMap, write_serials
from nearfold.index.storage.vector_file import VectorFile, vector_path
from nearfold.index.storage.view import View

_BYTES_PER_COPY = 16 << 20
_CHECKSUM_BYTES = 16  # For each row: 8 in the log, and 8 in the database.


@dataclass
class Compaction:
    """The next epoch's vector file. Nothing refers to it until `publish` commits."""

    _source: View
    _file: VectorFile
    _length: int = 0

    @classmethod
    def of(cls, store: CollectionStore, view: View) -> Self:
        """Copies the view's live rows."""
        store.reserve.require((4 * store.settings.dim + _CHECKSUM_BYTES) * view.rows.live.count)
        view.rows.require_whole_file()
        file = VectorFile(vector_path(store.folder, view.state.epoch + 1), store.settings.dim)
        file.create()
        compaction = cls(view, file)
        compaction._copy(view, view.rows.live.slots)
        return compaction

    def rows(self) -> StoredRows:
        """The rows that were kept, under their new slots."""
        old, integrity = self._source.rows, self._source.rows.integrity
        kept, damaged = old.live.count, np.searchsorted(old.live.slots, integrity.damaged)
        checksums = self._checksums(self._source)
        integrity = Integrity(integrity.sqlite, self._file, self._slot_map(), checksums, damaged)
        vectors, ids = self._file.rows(kept), old.ids.only(old.live.slots)
        return StoredRows(old.metric, vectors, ids, Bitmap.everything(kept), integrity)

    def copy_newer(self, view: View) -> None:
        """Copies the rows written since, dead ones too: the database still tells which."""
        live = self._source.rows.live
        self._copy(view, np.arange(self._length + live.length - live.count, view.state.length))

    def publish(self, commit: Commit, view: View) -> None:
        """Switches the store to the new file, with no index. `view` is the commit's base."""
        self.copy_newer(view)
        source, slot_map = self._source, self._slot_map()
        write_serials(commit.connection, "kept", slot_map.kept)
        commit.connection.execute("DELETE FROM checksums")
        write_checksums(commit.connection, 0, self._checksums(view))
        commit.connection.execute("DELETE FROM changes WHERE seq <= ?", (source.seq,))
        state = replace(commit.state, epoch=source.state.epoch + 1, generation=None, text=None)
        commit.state = replace(state, length=self._length, dropped=slot_map.dropped)

    def _slot_map(self) -> SlotMap:
        source, live = self._source, self._source.rows.live
        dropped = source.state.dropped + live.length - live.count
        return SlotMap(source.slot_map.serials(live.slots), dropped)

    def _checksums(self, view: View) -> Checksums:
        """The checksums of the rows that were kept, and of those written since, up to `view`."""
        live, checksums = self._source.rows.live, view.rows.integrity.checksums
        return np.concatenate([checksums[live.slots], checksums[live.length : view.state.length]])

    def _copy(self, view: View, slots: Slots) -> None:
        step = _BYTES_PER_COPY // (4 * view.settings.dim)
        for start in range(0, len(slots), step):
            checkpoint()
            self._file.append(self._length + start, view.rows.vectors[slots[start : start + step]])
        self._length += len(slots)
