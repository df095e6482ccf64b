"""Rewrites the vector file without its dead rows, while writes to the old one go on.

Rows keep the checksums that they were written with, so a damaged one is still found out.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import DiskError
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
        needed = (4 * store.settings.dim + _CHECKSUM_BYTES) * view.rows.live.count
        store.reserve.spend_if_short(needed)
        if (free := store.reserve.free_bytes()) < needed:  # Trying would fail others' writes too.
            raise DiskError(f"compacting needs {needed} bytes of free disk, and there are {free}")
        view.rows.require_whole_file()
        file = VectorFile(vector_path(store.folder, view.state.epoch + 1), store.settings.dim)
        file.create()
        compaction = cls(view, file)
        live, step = view.rows.live.slots, compaction._rows_per_copy
        for start in range(0, len(live), step):
            checkpoint()
            compaction._append(view.rows.vectors[live[start : start + step]])
        return compaction

    def rows(self) -> StoredRows:
        """The rows that were kept, under their new slots."""
        old, integrity = self._source.rows, self._source.rows.integrity
        kept, damaged = old.live.count, np.searchsorted(old.live.slots, integrity.damaged)
        checksums = self._checksums(self._source)
        return StoredRows(
            old.metric,
            self._file.rows(kept),
            old.ids.only(old.live.slots),
            Bitmap.everything(kept),
            Integrity(integrity.sqlite, self._file, self._slot_map(), checksums, damaged),
        )

    def copy_newer(self, view: View) -> None:
        """Copies the rows written since, dead ones too: the database still tells which."""
        old = self._source.rows
        newer = view.rows.vectors[len(old.vectors) + self._length - old.live.count :]
        for start in range(0, len(newer), self._rows_per_copy):
            self._append(newer[start : start + self._rows_per_copy])

    def publish(self, commit: Commit, view: View) -> None:
        """Switches the store to the new file, with no generation. `view` is the commit's base."""
        self.copy_newer(view)
        source, slot_map = self._source, self._slot_map()
        write_serials(commit.connection, "kept", slot_map.kept)
        commit.connection.execute("DELETE FROM checksums")
        write_checksums(commit.connection, 0, self._checksums(view))
        commit.connection.execute("DELETE FROM changes WHERE seq <= ?", (source.seq,))
        commit.state = replace(
            commit.state,
            epoch=source.state.epoch + 1,
            length=self._length,
            dropped=slot_map.dropped,
            generation=None,
        )

    @property
    def _rows_per_copy(self) -> int:
        return _BYTES_PER_COPY // (4 * int(self._source.rows.vectors.shape[1]))

    def _slot_map(self) -> SlotMap:
        source, live = self._source, self._source.rows.live
        dropped = source.state.dropped + live.length - live.count
        return SlotMap(source.slot_map.serials(live.slots), dropped)

    def _checksums(self, view: View) -> Checksums:
        """The checksums of the rows that were kept, and of those written since, up to `view`."""
        live, checksums = self._source.rows.live, view.rows.integrity.checksums
        return np.concatenate([checksums[live.slots], checksums[live.length : view.state.length]])

    def _append(self, vectors: Vectors) -> None:
        self._file.append(self._length, vectors)
        self._length += len(vectors)
