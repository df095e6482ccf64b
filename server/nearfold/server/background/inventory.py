"""Every collection's metrics as maintenance last saw them, which stand in for closed ones."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from nearfold.index.collection.cache import is_large
from nearfold.index.collection.local import LocalCollection
from nearfold.server.telemetry.stats import CollectionMetrics, StatsFiles

_FILE = "nearfold.inventory"
_WORTH_SAVING = 100  # Collections. Fewer are opened in a moment.

_Saved = dict[str, tuple[bytes, CollectionMetrics]]


class Inventory:
    """The metrics of all collections, with a cache on disk so that a start need not open them all.

    The cache holds the small collections that need no work. An entry is valid for as long as its
    collection's commit marker is the same.
    """

    def __init__(self, data: Path, files: StatsFiles) -> None:
        self._path, self._files = data / _FILE, files
        self._metrics: dict[str, CollectionMetrics] = {}
        self._settled: _Saved = {}
        self._unpublished, self._unsaved = True, False
        self._entries: Mapping[str, object] = {}

    def restore(self, markers: Mapping[str, bytes]) -> set[str]:
        """Loads the cache, given each uid's commit marker. Returns the uids that are unchanged."""
        with suppress(OSError, ValueError):
            saved = msgspec.msgpack.decode(self._path.read_bytes(), type=_Saved)
            self._settled = {
                uid: each for uid, each in saved.items() if markers.get(uid) == each[0]
            }
            self._metrics = {uid: metrics for uid, (_, metrics) in self._settled.items()}
        return set(self._settled)

    def measure(self, collection: LocalCollection, settled_at: bytes = b"") -> None:
        """Updates its metrics. `settled_at` is a commit marker as of which it needs no work."""
        uid, metrics = collection.uid, CollectionMetrics.of(collection)
        if metrics != self._metrics.get(uid):
            self._metrics[uid], self._unpublished = metrics, True
        known_at, _ = self._settled.get(uid, (b"", None))
        if settled_at and settled_at != known_at and not is_large(collection):
            self._settled[uid], self._unsaved = (settled_at, metrics), True

    def forget(self, uid: str) -> None:
        self._unpublished |= self._metrics.pop(uid, None) is not None
        self._unsaved |= self._settled.pop(uid, None) is not None

    def publish(self, entries: Mapping[str, object]) -> None:
        """Publishes the metrics of the collections in `entries`, if anything has changed."""
        if self._unpublished or entries is not self._entries:
            self._entries = {}  # So that a failure is tried again.
            for uid in self._metrics.copy().keys() - entries.keys():
                self.forget(uid)
            self._unpublished = False
            self._files.publish_inventory(self._metrics.copy())
            self._entries = entries

    def save(self) -> None:
        if self._unsaved and len(self._settled) >= _WORTH_SAVING:
            self._unsaved, draft = False, self._path.with_suffix(".draft")
            with suppress(OSError):
                try:
                    draft.write_bytes(msgspec.msgpack.encode(self._settled.copy()))
                    draft.replace(self._path)
                finally:
                    draft.unlink(missing_ok=True)
