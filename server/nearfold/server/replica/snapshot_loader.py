"""The process that keeps a replica's collections equal to its snapshot files.

`photos.zip` is restored as a collection named for the snapshot's time, and indexed. Only then does
the alias `photos` switch to it, so every call finds one whole snapshot or the other. A copy that
turns out to be damaged is replaced in the same way.
"""

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from nearfold.index.collection.snapshot import taken_at
from nearfold.index.database import Database
from nearfold.index.errors import DamagedError, EngineError, InvalidInputError, NotFoundError
from nearfold.index.storage import damage
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server.background.maintainer import NICENESS
from nearfold.server.child import report_ready, run_as_child
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.replica.copies import Copy, CopyNotes
from nearfold.server.telemetry.stats import StatsFiles

_CHUNK_BYTES = 1 << 20
_RETIRE_SECONDS = 60.0  # Calls that began on the old copy have this long to finish.
_READER_SECONDS = 600.0  # A scroll or a snapshot keeps its copy through a pause this long.
_RETRY_SECONDS = 30.0
_CHECK_SECONDS = 1.0  # One copy is checked this often.

_log = logging.getLogger("nearfold.server.replica.snapshot_loader")


class SnapshotLoader:
    """Loads the snapshots at `paths`, each a file or a folder of them, and drops old copies."""

    def __init__(self, database: Database, paths: list[Path], runtime: str) -> None:
        self._database, self._paths = database, paths
        self._stats, self._notes = StatsFiles(runtime), CopyNotes(runtime)
        self._tried: dict[Path, tuple[tuple[int, ...], float]] = {}
        """Each file's version when it was last read, and when to read that version again."""
        self._unused_since: dict[str, float] = {}
        self._damaged: set[str] = set()
        """Copies that are never to be served again."""
        self._unchecked: list[str] = []
        self._next_check = 0.0

    def load_missing(self) -> None:
        """Loads each snapshot that has no sound copy. An earlier run's copy serves, however old."""
        files, served = self._files(), self._database.catalog.aliases()
        if not files and not served:
            raise NotFoundError(f"there is no NAME.zip in {', '.join(map(str, self._paths))}")
        for name in served.values():
            self._check(name, thoroughly=True)
        self._act_on_notes()
        for file in files:
            if file.stem not in served or served[file.stem] in self._damaged:
                try:
                    self._load(file)
                except (EngineError, OSError) as error:
                    raise InvalidInputError(f"cannot load {file}: {error}") from None
        self._act_on_notes()
        self._publish_times()

    def round(self, periodic: Periodic) -> None:
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            self._unchecked = self._unchecked or list(self._database.catalog.aliases().values())
            if self._unchecked:
                with periodic.attempt("checking a copy"):
                    self._check(self._unchecked.pop())
        self._act_on_notes()
        for file in self._files():
            with periodic.attempt(f"loading {file}"), suppress(FileNotFoundError):
                version, now = _version(file), time.monotonic()
                tried, again = self._tried.get(file, (None, now))
                if version != tried or now >= again:
                    self._tried[file] = version, now + _RETRY_SECONDS
                    self._load(file)
                    self._act_on_notes()
                    self._publish_times()
        self._retire()
        self._database.close_idle()

    def _check(self, name: str, *, thoroughly: bool = False) -> None:
        """Notes a copy that cannot be opened or has a damaged vector, as far as is known."""
        try:
            rows = self._database.collection(name).store.view().rows
            found = damage.check(rows, rows.live.slots) if thoroughly else rows.integrity.damaged
            if len(found):
                self._notes.note_damage(name)
        except DamagedError:
            self._notes.note_damage(name)

    def _act_on_notes(self) -> None:
        """Has each damaged copy's file loaded again, and clears the notes of replaced copies."""
        for name in self._notes.damaged():
            aliases = self._database.catalog.aliases()
            if name not in aliases.values():
                self._notes.clear_damage(name)
            elif name not in self._damaged:
                _log.error('"%s" is damaged; the replica is not ready until it is reloaded', name)
                self._tried = {f: v for f, v in self._tried.items() if aliases.get(f.stem) != name}
                self._damaged.add(name)

    def _files(self) -> list[Path]:
        return [
            file
            for path in self._paths
            for file in (sorted(path.glob("[!.]*.zip")) if path.is_dir() else [path])
        ]

    def _load(self, file: Path) -> None:
        database, version = self._database, _version(file)
        wanted = Copy(file.stem, taken_at(file))
        served = database.catalog.aliases().get(file.stem, "")
        copy = None if served in self._damaged else Copy.named(served)
        if copy and replace(copy, number=0).name == wanted.name:
            return
        names = (replace(wanted, number=number).name for number in count())
        name = next(name for name in names if name not in self._damaged)
        try:
            collection = database.collection(name)  # Restored earlier, but not in use.
        except DamagedError:
            self._damaged.add(name)
            self._load(file)
            return
        except NotFoundError:
            with file.open("rb") as data:
                if _version(file) != version:  # Replaced just now: its time is not the one read.
                    self._load(file)
                    return
                collection = database.restore(name, iter(partial(data.read, _CHUNK_BYTES), b""))
        collection.build()
        database.catalog.set_alias(file.stem, name)
        _log.info('"%s" now serves "%s", with %d items', file.stem, name, collection.count())

    def _publish_times(self) -> None:
        copies = map(Copy.named, self._database.catalog.aliases().values())
        with suppress(OSError):  # The metric stays as it was, until the next file is read.
            self._stats.publish_snapshot_times({c.alias: c.taken_at for c in copies if c})

    def _retire(self) -> None:
        catalog, now = self._database.catalog, time.monotonic()
        unused = {entry.name for entry in catalog.entries()} - {*catalog.aliases().values()}
        self._unused_since = {
            name: self._unused_since.get(name, now) for name in unused if Copy.named(name)
        }
        for name, since in self._unused_since.items():
            being_read = self._notes.seconds_since_read(name) < _READER_SECONDS
            if now - since >= _RETIRE_SECONDS and not being_read:
                self._database.drop(name)
                self._notes.clear_reader(name)
                self._damaged.discard(name)


def _version(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def main(config: Config) -> None:
    os.nice(NICENESS)
    database = Database(DataFolder(Path(config.data)))
    loader = SnapshotLoader(database, [Path(path) for path in config.snapshots], config.runtime)
    if not config.loaded_marker.exists():  # Else this process replaces one that died.
        loader.load_missing()
        config.loaded_marker.touch()
    report_ready()
    Periodic().repeat(loader.round)


if __name__ == "__main__":
    run_as_child(main)
