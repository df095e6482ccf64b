"""A small file beside a database, with the numbers of its last commit begun and its last done.

It shows two faults that SQLite does not. A log that is damaged or removed reads as a shorter one.
And a commit whose writer died before announcing it stays invisible, yet comes back with the next
recovery. The marker is never synced: a crash leaves it stale or unreadable, which claims nothing.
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

_LAYOUT = struct.Struct("<QQ")
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class CommitMarker:
    """The last `seq` that a writer began to commit, and the last that is known to be on disk."""

    begun: int = 0
    done: int = 0

    @classmethod
    def read(cls, descriptor: int) -> Self:
        data = os.pread(descriptor, _LAYOUT.size + _CHECKSUM_BYTES, 0)
        marker = cls(*_LAYOUT.unpack_from(data.ljust(_LAYOUT.size)))
        return marker if marker.encode() == data else cls()

    @classmethod
    def of(cls, path: Path) -> Self:
        with suppress(OSError), opening(path), path.open("rb") as file:
            return cls.read(file.fileno())
        return cls()

    def encode(self) -> bytes:
        packed = _LAYOUT.pack(self.begun, self.done)
        return packed + crc32(packed).to_bytes(_CHECKSUM_BYTES, "little")

    def write(self, descriptor: int) -> None:
        os.pwrite(descriptor, self.encode(), 0)


class _Descriptor:
    """An open file, which closes when no thread refers to it any more."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number).atexit = False  # Threads may still be polling.


class CommitWatch:
    """Polls a commit marker, which takes a tenth of the time of asking SQLite."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, self._open(path)

    def last(self) -> int | None:
        """The last commit's `seq`, or None if one is under way or the marker cannot tell."""
        marker = CommitMarker.read(file.number) if (file := self._current()) else CommitMarker()
        return marker.done if marker.begun == marker.done > 0 else None

    def still_at(self, seq: int) -> bool:
        """Whether `seq` is surely the last commit. A writer marks its own before it commits."""
        file = self._current()
        return bool(file and os.pread(file.number, _LAYOUT.size, 0) == _LAYOUT.pack(seq, seq))

    def _current(self) -> _Descriptor | None:
        """The marker may have been removed, in which case the next writer makes a new file."""
        if not (file := self._file) or not os.fstat(file.number).st_nlink:
            file = self._file = self._open(self._path)
        return file

    @staticmethod
    def _open(path: Path) -> _Descriptor | None:
        with suppress(OSError), opening(path):
            return _Descriptor(os.open(path, os.O_RDONLY))
        return None
