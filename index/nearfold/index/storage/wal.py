"""Checks a write-ahead log by its own checksums. See https://sqlite.org/fileformat.html#walformat.

SQLite compares them only in a recovery. A checkpoint copies pages unchecked, and the checksum VFS
would then give a damaged one a good checksum in the database file.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Ints
from nearfold.index.jit import kernel

# Sizes and positions, in 32-bit words. The log's header and each frame's end alike: with two words
# of salt, and two of checksum.
_LOG_HEADER, _FRAME_HEADER = 8, 6
_SALT, _CHECKSUM = 2, 4


def is_whole(path: Path, frames: int, page_size: int) -> bool:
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
    """A frame's checksum goes on from the one before it, over its first two words and its page."""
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
