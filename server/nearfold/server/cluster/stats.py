"""Adds up the stats of the shard hosts, and publishes them as a coordinator's own."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.monitor.findings import NONE, WINDOW_SAMPLES, Findings
from nearfold.index.sharding.transport import RequestPolicy
from nearfold.server.cluster.base import remote
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.database import ClusterDatabase
from nearfold.server.cluster.placement import Placement, ShardLocation
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.prometheus import inherit_counts
from nearfold.server.telemetry.stats import CollectionMetrics, ProcessStats, StatsFiles

_PAUSE_SECONDS = 1.0
_ANSWER_SECONDS = 10.0  # A host whose threads are all stuck counts as down too.


def keep_publishing(database: ClusterDatabase, config: Config, periodic: Periodic) -> None:
    """Publishes a worker's calls. Worker 0 adds the hosts' stats, which restarts lost hosts."""
    files = StatsFiles(config.runtime)
    calls, hosts = inherit_counts(files, config.worker).calls, _HostStats(database, files)

    def publish() -> None:
        stats = hosts.gather() if config.worker == 0 else ProcessStats()
        files.publish(config.worker, replace(stats, calls=calls))

    periodic.every(_PAUSE_SECONDS, "publishing stats", publish)


class _HostStats:
    """Asks every shard host for its stats, and sums each collection's shards."""

    def __init__(self, database: ClusterDatabase, files: StatsFiles) -> None:
        self._database, self._files = database, files
        self._placements: list[Placement] = []
        self._last: dict[ShardLocation, ProcessStats] = {}
        """Each host's latest stats. They are kept while it is down, so that sums do not fall."""

    def gather(self) -> ProcessStats:
        before = {placement.uid for placement in self._placements}
        with suppress(UnavailableError):
            self._placements = self._database.catalog.ask(remote(ClusterCatalog.placements))
        for uid in before - {placement.uid for placement in self._placements}:
            self._files.remove_findings(0, uid)
        findings = self._ask_hosts()
        collections = {}
        for placement in self._placements:
            names = {
                location: placement.name_of(shard)
                for shard, location in enumerate(placement.locations)
            }
            found = [findings[name] for name in names.values() if name in findings]
            self._files.publish_findings(0, placement.uid, np.concatenate([NONE, *found]))
            known = (
                self._last.get(location, ProcessStats()).collections.get(names[location])
                for location in names
            )
            shards = [shard for shard in known if shard]
            collections[placement.uid] = CollectionMetrics.of_shards(
                placement.name, shards, len(names) - len(found)
            )
        sessions = sum(stats.sessions or 0 for stats in self._last.values())
        total = ProcessStats(at=time.monotonic(), sessions=sessions, collections=collections)
        return total.add(self._last.values())

    def _ask_hosts(self) -> dict[str, Findings]:
        """Returns the findings of every shard that is up, by its name."""
        samples: dict[ShardLocation, dict[str, int]] = defaultdict(dict)
        for placement in self._placements:
            share = math.ceil(WINDOW_SAMPLES / len(placement.locations))
            for shard, location in enumerate(placement.locations):
                samples[location][placement.name_of(shard)] = share
        policy = RequestPolicy(timeout=_ANSWER_SECONDS)
        calls = [
            (at, remote(ShardHost.figures, each).under(policy)) for at, each in samples.items()
        ]
        findings: dict[str, Findings] = {}
        for location, outcome in zip(samples, self._database.cluster.attempt(calls), strict=True):
            if not isinstance(outcome, EngineError):
                self._last[location], found = outcome
                for name, rows in found.items():
                    findings[name] = rows.copy()
                    findings[name]["at"] += time.monotonic()  # Machines do not share that clock.
        return findings
