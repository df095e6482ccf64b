"""Records every sync under a folder, and works out what a power cut could have left on disk.

The disk is as unkind as POSIX allows. A file's contents last only once the file is synced, and its
name only once its folder is. Anything else may or may not have been written.
"""

import os
import random
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import apsw

_HOLDS_NO_DATA = ("-shm", ".reserve")


@dataclass(frozen=True)
class Moment:
    """Just before a sync takes effect, or just after an operation has returned."""

    step: int
    cached: dict
    """Inode -> a file's bytes, or a folder's {name: inode}."""
    synced: int | None = None
    site: str = ""


class Recorder:
    def __init__(self, root):
        self.moments = []
        self.step = 0
        self.fail_next_commit = False
        """Its log reaches the disk, but its writer is told otherwise, or never hears."""
        self._root = root
        self._root_inode = root.stat().st_ino
        self._descriptors = {}  # Kept open, so that no inode number is used twice.
        self._contents = {}

    @contextmanager
    def recording(self):
        def fsync(descriptor):
            caller = sys._getframe(2)
            kind = "folder" if caller.f_code.co_name == "sync_folder" else "file"
            while caller.f_code.co_filename.endswith("files.py"):
                caller = caller.f_back
            self.note(os.fstat(descriptor).st_ino, f"{kind} in {caller.f_code.co_qualname}")

        with ExitStack() as stack:
            stack.enter_context(patch("os.fsync", fsync))
            stack.callback(_Vfs(self).unregister)
            yield
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def note(self, synced=None, site=""):
        cached = {}
        self._read(self._root, cached)
        self.moments.append(Moment(self.step, cached, synced, site))

    def outcomes(self, without=None):
        """Yields moments, each with a tree of files, as if the syncs of one site were not made."""
        rng, durable = random.Random(0), {}
        for moment in self.moments:
            entries = {key: node for key, node in moment.cached.items() if isinstance(node, dict)}
            lucky = {key: node for key, node in moment.cached.items() if rng.random() < 0.5}
            for written in ({}, entries, lucky):
                yield moment, self._tree(durable | written, self._root_inode)
            if moment.synced in moment.cached and moment.site != without:
                durable[moment.synced] = moment.cached[moment.synced]

    def kills(self):
        """Yields each moment with the tree of files that a kill then would leave."""
        for moment in self.moments:
            yield moment, self._tree(moment.cached, self._root_inode)

    def _read(self, path, cached):
        inode = path.stat().st_ino
        if inode not in self._descriptors:
            self._descriptors[inode] = os.open(path, os.O_RDONLY)
        if path.is_dir():
            kept = [each for each in path.iterdir() if not each.name.endswith(_HOLDS_NO_DATA)]
            cached[inode] = {
                each.name + "/" * each.is_dir(): self._read(each, cached) for each in kept
            }
        else:
            data = os.pread(self._descriptors[inode], path.stat().st_size, 0)
            cached[inode] = self._contents.setdefault(data, data)
        return inode

    def _tree(self, disk, folder):
        return tuple(
            (name, self._tree(disk, inode) if name.endswith("/") else disk.get(inode, b""))
            for name, inode in sorted(disk.get(folder, {}).items())
        )


def write_tree(folder, tree):
    folder.mkdir()
    for name, node in tree:
        if isinstance(node, tuple):
            write_tree(folder / name, node)
        else:
            (folder / name).write_bytes(node)


class _Vfs(apsw.VFS):
    """Stands in front of SQLite's own file layer, whose syncs Python would not otherwise see."""

    def __init__(self, recorder):
        self._recorder, self._base = recorder, apsw.vfs_names()[0]
        super().__init__("recording", self._base, makedefault=True)

    def xOpen(self, name, flags):
        return _File(self._recorder, self._base, name, flags)


class _File(apsw.VFSFile):
    def __init__(self, recorder, base, name, flags):
        super().__init__(base, name, flags)
        self._recorder, self._name = (
            recorder,
            name.filename() if hasattr(name, "filename") else name,
        )
        self._is_log = bool(flags[0] & (apsw.SQLITE_OPEN_WAL | apsw.SQLITE_OPEN_MAIN_JOURNAL))
        self._first_sync = True

    def xSync(self, _):
        path = Path(self._name)
        if not path.exists():
            return
        self._recorder.note(path.stat().st_ino, f"SQLite's {'log' if self._is_log else 'database'}")
        if self._is_log and self._first_sync:  # As SQLite's unixSync does.
            self._recorder.note(path.parent.stat().st_ino, "folder of SQLite's log")
        self._first_sync = False
        if self._recorder.fail_next_commit and self._is_log:
            self._recorder.fail_next_commit = False
            raise apsw.IOError
