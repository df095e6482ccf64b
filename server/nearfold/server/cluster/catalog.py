"""The names of a cluster's collections and the placement of each, on the disk of one node."""

import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from nearfold.index.errors import DamagedError, EngineError, NotFoundError, NotReadyError
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import LONG
from nearfold.index.storage.catalog import Catalog, Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.storage.disk.files import write_durably
from nearfold.index.values.settings import Settings
from nearfold.server.cluster.base import Cluster, remote
from nearfold.server.cluster.environment import NODE_LABEL
from nearfold.server.cluster.placement import PLACEMENT, Placement, ShardLocation, place
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.cluster.transport import HostTransport
from nearfold.server.periodic import Periodic

_ROUND_SECONDS = 1.0
_DRAFT_SECONDS = 7 * 24 * 3600.0  # No restore takes this long: its sender has died.


class ClusterCatalog(Catalog):
    """A `Catalog` with a placement for each collection.

    A placement is saved before its shards are made, and removed after they are gone. Only in
    between is its name listed. So no crash leaves a shard that nothing knows of.
    """

    def __init__(self, data: Path, cluster: Cluster) -> None:
        self._cluster = cluster
        folder = DataFolder(data / "catalogue")
        if not folder.catalog.exists():
            self._check_new(folder.path)
        with ExitStack() as held:
            held.enter_context(folder.claim())
            self._files = folder.collections
            self._placements = {
                file.stem: PLACEMENT.decode(file.read_bytes(), file)
                for file in self._files.glob("*.json")
            }
            self._held = held.pop_all()
        super().__init__(folder.catalog)
        self._tended: dict[str, ShardedCollection] = {}
        threading.Thread(target=self._keep_up, daemon=True).start()

    def placement_of(self, name: str) -> Placement:
        return self._placement(self.resolve(name))

    def placement_by_uid(self, uid: str) -> Placement:
        return self._placement(self.by_uid(uid))

    def placements(self) -> list[Placement]:
        found = (self._placements.get(entry.uid) for entry in self.entries())
        return [placement for placement in found if placement]

    def draft(self, name: str, settings: Settings, shards: int | None) -> Placement:
        """Places a new collection, which stays unlisted until it is published."""
        self.check_free(name)
        if not (nodes := self._cluster.live_nodes()):
            raise NotReadyError(f"no node of the Ray cluster has the label {NODE_LABEL}")
        locations = place(shards or len(nodes), nodes, list(self._placements.values()))
        placement = Placement(uuid.uuid4().hex, name, settings, locations)
        write_durably(self._file(placement.uid), PLACEMENT.encode(placement))
        self._placements[placement.uid] = placement
        return placement

    def publish(self, uid: str) -> None:
        if (placement := self._placements.get(uid)) is None or uid in self.dropped():
            raise NotFoundError("the collection took too long to make, and was dropped")
        with self.adding(Entry(uid, placement.name)):
            pass

    def finish_drops(self) -> None:
        """Removes every shard of a dropped collection from the hosts that are up.

        Dropped uids are never forgotten: a disk that was away may come back at any time.
        """
        placements, dropped = list(self._placements.values()), set(self.dropped())
        hosts = list({location for each in placements for location in each.locations})
        held = self._cluster.attempt([(host, remote(ShardHost.names)) for host in hosts])
        cleared = set()
        for location, names in zip(hosts, held, strict=True):
            if not isinstance(names, EngineError):
                with suppress(EngineError):
                    for name in names:
                        if Placement.uid_in(name) in dropped:
                            self._cluster.ask(location, remote(ShardHost.drop, name))
                    cleared.add(location)
        for placement in placements:
            if placement.uid in dropped and cleared.issuperset(placement.locations):
                self._file(placement.uid).unlink(missing_ok=True)
                self._placements.pop(placement.uid, None)

    def _check_new(self, path: Path) -> None:
        for node in self._cluster.live_nodes():
            if self._cluster.ask(ShardLocation(node, 0), remote(ShardHost.names).under(LONG)):
                raise DamagedError(
                    f'node "{node}" holds shards, yet {path} lists none; is that the right disk?'
                )

    def _placement(self, entry: Entry) -> Placement:
        if placement := self._placements.get(entry.uid):
            return placement
        self.by_uid(entry.uid)  # Raises if it was dropped just now.
        raise DamagedError(f'collection "{entry.name}" is damaged: {entry.uid}.json is missing')

    def _file(self, uid: str) -> Path:
        return self._files / f"{uid}.json"

    def _keep_up(self) -> None:
        periodic = Periodic()
        while not periodic.stopping.wait(_ROUND_SECONDS):
            with periodic.attempt("tending the catalog"):
                self._tend(periodic)

    def _tend(self, periodic: Periodic) -> None:
        self._tended = {
            placement.uid: self._tended.get(placement.uid)
            or HostTransport(placement, self._cluster).collection()
            for placement in self.placements()
        }
        for collection in self._tended.values():
            with periodic.attempt(f'sharing the projection of "{collection.name}"'):
                collection.share_projection()
        for uid in set(self._placements).difference(self._tended, self.dropped()):
            with suppress(FileNotFoundError):
                if time.time() - self._file(uid).stat().st_mtime > _DRAFT_SECONDS:
                    self.abandon(uid)
        self.finish_drops()
