"""The process that keeps a replica's collections equal to its snapshot files.

`photos.zip` is restored as a collection named for the snapshot's time, and indexed. Only then does
the alias `photos` switch to it, so every call finds one whole snapshot or the other.
"""

import logging
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from prometheus_client import Gauge

from nearfold.index.database import Database
from nearfold.index.errors import EngineError, InvalidInputError, NotFoundError
from nearfold.index.snapshot import taken_at
from nearfold.index.storage.folder import DataFolder
from nearfold.server.child import report_ready, run_as_child
from nearfold.server.chores import Chores
from nearfold.server.config import Config
from nearfold.server.copies import Copy
from nearfold.server.maintainer import NICENESS

_CHUNK_BYTES = 1 << 20
_RETIRE_SECONDS = 60.0  # Calls that began on the old copy have this long to finish.
_RETRY_SECONDS = 30.0

_log = logging.getLogger("nearfold.server.follower")


class Follower:
    def __init__(self, database: Database, places: list[Path], timestamps: Gauge) -> None:
        self._database, self._places, self._timestamps = database, places, timestamps
        self._tried: dict[Path, tuple[tuple[int, ...], float]] = {}
        """Each file's version when it was last read, and when to read that version again."""
        self._unused_since: dict[str, float] = {}

    def load_missing(self) -> None:
        """What an earlier run left is served at once, however old, while newer files load."""
        files, served = self._files(), self._database.catalog.aliases()
        if not files and not served:
            raise NotFoundError(f"there is no NAME.zip in {', '.join(map(str, self._places))}")
        for file in files:
            if file.stem not in served:
                try:
                    self._load(file)
                except (EngineError, OSError) as error:
                    raise InvalidInputError(f"cannot load {file}: {error}") from None
        self._publish_times()

    def round(self, chores: Chores) -> None:
        for file in self._files():
            with chores.attempt(f"loading {file}"), suppress(FileNotFoundError):
                version, now = _version(file), time.monotonic()
                tried, again = self._tried.get(file, (None, now))
                if version != tried or now >= again:
                    self._tried[file] = version, now + _RETRY_SECONDS
                    self._load(file)
                    self._publish_times()
        self._retire()

    def _files(self) -> list[Path]:
        return [
            file
            for place in self._places
            for file in (sorted(place.glob("[!.]*.zip")) if place.is_dir() else [place])
        ]

    def _load(self, file: Path) -> None:
        database, version = self._database, _version(file)
        name = Copy(file.stem, taken_at(file)).name
        if database.catalog.aliases().get(file.stem) == name:
            return
        try:
            collection = database.collection(name)  # Restored earlier, but not in use.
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
        for alias, name in self._database.catalog.aliases().items():
            if copy := Copy.named(name):
                self._timestamps.labels(alias).set(copy.taken_at)

    def _retire(self) -> None:
        catalog, now = self._database.catalog, time.monotonic()
        unused = {entry.name for entry in catalog.entries()} - {*catalog.aliases().values()}
        self._unused_since = {
            name: self._unused_since.get(name, now) for name in unused if Copy.named(name)
        }
        for name, since in self._unused_since.items():
            if now - since >= _RETIRE_SECONDS:
                self._database.drop(name)


def _version(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def main(config: Config) -> None:
    os.nice(NICENESS)
    timestamps = Gauge(
        "nearfold_snapshot_timestamp_seconds",
        "When the snapshot that a replica serves was taken.",
        ["collection"],
        multiprocess_mode="livemostrecent",
    )
    database = Database(DataFolder(Path(config.data)))
    follower = Follower(database, [Path(place) for place in config.snapshots], timestamps)
    if not config.loaded_marker.exists():  # Else this process replaces one that died.
        follower.load_missing()
        config.loaded_marker.touch()
    report_ready()
    Chores().repeat(follower.round)


if __name__ == "__main__":
    run_as_child(main)
