"""A checksum for each vector, cheap enough to compare for every hit of every search.

It is the sum, modulo 2**64, of each 32-bit word of the vector times a key for its column. The keys
are odd and distinct, so it shows any change within one value, any two flipped bits and any swap of
two values. Other damage passes about once in 2**31 times. Unlike a CRC, it vectorises anywhere.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import apsw
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Ints, Slots, Vectors
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Text, appended, gather
from nearfold.index.kernels.rows import Rows
from nearfold.index.limits import MAX_DIM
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

Checksums = NDArray[np.uint64]


KEYS = np.frombuffer(hashlib.shake_128(b"nearfold").digest(4 * MAX_DIM), "<u4") | np.uint32(1)
"""Part of the storage format."""

_PER_ROW = 125  # Four rows fill a page. None overflows: a zeroed overflow page would go unnoticed.


def checksums_of(vectors: Vectors) -> Checksums:
    return _each(read_only(vectors))


def write_checksums(connection: apsw.Connection, first: int, checksums: Checksums) -> None:
    starts = range(0, len(checksums), _PER_ROW)
    connection.executemany(
        "INSERT INTO checksums VALUES (?, ?)",
        ((first + start, checksums[start : start + _PER_ROW].tobytes()) for start in starts),
    )


def read_checksums(connection: apsw.Connection, first: int) -> Checksums:
    """Those from slot `first` on, which must be where a commit began."""
    joined = connection.execute(
        "SELECT CAST(group_concat(checksums, '') AS BLOB)"
        " FROM (SELECT checksums FROM checksums WHERE slot >= ? ORDER BY slot)",
        (first,),
    ).get
    return np.frombuffer(joined or b"", np.uint64)


@kernel
def _checksum(words: NDArray[np.uint32], slot: int) -> np.uint64:
    total = np.uint64(0)
    for column in range(words.shape[1]):
        total += np.uint64(words[slot, column]) * np.uint64(KEYS[column])
    return total


@kernel
def _each(vectors: Vectors) -> Checksums:
    words, checksums = vectors.view(np.uint32), np.empty(len(vectors), np.uint64)
    for slot in range(len(vectors)):
        checksums[slot] = _checksum(words, slot)
    return checksums


@kernel
def failing(vectors: Vectors, checksums: Checksums, slots: Slots) -> Slots:
    """Those of `slots` whose vectors fail their checksums."""
    words, found, count = vectors.view(np.uint32), np.empty(len(slots), np.int64), 0
    for slot in slots:
        if _checksum(words, slot) != checksums[slot]:
            found[count] = slot
            count += 1
    return found[:count]


@kernel
def gather_checked(
    vectors: Vectors, checksums: Checksums, text: Text, starts: Ints, slots: Slots
) -> Text | None:
    """`gather`, or None if a slot is negative or its vector fails. One call serves a search."""
    words = vectors.view(np.uint32)
    for slot in slots:
        if slot < 0 or _checksum(words, slot) != checksums[slot]:
            return None
    return gather(text, starts, slots)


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
