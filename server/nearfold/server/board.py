"""Where each worker posts its figures, for any process of the server to add up.

Files are replaced whole and never mapped, so a full disk only leaves the figures stale.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from nearfold.index.fidelity.findings import ROW, Findings, window
from nearfold.index.fidelity.timing import Durations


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
class CollectionStatus:
    name: str
    items: int
    unindexed: int
    disk_bytes: int
    builds: int
    building: bool
    build_failed: bool
    effort: float
    queries: int
    tallies: dict[str, Tally]
    shards_down: int = 0


@dataclass(frozen=True, kw_only=True)
class Status:
    """One worker's."""

    at: float = 0.0
    """When it looked at the collections, if it did."""
    calls: dict[str, dict[str, Durations]] = field(default_factory=dict)
    """By method, then status."""
    stages: dict[str, Durations] = field(default_factory=dict)
    sessions: int | None = None
    audit_seconds: float = 0.0
    collections: dict[str, CollectionStatus] = field(default_factory=dict)
    """By uid."""


class Board:
    def __init__(self, runtime: str) -> None:
        self._folder = Path(runtime)

    def post_status(self, worker: int | str, status: Status) -> None:
        self._post(f"{worker}.status", msgspec.msgpack.encode(status))

    def post_findings(self, worker: int, uid: str, findings: Findings) -> None:
        self._post(f"{uid}.{worker}.findings", findings.tobytes())

    def remove_findings(self, worker: int, uid: str) -> None:
        (self._folder / f"{uid}.{worker}.findings").unlink(missing_ok=True)

    def statuses(self, worker: int | str = "*") -> list[Status]:
        """Oldest first."""
        posted = (msgspec.msgpack.decode(x, type=Status) for x in self._read(f"{worker}.status"))
        return sorted(posted, key=lambda status: status.at)

    def findings(self, uid: str, worker: int | str = "*") -> Findings:
        """A collection's rolling window."""
        parts = [np.frombuffer(data, ROW) for data in self._read(f"{uid}.{worker}.findings")]
        return window(parts, time.monotonic())

    def _post(self, name: str, data: bytes) -> None:
        draft = self._folder / f"{name}.draft"
        draft.write_bytes(data)
        draft.replace(self._folder / name)

    def _read(self, pattern: str) -> list[bytes]:
        contents = []
        for path in self._folder.glob(pattern):
            with suppress(FileNotFoundError):
                contents.append(path.read_bytes())
        return contents


def effort_of(statuses: Iterable[Status], uid: str) -> float:
    """Each worker steers by its own traffic. This is the highest effort among them."""
    return max((s.collections[uid].effort for s in statuses if uid in s.collections), default=1.0)
