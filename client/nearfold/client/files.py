"""Makes a saved file durable."""

import errno
import os
import sys

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


def sync(descriptor: int) -> None:
    """On macOS, `fsync` alone would leave the file's contents in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl  # Windows has none.

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)
