"""Caches the columns that filters have used, and gives each call the version of its own commit.

A column can be caught up to a later commit, but never taken back. At any time another thread may
publish a version that is too new for a call, so the call pins the known versions before its read
transaction begins.
"""

import itertools
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from nearfold.index.cancellation import before_slow_step, checkpoint, only_while
from nearfold.index.filters.column import Column, PayloadSource
from nearfold.index.filters.paths import Path
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap

DEFAULT_BUDGET = 256 << 20  # Bytes for one collection: eight fields of a million values.
MAX_COLUMNS = 1024
MAX_EMPTY_COLUMNS = 64  # Fields that no item has are capped apart, so they never evict a real one.


@dataclass
class _Entry:
    """The cached versions of one field's column, and the locks for making the next."""

    last_used: int = 0
    latest: Column | None = None
    earliest: Column | None = None  # The first on the latest base, for calls that pinned none.
    advancing: threading.Lock = field(default_factory=threading.Lock)
    merging: threading.Lock = field(default_factory=threading.Lock)


class ColumnCache:
    """The columns of one collection, until a compaction renumbers its slots. Thread-safe.

    Past `budget` bytes the least recently used are dropped, though never the one in use.
    """

    def __init__(self, budget: int = DEFAULT_BUDGET) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._entries: dict[Path, _Entry] = {}
        self._latest: Mapping[Path, Column] = {}  # Replaced whole, so a pin is one reference.

    def pin(self) -> "PinnedColumns":
        """The present versions. Call it just before the read transaction that will use them."""
        return PinnedColumns(self, self._latest)

    def column(self, path: Path, source: PayloadSource, pinned: Column | None) -> Column:
        """The column exactly as of `source`, made from the nearest version that is no newer."""
        if path not in self._latest:
            before_slow_step()
        with self._lock:
            entry = self._entries.get(path) or self._entries.setdefault(path, _Entry())
            entry.last_used = next(self._clock)
        for column in (entry.latest, pinned) if entry.latest else ():
            if column is not None and column.seq == source.seq:
                return column

        with entry.advancing:
            try:
                column = self._advance(entry, path, source, pinned)
            finally:
                with self._lock:
                    if entry.latest is None and self._entries.get(path) is entry:
                        del self._entries[path]
        # One call merges, outside the lock, while the others go on with the overlay.
        if column.needs_merge and entry.merging.acquire(blocking=False):
            try:
                if entry.latest is column:
                    column = column.merged()
                    with entry.advancing:
                        self._publish(entry, column)
            finally:
                entry.merging.release()
        return column

    def _advance(
        self, entry: _Entry, path: Path, source: PayloadSource, pinned: Column | None
    ) -> Column:
        for known in (entry.latest, pinned, entry.earliest):
            if known is not None and known.seq <= source.seq:
                column = known if known.seq == source.seq else known.caught_up(source)
                break
        else:
            # A load outlives its call, or calls with short deadlines would never finish one.
            with only_while(lambda: True):
                column = Column.load(path, source)
        if entry.latest is None or entry.latest.seq < column.seq:
            self._publish(entry, column)
        return column

    def _publish(self, entry: _Entry, column: Column) -> None:
        if entry.earliest is None or entry.earliest.base is not column.base:
            entry.earliest = column
        entry.latest = column
        with self._lock:
            if self._entries.setdefault(column.path, entry) is entry:
                entry.last_used = next(self._clock)
                self._latest = self._trimmed({**self._latest, column.path: column})

    def _trimmed(self, columns: dict[Path, Column]) -> dict[Path, Column]:
        while len(columns) > 1:
            victims = [path for path, column in columns.items() if column.is_empty]
            if len(victims) <= MAX_EMPTY_COLUMNS:
                size = sum(column.nbytes for column in columns.values())
                if size <= self._budget and len(columns) <= MAX_COLUMNS:
                    break
                victims = list(columns)
            oldest = min(victims, key=lambda path: self._entries[path].last_used)
            del columns[oldest], self._entries[oldest]
        return columns


@dataclass(frozen=True)
class PinnedColumns:
    """The versions of the columns that were cached when one read transaction began."""

    _cache: ColumnCache
    _columns: Mapping[Path, Column]

    def match(self, filter: Filter, source: PayloadSource) -> Bitmap:
        """The slots of `source` that match. Dead slots may be among them."""
        used: dict[Path, Column] = {}

        def column(path: Path) -> Column:
            checkpoint()
            if path not in used:
                used[path] = self._cache.column(path, source, self._columns.get(path))
            return used[path]

        return filter.evaluate(column)
