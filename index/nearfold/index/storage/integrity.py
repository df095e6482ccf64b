"""What a record knows of the soundness of its vectors: their checksums, and which have failed."""

from dataclasses import dataclass, replace
from typing import Self

import apsw
import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import appended
from nearfold.index.kernels.rows import Rows
from nearfold.index.storage.checksums import Checksums, read_checksums
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.schema import (
    SlotMap,
    State,
    read_serials,
    read_state,
    write_serials,
    write_state,
)
from nearfold.index.storage.vector_file import VectorFile


@dataclass(frozen=True)
class Integrity:
    """It is of one vector file at one commit, and only the newest may be advanced."""

    sqlite: Sqlite
    file: VectorFile
    slot_map: SlotMap
    checksums: Checksums
    """By slot. The array may be longer than the file."""
    damaged: Slots
    """The live slots that are known to fail their checksums, in rising order."""

    def advanced(
        self, connection: apsw.Connection, before: State, state: State, live: Bitmap
    ) -> Self:
        checksums, damaged = self.checksums, self.damaged
        if state.length > before.length:
            added = read_checksums(connection, before.length)
            if len(added) != state.length - before.length:
                raise apsw.CorruptError
            checksums = appended(checksums, before.length, added)
        if state.damage_reports != before.damage_reports:
            damaged = self.slot_map.slots(self._in_file(read_serials(connection, "damaged")))
        if len(damaged):
            damaged = damaged[live.contains(damaged)]
        return type(self)(self.sqlite, self.file, self.slot_map, checksums, damaged)

    def report(self, checked: Slots, failed: Slots) -> None:
        """Commits what is new in the outcome of a check, so that every process knows of it."""
        if np.array_equal(np.intersect1d(self.damaged, checked), failed):
            return
        with self.sqlite.write(freeing=True) as connection:
            others = np.setdiff1d(
                read_serials(connection, "damaged"), self.slot_map.serials(checked)
            )
            write_serials(connection, "damaged", np.union1d(others, self.slot_map.serials(failed)))
            _, state = read_state(connection)
            write_state(connection, replace(state, damage_reports=state.damage_reports + 1))

    def _in_file(self, serials: Ints) -> Ints:
        """Without those that compactions have dropped."""
        kept = self.slot_map.kept
        return serials[(serials >= len(kept) + self.slot_map.dropped) | np.isin(serials, kept)]


@dataclass(frozen=True)
class StoredRows(Rows):
    """Rows that lie in a vector file, with the checksums to check them against."""

    integrity: Integrity
