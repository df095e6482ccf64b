"""Every collection's figures as maintenance last saw them, for the metrics of closed ones."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from nearfold.index.collection.cache import is_large
from nearfold.index.collection.local import LocalCollection
from nearfold.server.telemetry.stats import CollectionStatus, StatsFiles

_FILE = "nearfold.inventory"
_WORTH_SAVING = 100  # Collections. Fewer are opened in a moment.

_Saved = dict[str, tuple[bytes, CollectionStatus]]


class Inventory:
    """It is saved for the small collections that need no work, so a start need not open them all.

    The file is only a cache. An entry holds while its collection's commit note is the same.
    """

    def __init__(self, data: Path, stats: StatsFiles) -> None:
        self._path, self._stats = data / _FILE, stats
        self._figures: dict[str, CollectionStatus] = {}
        self._settled: _Saved = {}
        self._unposted, self._unsaved = True, False
        self._entries: Mapping[str, object] = {}

    def restore(self, notes: Mapping[str, bytes]) -> set[str]:
        """Takes each collection's commit note, and returns the uids of those that are unchanged."""
        with suppress(OSError, ValueError):
            saved = msgspec.msgpack.decode(self._path.read_bytes(), type=_Saved)
            self._settled = {uid: each for uid, each in saved.items() if notes.get(uid) == each[0]}
            self._figures = {uid: figures for uid, (_, figures) in self._settled.items()}
        return set(self._settled)

    def measure(self, collection: LocalCollection, settled_at: bytes = b"") -> None:
        """`settled_at` is the commit note as of which the collection needs no work, if any."""
        uid, figures = collection.uid, CollectionStatus.of(collection)
        if figures != self._figures.get(uid):
            self._figures[uid], self._unposted = figures, True
        known_at, _ = self._settled.get(uid, (b"", None))
        if settled_at and settled_at != known_at and not is_large(collection):
            self._settled[uid], self._unsaved = (settled_at, figures), True

    def forget(self, uid: str) -> None:
        self._unposted |= self._figures.pop(uid, None) is not None
        self._unsaved |= self._settled.pop(uid, None) is not None

    def post(self, entries: Mapping[str, object]) -> None:
        """Posts the figures of the collections in `entries`, if anything has changed."""
        if self._unposted or entries is not self._entries:
            self._entries = {}  # So that a failure is tried again.
            for uid in self._figures.copy().keys() - entries.keys():
                self.forget(uid)
            self._unposted = False
            self._stats.post_stored(self._figures.copy())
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
