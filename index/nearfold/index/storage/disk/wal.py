"""A database's write-ahead log: when checkpoints are made, and the check that comes before each.

SQLite verifies a log's checksums only in a recovery. A checkpoint copies pages unchecked, and the
checksum VFS would then give a damaged one a good checksum in the database file. For the log's
layout, see https://sqlite.org/fileformat.html#walformat.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Ints
from nearfold.index.errors import DamagedError, DiskError
from nearfold.index.jit import kernel
from nearfold.index.storage.disk.files import opening, writing_to

USUAL_BYTES = 4 << 20  # Past this, a writer makes a checkpoint if no reader is in the way.
_LONG_BYTES = 16 << 20  # Past this, it waits for the readers,
_READER_WAIT_SECONDS = 2.0  # for this long.
_FULL_BYTES = 256 << 20  # Past this, no write is made until they let the log be emptied.
_FULL_WAIT_SECONDS = 10.0  # The first such write waits this long, and later ones briefly.
BRIEF_WAIT_SECONDS = 0.1
_POLL_SECONDS = 0.002
_RETRY_SECONDS = 30.0

# Sizes and positions, in 32-bit words. Both the log's header and a frame's header end with two
# words of salt and two of checksum.
_LOG_HEADER, _FRAME_HEADER = 8, 6
_SALT, _CHECKSUM = 2, 4

_log = logging.getLogger(__name__)


class LogFullError(DiskError):
    """A reader keeps the log from being emptied. The write may be tried again."""


class WriteAheadLog:
    """The log of the database that errors call `label`. Checkpoints need the write lock."""

    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self.damage = ""  # The error's message, once a check has failed.
        self._label = label
        self._renewal_flag = path.with_suffix(".renew")
        self._back_off = 0, 0.0  # The size or time at which to retry a blocked checkpoint.
        self._refused_at = 0  # The log's size when a write was last refused.

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def wants_renewals(self) -> bool:
        """Whether readers should renew their transactions. It is true before any writer waits."""
        return self.size() > _LONG_BYTES // 2 or self._renewal_flag.exists()

    @contextmanager
    def asking_for_renewals(self) -> Iterator[None]:
        """Makes the readers of every process renew during the block, however short the log is."""
        with writing_to(self._renewal_flag):
            self._renewal_flag.touch()
        try:
            yield
        finally:
            self._renewal_flag.unlink(missing_ok=True)

    def make_room(self, connection: apsw.Connection) -> None:
        """Empties a full log before a write. Raises `LogFullError` if a reader prevents that."""
        if (size := self.size()) <= _FULL_BYTES:
            return
        wait = BRIEF_WAIT_SECONDS if size == self._refused_at else _FULL_WAIT_SECONDS
        if not self.checkpoint(connection, "truncate", wait):
            self._refused_at = size
            raise LogFullError(
                f"a reader keeps the log of {self._label} at {size >> 20} MiB, so nothing can be"
                f" written; resume or end the stopped process, or the outside tool, that has"
                f" {self.path.name} open, and try again"
            )

    def is_due(self) -> bool:
        """Whether a checkpoint should follow the write that has just committed."""
        size, (retry_size, retry_time) = self.size(), self._back_off
        return size > USUAL_BYTES and (size >= retry_size or time.monotonic() >= retry_time)

    def checkpoint_or_back_off(self, connection: apsw.Connection) -> None:
        """Makes a due checkpoint. It backs off from a stuck reader, so that few writes wait."""
        size, now = self.size(), time.monotonic()
        long = size > _LONG_BYTES
        self._back_off = 2 * size if long else min(2 * size, _LONG_BYTES), now + _RETRY_SECONDS
        # A log that is only restarted keeps its file, which is quicker to sync than a growing one.
        mode, wait = ("truncate", _READER_WAIT_SECONDS) if long else ("restart", 0)
        if self.checkpoint(connection, mode, wait):
            self._back_off = 0, 0.0
        elif long:
            _log.warning("a reader keeps the log of %s at %d MiB", self._label, size >> 20)

    def checkpoint(self, connection: apsw.Connection, mode: str, wait: float) -> bool:
        """Checks the log and copies it to the database. False if readers block that for `wait`."""
        _, frames, _ = connection.execute("PRAGMA wal_checkpoint(noop)").get
        with opening(self.path):
            if not _is_whole(self.path, frames, connection.pragma("page_size")):
                self.damage = f"{self._label} is damaged: {self.path.name} fails its checks"
                raise DamagedError(self.damage)
        # SQLite's busy handler waits for one read lock, which newer readers may share for ever.
        usual, deadline = connection.pragma("busy_timeout"), time.monotonic() + wait
        connection.set_busy_timeout(0)
        try:
            while connection.execute(f"PRAGMA wal_checkpoint({mode})").get[0]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        finally:
            connection.set_busy_timeout(usual)
        return True


def _is_whole(path: Path, frames: int, page_size: int) -> bool:
    """Whether the newest copy of each page in the log's first `frames` is as it was written."""
    if frames <= 0:
        return True
    width = _FRAME_HEADER + page_size // 4
    length = _LOG_HEADER + frames * width
    if not path.exists() or path.stat().st_size < 4 * length:
        return False
    words = np.asarray(np.memmap(path, np.uint32, "r", shape=length))
    starts = np.arange(_LOG_HEADER, length, width)[::-1]
    _, newest = np.unique(words[starts], return_index=True)  # By page number.
    return _frames_pass(words, starts[newest], width)


@kernel
def _big_endian(word: np.uint32) -> np.int64:
    value = np.int64(0)
    for shift in range(0, 32, 8):
        value = value << 8 | (np.int64(word) >> shift) & 0xFF
    return value


@kernel
def _frames_pass(words: NDArray[np.uint32], starts: Ints, width: int) -> bool:
    """Whether the frames of `width` words at `starts` (n,) in the log `words` pass their checksums.

    A frame's checksum continues the previous frame's, over its first two words and its page.
    """
    for start in starts:
        before = _LOG_HEADER - _FRAME_HEADER if start == _LOG_HEADER else start - width
        first = _big_endian(words[before + _CHECKSUM])
        second = _big_endian(words[before + _CHECKSUM + 1])
        for part in words[start : start + 2], words[start + _FRAME_HEADER : start + width]:
            for at in range(0, len(part), 2):
                first += np.int64(part[at]) + second
                second += np.int64(part[at + 1]) + first
        if (
            words[start + _SALT] != words[_LOG_HEADER - _FRAME_HEADER + _SALT]
            or first & 0xFFFFFFFF != _big_endian(words[start + _CHECKSUM])
            or second & 0xFFFFFFFF != _big_endian(words[start + _CHECKSUM + 1])
        ):
            return False
    return True
