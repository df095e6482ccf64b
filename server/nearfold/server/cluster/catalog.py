"""The names of a cluster's collections and the layout of each, on the disk of one node."""

import threading
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from nearfold.index.errors import DamagedError, EngineError, NotFoundError, NotReadyError
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.storage.catalog import Catalog, Entry
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.storage.disk.files import write_durably
from nearfold.index.values.settings import Settings
from nearfold.server.cluster.actors import attempt, labels_of_live_nodes
from nearfold.server.cluster.environment import NODE_LABEL
from nearfold.server.cluster.placement import (
    PLACEMENT,
    Placement,
    RayTransport,
    ShardLocation,
    host_at,
    place,
)
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic

_ROUND_SECONDS = 1.0
_DRAFT_SECONDS = 7 * 24 * 3600.0  # No restore takes this long: its front has died.


class ClusterCatalog:
    """A layout is saved before its shards are made, and removed after they are gone.

    Only in between is it listed in `names`. So no crash leaves a shard that nothing knows of.
    """

    def __init__(self, data: Path, config: Config) -> None:
        self._config = config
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
        self.names = Catalog(folder.catalog)
        self._tended: dict[str, ShardedCollection] = {}
        threading.Thread(target=self._keep_up, daemon=True).start()

    def resolve(self, name: str) -> Placement:
        return self._placement(self.names.resolve(name))

    def by_uid(self, uid: str) -> Placement:
        return self._placement(self.names.by_uid(uid))

    def placements(self) -> list[Placement]:
        found = (self._placements.get(entry.uid) for entry in self.names.entries())
        return [placement for placement in found if placement]

    def draft(self, name: str, settings: Settings, shards: int | None) -> Placement:
        self.names.check_free(name)
        if not (nodes := labels_of_live_nodes(NODE_LABEL)):
            raise NotReadyError(f"no node of the Ray cluster has the label {NODE_LABEL}")
        homes = place(shards or len(nodes), nodes, list(self._placements.values()))
        placement = Placement(uuid.uuid4().hex, name, settings, homes)
        write_durably(self._file(placement.uid), PLACEMENT.encode(placement))
        self._placements[placement.uid] = placement
        return placement

    def publish(self, uid: str) -> None:
        if (placement := self._placements.get(uid)) is None or uid in self.names.dropped():
            raise NotFoundError("the collection took too long to make, and was dropped")
        with self.names.adding(Entry(uid, placement.name)):
            pass

    def finish_drops(self) -> None:
        """Removes every shard of a dropped collection from the stores that are up.

        Dropped uids are never forgotten: a disk that was away may come back at any time.
        """
        placements, dropped = list(self._placements.values()), set(self.names.dropped())
        hosts = {
            location: host_at(location, self._config)
            for each in placements
            for location in each.homes
        }
        held = attempt([(host, ShardHost.names) for host in hosts.values()])
        cleared = set()
        for (location, host), names in zip(hosts.items(), held, strict=True):
            if not isinstance(names, EngineError):
                with suppress(EngineError):
                    for name in names:
                        if Placement.uid_in(name) in dropped:
                            host.call(partial(ShardHost.drop, name=name))
                    cleared.add(location)
        for placement in placements:
            if placement.uid in dropped and cleared.issuperset(placement.homes):
                self._file(placement.uid).unlink(missing_ok=True)
                self._placements.pop(placement.uid, None)

    def _check_new(self, path: Path) -> None:
        for node in labels_of_live_nodes(NODE_LABEL):
            if host_at(ShardLocation(node, 0), self._config).call(ShardHost.names, long=True):
                raise DamagedError(
                    f'node "{node}" holds shards, yet {path} lists none; is that the right disk?'
                )

    def _placement(self, entry: Entry) -> Placement:
        if placement := self._placements.get(entry.uid):
            return placement
        self.names.by_uid(entry.uid)  # Raises if it was dropped just now.
        raise DamagedError(f'collection "{entry.name}" is damaged: {entry.uid}.json is missing')

    def _file(self, uid: str) -> Path:
        return self._files / f"{uid}.json"

    def _keep_up(self) -> None:
        periodic = Periodic()
        while not periodic.stopping.wait(_ROUND_SECONDS):
            with periodic.attempt("tending the catalogue"):
                self._tend(periodic)

    def _tend(self, periodic: Periodic) -> None:
        self._tended = {
            placement.uid: self._tended.get(placement.uid)
            or RayTransport(placement, self._config).collection()
            for placement in self.placements()
        }
        for collection in self._tended.values():
            with periodic.attempt(f'sharing the projection of "{collection.name}"'):
                collection.share_projection()
        for uid in set(self._placements).difference(self._tended, self.names.dropped()):
            with suppress(FileNotFoundError):
                if time.time() - self._file(uid).stat().st_mtime > _DRAFT_SECONDS:
                    self.names.abandon(uid)
        self.finish_drops()
