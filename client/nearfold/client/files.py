"""Saves a file so that it is whole and durable."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which replaces `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync(descriptor: int) -> None:
    """Flushes a file to disk. On macOS, `fsync` alone would leave it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl  # Windows has none.

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)
