"""A checksum for each vector, and the list of the vectors that have failed theirs.

A checksum is the sum, modulo 2**64, of each 32-bit word of the vector times a key for its column.
The keys are odd and distinct, so it shows any change within one value, any two flipped bits and any
swap of two values. Other damage passes about once in 2**31 times. Unlike a CRC it vectorises
anywhere, so every hit of every search can be checked.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import apsw
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Ints, Slots, Vectors
from nearfold.index.errors import DamagedError, NotFoundError
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.distance import prefetch_row
from nearfold.index.kernels.ids import Text, appended, gather
from nearfold.index.kernels.rows import Rows
from nearfold.index.limits import MAX_DIM
from nearfold.index.storage import schema
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.schema import SlotMap, State
from nearfold.index.storage.vector_file import VectorFile

Checksums = NDArray[np.uint64]


# Part of the storage format.
KEYS = np.frombuffer(hashlib.shake_128(b"nearfold").digest(4 * MAX_DIM), "<u4") | np.uint32(1)
_ROWS_AHEAD = 8  # By the end of a large batch, its first hits have left the cache.
_PER_ROW = 125  # Four rows fill a page. None overflows: a zeroed overflow page would go unnoticed.


def checksums_of(vectors: Vectors) -> Checksums:
    return _checksums(read_only(vectors))


def write_checksums(connection: apsw.Connection, first: int, checksums: Checksums) -> None:
    starts = range(0, len(checksums), _PER_ROW)
    connection.executemany(
        "INSERT INTO checksums VALUES (?, ?)",
        ((first + start, checksums[start : start + _PER_ROW].tobytes()) for start in starts),
    )


def read_checksums(connection: apsw.Connection, first: int) -> Checksums:
    """The checksums from slot `first` on. A commit must have begun at that slot."""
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
def _checksums(vectors: Vectors) -> Checksums:
    words, checksums = vectors.view(np.uint32), np.empty(len(vectors), np.uint64)
    for slot in range(len(vectors)):
        checksums[slot] = _checksum(words, slot)
    return checksums


@kernel
def failing(vectors: Vectors, checksums: Checksums, slots: Slots) -> Slots:
    """Those of `slots` (m,) whose `vectors` (n, dim) differ from their `checksums` (n,)."""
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
    """`gather`, or None if a slot is negative or `failing`. It saves a search a kernel call."""
    words = vectors.view(np.uint32)
    for i, slot in enumerate(slots):
        if i + _ROWS_AHEAD < len(slots):
            prefetch_row(vectors, slots[i + _ROWS_AHEAD])
        if slot < 0 or _checksum(words, slot) != checksums[slot]:
            return None
    return gather(text, starts, slots)


@dataclass(frozen=True)
class Integrity:
    """The checksums and known damage of one vector file, as of one commit."""

    sqlite: Sqlite
    file: VectorFile
    slot_map: SlotMap
    checksums: Checksums  # By slot. The array may be longer than the file.
    damaged: Slots  # The live slots that are known to fail their checksums, in rising order.

    def advanced(
        self, connection: apsw.Connection, before: State, state: State, live: Bitmap
    ) -> Self:
        """The same as of a later commit. Only the newest may be advanced: they share an array."""
        checksums, damaged = self.checksums, self.damaged
        if state.length > before.length:
            added = read_checksums(connection, before.length)
            if len(added) != state.length - before.length:
                raise apsw.CorruptError
            checksums = appended(checksums, before.length, added)
        if state.damage_reports != before.damage_reports:
            damaged = self.slot_map.slots(self._in_file(schema.read_serials(connection, "damaged")))
        if len(damaged):
            damaged = damaged[live.contains(damaged)]
        return type(self)(self.sqlite, self.file, self.slot_map, checksums, damaged)

    def report(self, checked: Slots, failed: Slots) -> None:
        """Records which of the `checked` slots `failed`, if that is news, for every process."""
        if np.array_equal(np.intersect1d(self.damaged, checked), failed):
            return
        with self.sqlite.write(freeing=True) as connection:
            serials = self.slot_map.serials
            others = np.setdiff1d(schema.read_serials(connection, "damaged"), serials(checked))
            schema.write_serials(connection, "damaged", np.union1d(others, serials(failed)))
            _, state = schema.read_state(connection)
            schema.write_state(connection, replace(state, damage_reports=state.damage_reports + 1))

    def _in_file(self, serials: Ints) -> Ints:
        """`serials` without those that compactions have dropped."""
        kept = self.slot_map.kept
        return serials[(serials >= len(kept) + self.slot_map.dropped) | np.isin(serials, kept)]


@dataclass(frozen=True)
class StoredRows(Rows):
    """Rows that lie in a vector file, with the checksums to check them against."""

    integrity: Integrity

    def require_whole_file(self) -> None:
        """Raises if the file was cut short, since a read past its end kills the process."""
        if not self.integrity.file.reaches(len(self.vectors)) and self.integrity.file.path.exists():
            raise self.file_damaged("is cut short")  # A removed file's mapping has every row.

    def file_damaged(self, how: str) -> DamagedError | NotFoundError:
        return self.integrity.sqlite.damaged(self.integrity.file.path, how)
