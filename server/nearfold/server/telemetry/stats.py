"""Where each worker posts its figures, for any process of the server to add up.

Files are replaced whole and never mapped, so a full disk only leaves the figures stale.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from nearfold.index.collection.local import LocalCollection
from nearfold.index.monitor.findings import NONE, ROW, Findings, Kind, window
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.timing import Durations

_FINDINGS = "findings"


@dataclass(frozen=True)
class Tally:
    """Running totals for one kind of search."""

    samples: int = 0
    found: float = 0.0
    promised: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.samples + other.samples, self.found + other.found, self.promised + other.promised
        )


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What one worker, or all of them, did with a collection."""

    effort: float = 1.0
    queries: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)
    """By kind. It is empty if no worker has opened the collection."""


@dataclass(frozen=True, kw_only=True)
class CollectionStatus(Usage):
    name: str
    items: int
    unindexed: int
    damaged: int
    disk_bytes: int
    builds: int
    building: bool
    build_failed: bool
    shards_down: int = 0

    @classmethod
    def of(cls, collection: LocalCollection) -> Self:
        """The collection as it is stored. No index is loaded, and there is no usage."""
        store = collection.store
        view, activity = store.view(), TaskStatus.read(store.folder)
        live, published = view.rows.live, view.state.generation
        newer = np.arange(published.length if published else 0, live.length)
        return cls(
            name=collection.name,
            items=live.count,
            unindexed=int(live.contains(newer).sum()),
            damaged=len(view.rows.integrity.damaged),
            disk_bytes=store.disk_bytes(),
            builds=view.state.generations,
            building=bool(activity.task) and not activity.error,
            build_failed=bool(activity.error),
        )

    def with_usage(self, usage: Usage) -> Self:
        return replace(self, effort=usage.effort, queries=usage.queries, tallies=usage.tallies)


@dataclass(frozen=True, kw_only=True)
class Status:
    """One worker's figures."""

    at: float = 0.0
    """When it looked at the collections, if it did."""
    calls: dict[str, dict[str, Durations]] = field(default_factory=dict)
    """By method, then status."""
    stages: dict[str, Durations] = field(default_factory=dict)
    sessions: int | None = None
    audit_seconds: float = 0.0
    collections: dict[str, CollectionStatus] = field(default_factory=dict)
    """Those that it has open, by uid."""


class StatsFiles:
    def __init__(self, runtime: str) -> None:
        self._folder = Path(runtime)

    def post_status(self, worker: int | str, status: Status) -> None:
        self._post(f"{worker}.status", msgspec.msgpack.encode(status))

    def post_closed(self, worker: int, usage: dict[str, Usage]) -> None:
        """By uid, the usage of collections that a worker has closed. Post it before a status."""
        self._post(f"{worker}.closed", msgspec.msgpack.encode(usage))

    def post_stored(self, collections: dict[str, CollectionStatus]) -> None:
        """By uid, every collection as maintenance last saw it."""
        self._post("stored", msgspec.msgpack.encode(collections))

    def post_snapshot_times(self, times: dict[str, float]) -> None:
        """By alias, when each snapshot that a replica serves was taken."""
        self._post("snapshots", msgspec.msgpack.encode(times))

    def snapshot_times(self) -> dict[str, float]:
        posted = (msgspec.msgpack.decode(x, type=dict[str, float]) for x in self._read("snapshots"))
        return next(posted, {})

    def post_findings(self, worker: int, uid: str, findings: Findings) -> None:
        (self._folder / _FINDINGS / uid).mkdir(parents=True, exist_ok=True)
        self._post(f"{_FINDINGS}/{uid}/{worker}.findings", findings.tobytes())

    def remove_findings(self, worker: int, uid: str) -> None:
        (self._folder / _FINDINGS / uid / f"{worker}.findings").unlink(missing_ok=True)
        with suppress(OSError):  # The last worker removes it.
            (self._folder / _FINDINGS / uid).rmdir()

    def statuses(self, worker: int | str = "*") -> list[Status]:
        """Oldest first."""
        posted = (msgspec.msgpack.decode(x, type=Status) for x in self._read(f"{worker}.status"))
        return sorted(posted, key=lambda status: status.at)

    def usage(self, worker: int | str) -> dict[str, Usage]:
        """By uid, what one worker did with each collection, open or closed."""
        opened = [status.collections for status in self.statuses(worker)]
        closed = [
            msgspec.msgpack.decode(x, type=dict[str, Usage]) for x in self._read(f"{worker}.closed")
        ]
        tables: list[Mapping[str, Usage]] = [*closed, *opened]
        return {uid: usage for table in tables for uid, usage in table.items()}

    def collections(self) -> dict[str, CollectionStatus]:
        """Every collection by uid, as the worker that looked last saw it, with all workers' usage.

        One that no worker has open is as maintenance saw it.
        """
        found: dict[str, CollectionStatus] = {}
        for data in self._read("stored"):
            found |= msgspec.msgpack.decode(data, type=dict[str, CollectionStatus])
        for status in self.statuses():
            found |= status.collections
        usages = defaultdict(list)
        for path in self._folder.glob("*.status"):
            for uid, usage in self.usage(path.stem).items():
                usages[uid].append(usage)
        for uid in usages.keys() & found.keys():
            found[uid] = found[uid].with_usage(_total(usages[uid]))
        return found

    def audited(self) -> list[str]:
        """The uids of the collections that have findings."""
        return [path.name for path in self._folder.glob(f"{_FINDINGS}/*")]

    def findings(self, uid: str, worker: int | str = "*") -> Findings:
        """A collection's rolling window."""
        posted = self._read(f"{_FINDINGS}/{uid}/{worker}.findings")
        if not posted:
            return NONE
        return window([np.frombuffer(data, ROW) for data in posted], time.monotonic())

    def _post(self, name: str, data: bytes) -> None:
        draft = self._folder / f"{name}.draft"
        draft.write_bytes(data)
        draft.replace(self._folder / name)

    def _read(self, pattern: str) -> list[bytes]:
        contents = []
        with suppress(FileNotFoundError):  # A folder may go while it is listed.
            for path in self._folder.glob(pattern):
                with suppress(FileNotFoundError):
                    contents.append(path.read_bytes())
        return contents


def _total(usages: Sequence[Usage]) -> Usage:
    return Usage(
        effort=max(usage.effort for usage in usages),
        queries=sum(usage.queries for usage in usages),
        tallies={
            kind.value: sum((usage.tallies[kind] for usage in usages), Tally()) for kind in Kind
        },
    )


def effort_of(statuses: Iterable[Status], uid: str) -> float:
    """Each worker steers by its own traffic. This is the highest effort among them."""
    return max((s.collections[uid].effort for s in statuses if uid in s.collections), default=1.0)
