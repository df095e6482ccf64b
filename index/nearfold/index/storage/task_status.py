"""What maintenance is doing to a collection, for other processes to see.

It lies outside the database, and is written in place and unsynced, which works on a full disk.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nearfold.index.errors import DamagedError
from nearfold.index.storage.disk.files import write_durably
from nearfold.index.storage.formats import Format

_FILE = "activity.json"
_SIZE = 4096
_IN_PLACE = os.O_WRONLY | os.O_CREAT  # Without truncating, which would give up the file's block.


@dataclass(frozen=True)
class TaskStatus:
    """The task that is running, or the last one if that failed."""

    task: str = ""  # Empty when idle.
    progress: float = 0.0
    error: str = ""
    builds_asked: int = 0  # The build requests that the task answers, or has failed.
    crashes: int = 0  # How many tasks in a row have ended with the death of their process.
    retry_at: float = 0.0  # Before this Unix time, only a new build request starts a task.

    @staticmethod
    def create(folder: Path) -> None:
        write_durably(folder / _FILE, b"{}".ljust(_SIZE))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return Format(cls).decode((folder / _FILE).read_bytes(), _FILE)
        except (OSError, DamagedError):  # Missing, or caught half written.
            return cls()

    def write(self, folder: Path) -> None:
        with suppress(OSError), os.fdopen(os.open(folder / _FILE, _IN_PLACE, 0o666), "wb") as file:
            file.write(Format(TaskStatus).encode(self).ljust(_SIZE))
