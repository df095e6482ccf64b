"""A data folder on one node, which holds one shard each of any number of collections."""

import secrets
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nearfold.index.database import Database
from nearfold.index.errors import NotFoundError, UnavailableError
from nearfold.index.maintenance.shared_projection import await_projection
from nearfold.index.monitor.findings import Findings, window
from nearfold.index.sharding.transport import Request, Shard
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.settings import Settings
from nearfold.server.background import refresh
from nearfold.server.child import MAINTAINER, Child, runtime_folder
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.stats import ProcessStats, StatsFiles

_OPENING_SECONDS = 1.0  # A call waits this long for a host that is checking its shards.
_IDLE_STREAM_SECONDS = 600.0  # A stream holds a read transaction, and its sender may be gone.

_T = TypeVar("_T")


class ShardHost:
    """The shards of one folder, by `Placement.name_of`. It lasts as long as its process."""

    def __init__(self, number: int, data: Path, config: Config) -> None:
        self._path = data / "shards" / str(number)
        with ExitStack() as held:
            folder = DataFolder(self._path)
            held.enter_context(folder.claim())
            runtime = held.enter_context(runtime_folder())
            self._config = replace(config, data=str(self._path), runtime=runtime)
            self._database = Database(folder)
            self._maintainer = Child(MAINTAINER, self._config)
            self._held = held.pop_all()
        self._streams: dict[str, tuple[Generator[Any], float]] = {}
        self.opened = threading.Event()
        if not self.names():
            self.opened.set()
        threading.Thread(target=self._keep_up, daemon=True).start()

    def wait_until_open(self) -> None:
        self.opened.wait()

    def names(self) -> list[str]:
        return [entry.name for entry in self._database.catalog.entries()]

    def create(self, name: str, settings: Settings, fits: bool) -> None:
        collection = self._database.create(name, settings)
        if not fits:
            await_projection(collection.store)

    def drop(self, name: str) -> None:
        with suppress(NotFoundError):
            self._database.drop(name)

    def run(self, name: str, request: Request[_T]) -> _T:
        if not self.opened.wait(_OPENING_SECONDS):
            raise UnavailableError("it is starting")
        try:
            collection = self._database.collection(name)
        except NotFoundError:  # Only `create` makes a shard, so none can come back empty.
            raise UnavailableError(f"it is not in {self._path}; is that the right disk?") from None
        return request.run(Shard(collection, self._database.session_store))

    def open_stream(self, name: str, request: Request[Any]) -> str:
        token = secrets.token_hex(8)
        self._streams[token] = self.run(name, request), time.monotonic()
        return token

    def next_of(self, token: str) -> list[Any]:
        """The stream's next value in a list, which is empty at its end."""
        if (entry := self._streams.pop(token, None)) is None:
            raise UnavailableError("it has restarted, or was left waiting too long; begin again")
        for value in entry[0]:
            self._streams[token] = entry[0], time.monotonic()
            return [value]
        return []

    def close_stream(self, token: str) -> None:
        if entry := self._streams.pop(token, None):
            entry[0].close()

    def figures(self, samples: Mapping[str, int]) -> tuple[ProcessStats, dict[str, Findings]]:
        """The status by shards' names, and so many findings of each, timed from now."""
        stats, now = StatsFiles(self._config.runtime), time.monotonic()
        (status,) = stats.processes() or [ProcessStats()]
        findings, shards = {}, stats.collections()
        for uid, shard in shards.items():
            if shard.name in samples:
                findings[shard.name] = window([stats.findings(uid)], now, samples[shard.name])
                findings[shard.name]["at"] -= now
        named = {shard.name: shard for shard in shards.values()}
        return replace(status, collections=named), findings

    def _keep_up(self) -> None:
        periodic = Periodic()
        if not self.opened.is_set():
            refresh.warm_up(self._database, periodic)
            self.opened.set()
        watch = partial(periodic.repeat, self._watch)
        threading.Thread(target=watch, daemon=True).start()
        refresh.keep_up(self._database, self._config, periodic, shedding=lambda: False)

    def _watch(self, _periodic: Periodic) -> None:
        self._maintainer.keep_running()
        for token, (_, used) in list(self._streams.items()):
            if time.monotonic() - used > _IDLE_STREAM_SECONDS:
                self.close_stream(token)
