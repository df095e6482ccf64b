"""The collections and sessions of a cluster, as one worker of a front sees them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import ray

from nearfold.index.cancellation import only_while
from nearfold.index.collection.snapshot import restore_snapshot
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.limits import MAX_SHARDS
from nearfold.index.sessions.service import Sessions
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.session_store import ShardedSessionStore
from nearfold.index.storage.catalog import Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import check_range
from nearfold.server.cluster.actors import NAMESPACE, Actor, attempt
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.environment import CATALOGUE_LABEL
from nearfold.server.cluster.placement import Placement, RayTransport, host_at
from nearfold.server.config import Config

_LEASE_SECONDS = 0.1
"""A front trusts what it has looked up for this long, and a change to a name waits as long before
it returns. So every front sees a change that has returned, and few calls ask the catalogue."""
_KEPT_SECONDS = 3600.0  # A collection unused for this long may have been dropped, and is let go.

_T = TypeVar("_T")


class RemoteNames:
    """See `Names`."""

    def __init__(self, config: Config) -> None:
        self._actor = Actor("catalogue", (CATALOGUE_LABEL, "true"), ClusterCatalog, config)

    def ask(self, job: Callable[[ClusterCatalog], _T], *, long: bool = False) -> _T:
        try:
            return self._actor.call(job, long=long)
        except UnavailableError as error:
            raise UnavailableError(f"the catalogue is down: {error}") from None

    def change(self, job: Callable[[ClusterCatalog], None]) -> None:
        self.ask(job)
        time.sleep(_LEASE_SECONDS)

    def entries(self) -> list[Entry]:
        return self.ask(lambda it: it.names.entries())

    def aliases(self) -> dict[str, str]:
        return self.ask(lambda it: it.names.aliases())

    def set_alias(self, alias: str, name: str) -> None:
        self.change(lambda it: it.names.set_alias(alias, name))

    def drop_alias(self, alias: str) -> None:
        self.change(lambda it: it.names.drop_alias(alias))


class ClusterDatabase:
    """See `AnyDatabase`. The front's own folder holds only snapshots that are being restored."""

    def __init__(self, config: Config) -> None:
        try:
            ray.init(
                config.ray, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR
            )
        except Exception as error:  # Of many kinds: no route, no token, another version.
            raise UnavailableError(f"cannot join Ray at {config.ray}: {error}") from None
        self.config = config.for_shards()
        self.catalog = RemoteNames(self.config)
        self.sessions = Sessions(ShardedSessionStore(self._by_uid), self._by_uid)
        self._folder = DataFolder(Path(config.data))
        self._folder.sweep(lambda _: None)
        self._leases: dict[tuple[object, str], tuple[ShardedCollection, float]] = {}
        self._by_placement = WeakValueDictionary[str, ShardedCollection]()
        """By uid, so that a collection has one `CollectionStats` under all its names."""

    def collection(self, name: str) -> ShardedCollection:
        return self._leased(ClusterCatalog.resolve, name)

    def create(self, name: str, settings: Settings, shards: int | None) -> ShardedCollection:
        with self._adding(name, shards, settings) as collection:
            return collection

    def restore(
        self, name: str, snapshot: Iterable[bytes], shards: int | None
    ) -> ShardedCollection:
        self.catalog.ask(lambda it: it.names.check_free(name))
        with self._folder.scratch() as scratch:
            restore_snapshot(snapshot, scratch, partial(self._adding, name, shards))
        return self.collection(name)

    def drop(self, name: str) -> None:
        self.catalog.change(lambda it: it.names.drop(name))
        with suppress(UnavailableError):  # The drop stands, and the catalogue sees to the rest.
            self.catalog.ask(ClusterCatalog.finish_drops, long=True)

    def warm_up(self) -> None:
        """Starts the actors whose nodes are up, and waits until they have opened their shards."""
        with suppress(UnavailableError):
            placements = self.catalog.ask(ClusterCatalog.placements, long=True)
            homes = {location for placement in placements for location in placement.homes}
            hosts = [host_at(location, self.config) for location in homes]
            attempt([(host, lambda it: it.opened.wait()) for host in hosts], long=True)

    def close(self) -> None:
        ray.shutdown()

    def _by_uid(self, uid: str) -> ShardedCollection:
        return self._leased(ClusterCatalog.by_uid, uid)

    def _leased(
        self, look_up: Callable[[ClusterCatalog, str], Placement], key: str
    ) -> ShardedCollection:
        now, lease = time.monotonic(), self._leases.get((look_up, key))
        if lease and now < lease[1]:
            return lease[0]
        placement = self.catalog.ask(lambda it: look_up(it, key))
        collection = self._by_placement.get(placement.uid)
        if collection is None:
            collection = self._by_placement[placement.uid] = RayTransport(
                placement, self.config
            ).collection()
            self._leases = {
                k: v for k, v in self._leases.copy().items() if now < v[1] + _KEPT_SECONDS
            }
        self._leases[look_up, key] = collection, now + _LEASE_SECONDS
        return collection

    @contextmanager
    def _adding(
        self, name: str, count: int | None, settings: Settings
    ) -> Iterator[ShardedCollection]:
        """Lists the collection once the block has filled it."""
        if count is not None:
            check_range("shards", count, 1, MAX_SHARDS)
        placement = self.catalog.ask(lambda it: it.draft(name, settings, count))
        shards, uid = RayTransport(placement, self.config), placement.uid
        try:
            shards.create()
            yield shards.collection()
            self.catalog.change(lambda it: it.publish(uid))
        except BaseException:
            with suppress(EngineError), only_while(lambda: True):
                self.catalog.ask(lambda it: it.names.abandon(uid))
            raise
