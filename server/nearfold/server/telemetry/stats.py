"""The stats that each process publishes, and how those of workers and of shards add up.

They are files in the runtime folder. Each is replaced whole and never mapped, so a full disk only
leaves them stale, where prometheus_client's multi-process mode would crash the process.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

import msgspec
import numpy as np

from nearfold.index.collection.local import LocalCollection
from nearfold.index.monitor.findings import NONE, ROW, Findings, Kind, window
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.timing import Durations

_FINDINGS = "findings"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Tally:
    """Audited answers of one kind: how many, and the true neighbours found and promised."""

    samples: int = 0
    found: float = 0.0
    promised: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.samples + other.samples, self.found + other.found, self.promised + other.promised
        )


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The searches of one collection that a worker, or all of them, answered and audited."""

    effort: float = 1.0
    queries: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)
    """By kind. It is empty if no worker has opened the collection."""

    @staticmethod
    def total(parts: Sequence["Usage"]) -> "Usage":
        """The sums of the counts, and the highest effort factor."""
        return Usage(
            effort=max((part.effort for part in parts), default=1.0),
            queries=sum(part.queries for part in parts),
            tallies={
                kind.value: sum((part.tallies.get(kind, Tally()) for part in parts), Tally())
                for kind in Kind
            },
        )


@dataclass(frozen=True, kw_only=True)
class CollectionMetrics(Usage):
    """A collection's size and the state of its index, with its usage."""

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
        view, task = store.view(), TaskStatus.read(store.folder)
        live, generation = view.rows.live, view.state.generation
        newer = np.arange(generation.length if generation else 0, live.length)
        return cls(
            name=collection.name,
            items=live.count,
            unindexed=int(live.contains(newer).sum()),
            damaged=len(view.rows.integrity.damaged),
            disk_bytes=store.disk_bytes(),
            builds=view.state.generations,
            building=bool(task.task) and not task.error,
            build_failed=bool(task.error),
        )

    @classmethod
    def of_shards(cls, name: str, shards: Sequence[Self], down: int) -> Self:
        queries = max((shard.queries for shard in shards), default=0)  # Each answers them all.
        return cls(
            name=name,
            items=sum(shard.items for shard in shards),
            unindexed=sum(shard.unindexed for shard in shards),
            damaged=sum(shard.damaged for shard in shards),
            disk_bytes=sum(shard.disk_bytes for shard in shards),
            builds=sum(shard.builds for shard in shards),
            building=any(shard.building for shard in shards),
            build_failed=any(shard.build_failed for shard in shards),
            shards_down=down,
        ).with_usage(replace(Usage.total(shards), queries=queries))

    def with_usage(self, usage: Usage) -> Self:
        return replace(self, effort=usage.effort, queries=usage.queries, tallies=usage.tallies)


@dataclass(kw_only=True)
class ProcessStats:
    """The stats of one worker, gateway or shard host."""

    at: float = 0.0
    """When it measured `collections` and `sessions`, if it did, by `time.monotonic`."""
    calls: dict[str, dict[str, Durations]] = field(default_factory=dict)
    """By method, then status."""
    stages: dict[str, Durations] = field(default_factory=dict)
    audit_seconds: float = 0.0
    sessions: int | None = None
    collections: dict[str, CollectionMetrics] = field(default_factory=dict)
    """Those that it has open, by uid."""

    def add(self, others: Iterable["ProcessStats"]) -> Self:
        """Adds the others' calls, stages and audit time to these, in place."""
        for other in others:
            for method, statuses in other.calls.items():
                _absorb(self.calls.setdefault(method, defaultdict(Durations)), statuses)
            _absorb(self.stages, other.stages)
            self.audit_seconds += other.audit_seconds
        return self


def _absorb(total: dict[str, Durations], part: Mapping[str, Durations]) -> None:
    for key, durations in part.items():
        total.setdefault(key, Durations()).absorb(durations)


class StatsFiles:
    """The published stats of one server. Collections go by uid, and `process` "*" means all."""

    def __init__(self, runtime: str) -> None:
        self._folder = Path(runtime)

    def publish(self, process: int | str, stats: ProcessStats) -> None:
        self._write(f"{process}.stats", msgspec.msgpack.encode(stats))

    def publish_closed(self, worker: int, usage: dict[str, Usage]) -> None:
        """The usage of the collections that a worker has closed. It comes before `publish`."""
        self._write(f"{worker}.closed", msgspec.msgpack.encode(usage))

    def publish_inventory(self, collections: dict[str, CollectionMetrics]) -> None:
        """Every collection as maintenance last saw it."""
        self._write("inventory", msgspec.msgpack.encode(collections))

    def publish_snapshot_times(self, times: dict[str, float]) -> None:
        """By alias, when each snapshot that a replica serves was taken."""
        self._write("snapshots", msgspec.msgpack.encode(times))

    def publish_findings(self, worker: int, uid: str, findings: Findings) -> None:
        (self._folder / _FINDINGS / uid).mkdir(parents=True, exist_ok=True)
        self._write(f"{_FINDINGS}/{uid}/{worker}.findings", findings.tobytes())

    def remove_findings(self, worker: int, uid: str) -> None:
        (self._folder / _FINDINGS / uid / f"{worker}.findings").unlink(missing_ok=True)
        with suppress(OSError):  # The last worker removes it.
            (self._folder / _FINDINGS / uid).rmdir()

    def processes(self, process: int | str = "*") -> list[ProcessStats]:
        """The stats of each process, oldest first."""
        found = (
            msgspec.msgpack.decode(x, type=ProcessStats) for x in self._read(f"{process}.stats")
        )
        return sorted(found, key=lambda stats: stats.at)

    def snapshot_times(self) -> dict[str, float]:
        return self._table("snapshots", dict[str, float])

    def usage(self, worker: int | str) -> dict[str, Usage]:
        """One worker's usage of each collection, open or closed."""
        opened = {
            uid: it for stats in self.processes(worker) for uid, it in stats.collections.items()
        }
        return self._table(f"{worker}.closed", dict[str, Usage]) | opened

    def effort(self, uid: str) -> float:
        """The highest effort factor among the workers, each of which steers by its own traffic."""
        found = [stats.collections[uid] for stats in self.processes() if uid in stats.collections]
        return Usage.total(found).effort

    def collections(self) -> dict[str, CollectionMetrics]:
        """Each collection as a worker, or else maintenance, last saw it, with its total usage."""
        found = self._table("inventory", dict[str, CollectionMetrics])
        for stats in self.processes():
            found |= stats.collections
        usages = defaultdict(list)
        for path in self._folder.glob("*.stats"):
            for uid, usage in self.usage(path.stem).items():
                usages[uid].append(usage)
        for uid in usages.keys() & found.keys():
            found[uid] = found[uid].with_usage(Usage.total(usages[uid]))
        return found

    def audited(self) -> list[str]:
        """The collections that have findings."""
        return [path.name for path in self._folder.glob(f"{_FINDINGS}/*")]

    def findings(self, uid: str, worker: int | str = "*") -> Findings:
        """A collection's rolling window of findings."""
        tables = [np.frombuffer(x, ROW) for x in self._read(f"{_FINDINGS}/{uid}/{worker}.findings")]
        return window(tables, time.monotonic()) if tables else NONE

    def _write(self, name: str, data: bytes) -> None:
        draft = self._folder / f"{name}.draft"
        draft.write_bytes(data)
        draft.replace(self._folder / name)

    def _table(self, name: str, kind: type[dict[str, _T]]) -> dict[str, _T]:
        return next((msgspec.msgpack.decode(data, type=kind) for data in self._read(name)), {})

    def _read(self, pattern: str) -> list[bytes]:
        contents = []
        with suppress(FileNotFoundError):  # A folder may go while it is listed.
            for path in self._folder.glob(pattern):
                with suppress(FileNotFoundError):
                    contents.append(path.read_bytes())
        return contents
