"""Adds up what the shards' monitors have found, and posts it as a front's own figures."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nearfold.index.cancellation import only_while
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.monitor.findings import NONE, WINDOW_SAMPLES, Findings, Kind
from nearfold.index.timing import Durations
from nearfold.server.cluster.actors import attempt
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.database import ClusterDatabase
from nearfold.server.cluster.placement import Placement, ShardLocation, host_at
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.prometheus import CALLS, inherit_calls
from nearfold.server.telemetry.stats import CollectionStatus, StatsFiles, Status, Tally

_PAUSE_SECONDS = 1.0
_ANSWER_SECONDS = 10.0  # A store whose threads are all stuck counts as down too.


def keep_posting(database: ClusterDatabase, config: Config, periodic: Periodic) -> None:
    """Every worker posts its calls. The first also asks the stores, which restarts lost ones."""
    stats = StatsFiles(config.runtime)
    for earlier in stats.statuses(config.worker):
        inherit_calls(earlier)
    figures = _Figures(database, stats)
    while True:
        with (
            periodic.attempt("posting metrics"),
            only_while(lambda: not periodic.stopping.is_set()),
        ):
            status = figures.gather() if config.worker == 0 else Status(calls=CALLS)
            stats.post_status(config.worker, status)
        if periodic.stopping.wait(_PAUSE_SECONDS):
            return


class _Figures:
    def __init__(self, database: ClusterDatabase, stats: StatsFiles) -> None:
        self._database, self._stats = database, stats
        self._placements: list[Placement] = []
        self._last: dict[ShardLocation, Status] = {}
        """Kept while a store is down, so that sums do not fall."""

    def gather(self) -> Status:
        before = {placement.uid for placement in self._placements}
        with suppress(UnavailableError):
            self._placements = self._database.catalog.ask(ClusterCatalog.placements)
        for uid in before - {placement.uid for placement in self._placements}:
            self._stats.remove_findings(0, uid)
        findings = self._ask_hosts()
        collections = {}
        for placement in self._placements:
            names = {
                location: placement.name_of(shard) for shard, location in enumerate(placement.homes)
            }
            found = [findings[name] for name in names.values() if name in findings]
            self._stats.post_findings(0, placement.uid, np.concatenate([NONE, *found]))
            known = (
                self._last.get(location, Status()).collections.get(names[location])
                for location in names
            )
            shards = [shard for shard in known if shard]
            collections[placement.uid] = _sum(placement.name, shards, len(names) - len(found))
        stages: dict[str, Durations] = defaultdict(Durations)
        for status in self._last.values():
            for stage, durations in status.stages.items():
                stages[stage].absorb(durations)
        return Status(
            at=time.monotonic(),
            calls=CALLS,
            stages=stages,
            sessions=sum(status.sessions or 0 for status in self._last.values()),
            audit_seconds=sum(status.audit_seconds for status in self._last.values()),
            collections=collections,
        )

    def _ask_hosts(self) -> dict[str, Findings]:
        """Returns the findings of every shard that is up, by its name."""
        samples: dict[ShardLocation, dict[str, int]] = defaultdict(dict)
        for placement in self._placements:
            for shard, location in enumerate(placement.homes):
                samples[location][placement.name_of(shard)] = -(
                    -WINDOW_SAMPLES // len(placement.homes)
                )
        calls = [
            (host_at(location, self._database.config), partial(ShardHost.figures, samples=wanted))
            for location, wanted in samples.items()
        ]
        findings: dict[str, Findings] = {}
        for location, outcome in zip(samples, attempt(calls, timeout=_ANSWER_SECONDS), strict=True):
            if not isinstance(outcome, EngineError):
                self._last[location], found = outcome
                for name, rows in found.items():
                    findings[name] = rows.copy()
                    findings[name]["at"] += time.monotonic()  # Machines do not share that clock.
        return findings


def _sum(name: str, shards: Sequence[CollectionStatus], down: int) -> CollectionStatus:
    return CollectionStatus(
        name=name,
        items=sum(shard.items for shard in shards),
        unindexed=sum(shard.unindexed for shard in shards),
        damaged=sum(shard.damaged for shard in shards),
        disk_bytes=sum(shard.disk_bytes for shard in shards),
        builds=sum(shard.builds for shard in shards),
        building=any(shard.building for shard in shards),
        build_failed=any(shard.build_failed for shard in shards),
        effort=max((shard.effort for shard in shards), default=1.0),
        queries=max((shard.queries for shard in shards), default=0),  # Each answers them all.
        tallies={
            kind.value: sum((shard.tallies[kind] for shard in shards), Tally()) for kind in Kind
        },
        shards_down=down,
    )
