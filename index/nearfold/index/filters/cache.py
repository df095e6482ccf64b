"""Caches the columns that filters have used, and gives each call the version of its own commit.

A column can be caught up to a later commit, but never taken back. At any time another thread may
publish a version that is too new for a call, so the call pins the known versions before its read
transaction begins.
"""

import itertools
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from nearfold.index.cancellation import before_slow_step, checkpoint, only_while
from nearfold.index.filters.source import PayloadSource, Spec, V, Version

DEFAULT_BUDGET = 256 << 20  # Bytes for one collection: eight fields of a million values.
MAX_COLUMNS = 1024
MAX_EMPTY_COLUMNS = 64  # Fields that no item has are capped apart, so they never evict a real one.

Pinned = Mapping[Hashable, Version]
"""The versions that were cached when one read transaction began."""


@dataclass
class _Entry:
    """The cached versions of one column, and the locks for making the next."""

    last_used: int = 0
    latest: Version | None = None
    earliest: Version | None = None  # The first on the latest base, for calls that pinned none.
    advancing: threading.Lock = field(default_factory=threading.Lock)
    merging: threading.Lock = field(default_factory=threading.Lock)


class ColumnCache:
    """The columns of one collection, until a compaction renumbers its slots. Thread-safe.

    Past `budget` bytes the least recently used are dropped, though never the one in use, nor the
    collection's own text index.
    """

    def __init__(self, budget: int = DEFAULT_BUDGET) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._entries: dict[Hashable, _Entry] = {}
        self._latest: Mapping[Hashable, Version] = {}  # Replaced whole, so a pin is one reference.

    def pin(self) -> Pinned:
        """The present versions. Call it just before the read transaction that will use them."""
        return self._latest

    def column(self, spec: Spec[Any], source: PayloadSource, pinned: Version | None) -> Version:
        """The column exactly as of `source`, made from the nearest version that is no newer."""
        if spec not in self._latest:
            before_slow_step()
        with self._lock:
            entry = self._entries.get(spec) or self._entries.setdefault(spec, _Entry())
            entry.last_used = next(self._clock)
        for column in (entry.latest, pinned) if entry.latest else ():
            if column is not None and column.seq == source.seq:
                return column

        with entry.advancing:
            try:
                column = self._advance(entry, spec, source, pinned)
            finally:
                with self._lock:
                    if entry.latest is None and self._entries.get(spec) is entry:
                        del self._entries[spec]
        # One call merges, outside the lock, while the others go on with the overlay.
        if column.needs_merge and entry.merging.acquire(blocking=False):
            try:
                if entry.latest is column:
                    column = column.merged()
                    with entry.advancing:
                        self._publish(entry, spec, column, source)
            finally:
                entry.merging.release()
        return column

    def _advance(
        self, entry: _Entry, spec: Spec[Any], source: PayloadSource, pinned: Version | None
    ) -> Version:
        column: Version
        for known in (entry.latest, pinned, entry.earliest):
            if known is not None and known.seq <= source.seq:
                column = known if known.seq == source.seq else spec.advanced(known, source)
                break
        else:
            # A load outlives its call, or calls with short deadlines would never finish one.
            with only_while(lambda: True):
                column = spec.advanced(None, source)
        if entry.latest is None or entry.latest.seq < column.seq:
            self._publish(entry, spec, column, source)
        return column

    def _publish(
        self, entry: _Entry, spec: Hashable, column: Version, source: PayloadSource
    ) -> None:
        if entry.earliest is None or entry.earliest.base is not column.base:
            entry.earliest = column
        entry.latest = column
        with self._lock:
            if self._entries.setdefault(spec, entry) is entry:
                entry.last_used = next(self._clock)
                latest = {**self._latest, spec: column}
                for dropped in self._over_budget(latest, spared=source.words):
                    del latest[dropped], self._entries[dropped]
                self._latest = latest

    def _over_budget(self, latest: Mapping[Hashable, Version], spared: Hashable) -> list[Hashable]:
        columns, dropped = {spec: each for spec, each in latest.items() if spec != spared}, []
        while len(columns) > 1:
            victims = [spec for spec, column in columns.items() if column.is_empty]
            if len(victims) <= MAX_EMPTY_COLUMNS:
                size = sum(column.nbytes for column in columns.values())
                if size <= self._budget and len(columns) <= MAX_COLUMNS:
                    break
                victims = list(columns)
            dropped.append(min(victims, key=lambda spec: self._entries[spec].last_used))
            del columns[dropped[-1]]
        return dropped


class Columns:
    """The columns of one commit, for the length of one filter."""

    def __init__(self, cache: ColumnCache, pinned: Pinned, source: PayloadSource) -> None:
        self.source, self._cache, self._pinned = source, cache, pinned
        self._used: dict[Hashable, Version] = {}

    def __getitem__(self, spec: Spec[V]) -> V:
        checkpoint()
        if (column := self._used.get(spec)) is None:
            column = self._cache.column(spec, self.source, self._pinned.get(spec))
            self._used[spec] = column
        return cast(V, column)
