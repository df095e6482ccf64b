"""The names of a cluster's collections and the layout of each, on the disk of one node."""

import threading
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec

from nearfold.index.errors import DamagedError, EngineError, NotFoundError, NotReadyError
from nearfold.index.settings import Settings
from nearfold.index.sharded.collection import ShardedCollection
from nearfold.index.storage.catalog import Catalog, Entry
from nearfold.index.storage.files import write_durably
from nearfold.index.storage.folder import DataFolder
from nearfold.server.chores import Chores
from nearfold.server.cluster.actors import attempt, labels_of_live_nodes
from nearfold.server.cluster.environment import NODE_LABEL
from nearfold.server.cluster.layout import Home, Layout, RayShards, place, store_at
from nearfold.server.cluster.store import Store
from nearfold.server.config import Config

_ROUND_SECONDS = 1.0
_DRAFT_SECONDS = 7 * 24 * 3600.0  # No restore takes this long: its front has died.


class Catalogue:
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
            self._layouts = {file.stem: _read(file) for file in self._files.glob("*.json")}
            self._held = held.pop_all()
        self.names = Catalog(folder.catalog)
        self._tended: dict[str, ShardedCollection] = {}
        threading.Thread(target=self._keep_up, daemon=True).start()

    def resolve(self, name: str) -> Layout:
        return self._layout(self.names.resolve(name))

    def by_uid(self, uid: str) -> Layout:
        return self._layout(self.names.by_uid(uid))

    def layouts(self) -> list[Layout]:
        found = (self._layouts.get(entry.uid) for entry in self.names.entries())
        return [layout for layout in found if layout]

    def draft(self, name: str, settings: Settings, shards: int | None) -> Layout:
        self.names.check_free(name)
        if not (nodes := labels_of_live_nodes(NODE_LABEL)):
            raise NotReadyError(f"no node of the Ray cluster has the label {NODE_LABEL}")
        homes = place(shards or len(nodes), nodes, list(self._layouts.values()))
        layout = Layout(uuid.uuid4().hex, name, settings, homes)
        write_durably(self._file(layout.uid), msgspec.json.encode(layout))
        self._layouts[layout.uid] = layout
        return layout

    def publish(self, uid: str) -> None:
        if (layout := self._layouts.get(uid)) is None or uid in self.names.dropped():
            raise NotFoundError("the collection took too long to make, and was dropped")
        with self.names.adding(Entry(uid, layout.name)):
            pass

    def finish_drops(self) -> None:
        """Removes every shard of a dropped collection from the stores that are up.

        Dropped uids are never forgotten: a disk that was away may come back at any time.
        """
        layouts, dropped = list(self._layouts.values()), set(self.names.dropped())
        stores = {home: store_at(home, self._config) for each in layouts for home in each.homes}
        held = attempt([(store, Store.names) for store in stores.values()])
        cleared = set()
        for (home, store), names in zip(stores.items(), held, strict=True):
            if not isinstance(names, EngineError):
                with suppress(EngineError):
                    for name in names:
                        if Layout.uid_in(name) in dropped:
                            store.call(partial(Store.drop, name=name))
                    cleared.add(home)
        for layout in layouts:
            if layout.uid in dropped and cleared.issuperset(layout.homes):
                self._file(layout.uid).unlink(missing_ok=True)
                self._layouts.pop(layout.uid, None)

    def _check_new(self, path: Path) -> None:
        for node in labels_of_live_nodes(NODE_LABEL):
            if store_at(Home(node, 0), self._config).call(Store.names, long=True):
                raise DamagedError(
                    f'node "{node}" holds shards, yet {path} lists none; is that the right disk?'
                )

    def _layout(self, entry: Entry) -> Layout:
        if layout := self._layouts.get(entry.uid):
            return layout
        self.names.by_uid(entry.uid)  # Raises if it was dropped just now.
        raise DamagedError(f'collection "{entry.name}" is damaged: {entry.uid}.json is missing')

    def _file(self, uid: str) -> Path:
        return self._files / f"{uid}.json"

    def _keep_up(self) -> None:
        chores = Chores()
        while not chores.stopping.wait(_ROUND_SECONDS):
            with chores.attempt("tending the catalogue"):
                self._tend(chores)

    def _tend(self, chores: Chores) -> None:
        self._tended = {
            layout.uid: self._tended.get(layout.uid) or RayShards(layout, self._config).collection()
            for layout in self.layouts()
        }
        for collection in self._tended.values():
            with chores.attempt(f'sharing the projection of "{collection.name}"'):
                collection.share_projection()
        for uid in set(self._layouts).difference(self._tended, self.names.dropped()):
            with suppress(FileNotFoundError):
                if time.time() - self._file(uid).stat().st_mtime > _DRAFT_SECONDS:
                    self.names.abandon(uid)
        self.finish_drops()


def _read(file: Path) -> Layout:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Layout)
    except (msgspec.DecodeError, ValueError) as error:
        raise DamagedError(f"{file} is damaged: {error}") from None
