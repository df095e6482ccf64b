"""The collections and sessions of a cluster, as one worker of a coordinator sees them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from nearfold.index.cancellation import only_while
from nearfold.index.collection.snapshot import restore_snapshot
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.limits import MAX_SHARDS
from nearfold.index.sessions.service import Sessions
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.session_store import ShardedSessionStore
from nearfold.index.sharding.transport import LONG
from nearfold.index.storage.catalog import Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import check_range
from nearfold.server.cluster.base import Cluster, RemoteCall, remote
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.placement import Placement
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.cluster.transport import HostTransport

_LEASE_SECONDS = 0.1
"""A coordinator trusts a name that it has looked up for this long, and a change to a name waits as
long before it returns. So all see a change that has returned, and few calls ask the catalog."""
_KEPT_SECONDS = 3600.0  # A collection unused for this long may have been dropped, and is let go.

_T = TypeVar("_T")


class RemoteCatalog:
    """The cluster's catalog, as a coordinator calls it. See `Names`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def ask(self, sent: RemoteCall[_T]) -> _T:
        try:
            return self._cluster.ask(None, sent)
        except UnavailableError as error:
            raise UnavailableError(f"the catalog is down: {error}") from None

    def change(self, sent: RemoteCall[None]) -> None:
        """Returns once every coordinator's lease on the old names has run out."""
        self.ask(sent)
        time.sleep(_LEASE_SECONDS)

    def entries(self) -> list[Entry]:
        return self.ask(remote(ClusterCatalog.entries))

    def aliases(self) -> dict[str, str]:
        return self.ask(remote(ClusterCatalog.aliases))

    def set_alias(self, alias: str, name: str) -> None:
        self.change(remote(ClusterCatalog.set_alias, alias, name))

    def drop_alias(self, alias: str) -> None:
        self.change(remote(ClusterCatalog.drop_alias, alias))


class ClusterDatabase:
    """An `AnyDatabase` on a cluster. `data` holds only snapshots that are being restored."""

    def __init__(self, cluster: Cluster, data: Path) -> None:
        self.cluster = cluster
        self.catalog = RemoteCatalog(cluster)
        self.sessions = Sessions(ShardedSessionStore(self._by_uid), self._by_uid)
        self._folder = DataFolder(data)
        self._folder.sweep(lambda _: None)
        self._leases: dict[tuple[object, str], tuple[ShardedCollection, float]] = {}
        self._by_placement = WeakValueDictionary[str, ShardedCollection]()
        """By uid, so that a collection has one `CollectionStats` under all its names."""

    def collection(self, name: str) -> ShardedCollection:
        return self._leased(ClusterCatalog.placement_of, name)

    def create(self, name: str, settings: Settings, shards: int | None) -> ShardedCollection:
        with self._adding(name, shards, settings) as collection:
            return collection

    def restore(
        self, name: str, snapshot: Iterable[bytes], shards: int | None
    ) -> ShardedCollection:
        self.catalog.ask(remote(ClusterCatalog.check_free, name))
        with self._folder.scratch() as scratch:
            restore_snapshot(snapshot, scratch, partial(self._adding, name, shards))
        return self.collection(name)

    def drop(self, name: str) -> None:
        self.catalog.change(remote(ClusterCatalog.drop, name))
        with suppress(UnavailableError):  # The drop stands, and the catalog sees to the rest.
            self.catalog.ask(remote(ClusterCatalog.finish_drops).under(LONG))

    def warm_up(self) -> None:
        """Starts the hosts whose nodes are up, and waits until they have opened their shards."""
        with suppress(UnavailableError):
            placements = self.catalog.ask(remote(ClusterCatalog.placements).under(LONG))
            hosts = {location for placement in placements for location in placement.locations}
            opening = remote(ShardHost.wait_until_open).under(LONG)
            self.cluster.attempt([(host, opening) for host in hosts])

    def _by_uid(self, uid: str) -> ShardedCollection:
        return self._leased(ClusterCatalog.placement_by_uid, uid)

    def _leased(
        self, look_up: Callable[[ClusterCatalog, str], Placement], key: str
    ) -> ShardedCollection:
        now, lease = time.monotonic(), self._leases.get((look_up, key))
        if lease and now < lease[1]:
            return lease[0]
        placement = self.catalog.ask(remote(look_up, key))
        collection = self._by_placement.get(placement.uid)
        if collection is None:
            collection = self._by_placement[placement.uid] = HostTransport(
                placement, self.cluster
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
        placement = self.catalog.ask(remote(ClusterCatalog.draft, name, settings, count))
        shards, uid = HostTransport(placement, self.cluster), placement.uid
        try:
            shards.create()
            yield shards.collection()
            self.catalog.change(remote(ClusterCatalog.publish, uid))
        except BaseException:
            with suppress(EngineError), only_while(lambda: True):
                self.catalog.ask(remote(ClusterCatalog.abandon, uid))
            raise
