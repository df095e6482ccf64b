"""Disk space held back, so that a full disk can still be read and emptied.

Deleting takes space before it gives any, and so does opening a database. Both may spend the
reserve. Writes that add data are refused until it is whole again.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nearfold.index.errors import DiskError

RESERVE_BYTES = 4 << 20  # A thousand pages of log: any drop, or a delete of some hundred items.
_WORTH_RESUMING = 1 << 20  # With less to spare, writes would only fail again.


@dataclass(frozen=True)
class DiskReserve:
    """A file that does nothing but take up `RESERVE_BYTES`."""

    path: Path

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def keep(self) -> None:
        """Restores the reserve before a write that adds data, or raises `DiskError`."""
        held = 0
        with suppress(FileNotFoundError):
            held = self.path.stat().st_size
        if held >= RESERVE_BYTES:
            return
        if self.free_bytes() < RESERVE_BYTES + _WORTH_RESUMING:
            raise DiskError("the disk is full; make room, delete items or drop a collection")
        # If this fails, the write that follows finds out for itself whether it can be made.
        with suppress(OSError), self.path.open("ab", buffering=0) as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
            else:
                file.write(bytes(RESERVE_BYTES - held))

    def spend(self) -> None:
        with suppress(OSError):
            os.truncate(self.path, 0)

    def require(self, needed: int) -> None:
        """Raises `DiskError` unless a compaction can take `needed` bytes.

        Finding that out by trying would fail other writes too.
        """
        self.spend_if_short(needed)
        if (free := self.free_bytes()) < needed:
            raise DiskError(f"compacting needs {needed} bytes of free disk, and there are {free}")

    def spend_if_short(self, needed: int = 0) -> None:
        """Spends the reserve if the disk lacks room for a write that takes `needed` bytes."""
        if self.free_bytes() < needed + RESERVE_BYTES:
            self.spend()
