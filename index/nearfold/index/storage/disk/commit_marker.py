"""A note of how far a database's commits have got, kept outside it. Writers queue on its lock.

SQLite's log leaves two things open. A log that is damaged or removed reads as a shorter one, with
no error. And a commit whose writer died before announcing it stays invisible, yet comes back with
the next recovery unless another commit has replaced it. The note shows both.

It is never synced. A crash can only leave it out of date or unreadable, which claims nothing.
"""

import os
import struct
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from zlib_ng.zlib_ng import crc32

from nearfold.index.storage.disk.files import opening

_NOTE = struct.Struct("<QQ")
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class CommitMarker:
    begun: int = 0
    """The last `seq` that a writer set out to commit."""
    done: int = 0
    """The last that is known to be on disk."""

    @classmethod
    def read(cls, descriptor: int) -> Self:
        data = os.pread(descriptor, _NOTE.size + _CHECKSUM_BYTES, 0)
        note = cls(*_NOTE.unpack_from(data.ljust(_NOTE.size)))
        return note if note.encode() == data else cls()

    @classmethod
    def of(cls, path: Path) -> Self:
        with suppress(OSError), opening(path), path.open("rb") as file:
            return cls.read(file.fileno())
        return cls()

    def encode(self) -> bytes:
        note = _NOTE.pack(self.begun, self.done)
        return note + crc32(note).to_bytes(_CHECKSUM_BYTES, "little")

    def write(self, descriptor: int) -> None:
        os.pwrite(descriptor, self.encode(), 0)


class CommitWatch:
    """Tells that nothing has been committed, for a tenth of the cost of asking SQLite."""

    def __init__(self, path: Path) -> None:
        self._descriptor = None
        with suppress(OSError), opening(path):
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)

    def still_at(self, seq: int) -> bool:
        """True can be trusted, because a writer notes its `seq` before it commits."""
        if self._descriptor is None:
            return False
        return os.pread(self._descriptor, _NOTE.size, 0) == _NOTE.pack(seq, seq)
