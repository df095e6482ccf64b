"""The append-only file of full vectors: float32 rows end to end, with no header.

The database says how many rows count, and has their checksums. Whatever lies past them is left
from a write that never committed, and is overwritten by the next.
"""

import mmap
import os
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.storage.disk.files import opening, sync, write_durably, writing_to

# The file is kept longer than its rows, by a hole that takes no disk, so that one mapping serves
# many appends: a new mapping has to fault every page in again.
_HEADROOM = 1.25


@lru_cache(256)  # Every write asks, and making a path outlasts most of its other steps.
def vector_path(folder: Path, epoch: int) -> Path:
    return folder / f"vectors-{epoch}.f32"


class VectorFile:
    """One epoch's vectors, read through a memory mapping."""

    def __init__(self, path: Path, dim: int) -> None:
        self.path = path
        self._dim = dim
        self._row_bytes = 4 * dim
        self._mapped: Vectors = np.frombuffer(b"", np.float32).reshape(0, dim)

    def create(self) -> None:
        write_durably(self.path, b"")

    def reaches(self, length: int) -> bool:
        """Whether the file is there, and long enough for `length` rows."""
        try:
            return self.path.stat().st_size >= length * self._row_bytes
        except FileNotFoundError:
            return False

    def rows(self, length: int) -> Vectors:
        """The first `length` rows, read-only; fewer if the file is cut short.

        The array stays valid when the file grows or is removed.
        """
        if length > len(self._mapped):
            with opening(self.path), self.path.open("rb") as file:
                # Under the write lock a failed append may shorten the file, but never below this.
                size = os.fstat(file.fileno()).st_size
                if size >= length * self._row_bytes:
                    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    values = len(data) // self._row_bytes * self._dim
                    self._mapped = np.frombuffer(data, np.float32, values).reshape(-1, self._dim)
        return self._mapped[:length]

    def append(self, length: int, vectors: Vectors) -> None:
        """Writes and syncs `vectors` after the first `length` rows."""
        end = (length + len(vectors)) * self._row_bytes
        with writing_to(self.path):
            try:
                with FileIO(self.path, "r+") as file:
                    if file.seek(0, os.SEEK_END) < end:
                        file.truncate(int(end * _HEADROOM))
                    rest = vectors.data.cast("B")
                    while rest:
                        rest = rest[os.pwrite(file.fileno(), rest, end - len(rest)) :]
                    sync(file.fileno())
            except OSError:
                self._discard_after(length)
                raise

    def _discard_after(self, length: int) -> None:
        """Frees what a failed write took, so that a full disk still has room for a delete."""
        with suppress(OSError):
            size = self.path.stat().st_size
            os.truncate(self.path, length * self._row_bytes)
            os.truncate(self.path, size)
