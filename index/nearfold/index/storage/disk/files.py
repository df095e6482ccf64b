"""Making files last through a power cut, and locking them."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from nearfold.index.errors import DiskError

COLLECTIONS = "collections"  # In a data folder. It has a folder for each collection, by uid.
TRY_EXCLUSIVE = fcntl.LOCK_EX | fcntl.LOCK_NB
OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


class OpenFilesError(DiskError):
    """The process may open no more files. Neither the disk nor the data is at fault."""

    @classmethod
    def at(cls, path: Path) -> Self:
        advice = "raise the server's limit (ulimit -n)"
        return cls(f"cannot open {path.name}: too many open files; {advice}")


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Reports a lack of file descriptors as an `OpenFilesError`."""
    try:
        yield
    except OSError as error:
        if error.errno in OUT_OF_DESCRIPTORS:
            raise OpenFilesError.at(path) from error
        raise


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Reports the operating system's refusal of a write as a `DiskError`."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from error


def write_error(path: Path, error: OSError) -> DiskError:
    """What to raise when the operating system has refused to open or write `path`."""
    if error.errno in OUT_OF_DESCRIPTORS:
        return OpenFilesError.at(path)
    return DiskError(f"cannot write {path.name}: {error.strerror}")


@contextmanager
def locked(path: Path, how: int, flags: int = os.O_RDONLY) -> Iterator[int | None]:
    """Holds a `flock` on a file or folder, against other threads too, and yields its descriptor.

    With `LOCK_NB` it yields None if the lock is taken. A lock ends with its process.
    """
    descriptor, held = os.open(path, flags, 0o666), None
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, how)
            held = descriptor
        yield held
    finally:
        os.close(descriptor)


def sync(descriptor: int) -> None:
    """Makes a file's contents durable. On macOS, `fsync` would leave them in the drive's cache."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Makes the folder's new, renamed and removed entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, data: bytes | memoryview) -> None:
    """Creates or replaces `path` in one step: a crash leaves the old file or the whole new one."""
    draft = path.with_name(f"{path.name}.draft")
    try:
        with writing_to(path):
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                sync(file.fileno())
            draft.replace(path)
            sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def read_derived(path: Path) -> bytes | None:
    """The bytes of a file that can be made again, or None if it is missing or unreadable."""
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO, errno.EACCES):
            raise  # The process's trouble, such as too many open files, and not the file's.
        return None
