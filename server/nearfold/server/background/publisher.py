"""Publishes a worker's stats, with what its recall monitor has found."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from nearfold.index.database import Database
from nearfold.index.monitor.cpu_budget import CpuBudget
from nearfold.server.background.monitor import RecallMonitor
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.prometheus import inherit_counts
from nearfold.server.telemetry.stats import CollectionMetrics, StatsFiles

_PAUSE_SECONDS = 0.25
_CPU_SHARE = 0.01  # At most. With many collections, stats are published less often.


def keep_publishing(
    database: Database, config: Config, periodic: Periodic, shedding: Callable[[], bool]
) -> None:
    """Runs this worker's monitor and publishes its stats, until `periodic` is stopping."""
    files, monitor = StatsFiles(config.runtime), RecallMonitor(config, periodic)
    counts = inherit_counts(files, config.worker)
    budget = CpuBudget(_CPU_SHARE, periodic.stopping.wait)
    published: object = None  # What the published usage of closed collections was made from.

    def publish() -> None:
        nonlocal published
        stats = replace(
            counts, audit_seconds=counts.audit_seconds + monitor.cpu_seconds, collections={}
        )
        for each in monitor:
            collection = each.collection
            with periodic.attempt(f'monitoring "{collection.name}"'):
                if each.steer(shedding=shedding()):
                    files.publish_findings(config.worker, collection.uid, each.findings)
            with periodic.attempt(f'measuring "{collection.name}"'):
                stored = CollectionMetrics.of(collection).with_usage(each.usage())
                stats.collections[collection.uid] = replace(
                    stored, unindexed=collection.info().unindexed
                )
        closings, closed, entries = (
            monitor.closings,
            monitor.closed_usage.copy(),
            database.entries(),
        )
        if published != (closings, entries):
            for uid in closed.keys() - entries.keys():
                files.remove_findings(config.worker, uid)
                del closed[uid], monitor.closed_usage[uid]
            files.publish_closed(config.worker, closed)
            published = closings, entries
        with periodic.attempt("counting sessions"):
            stats.sessions = database.session_store.count()
        files.publish(config.worker, replace(stats, at=time.monotonic()))

    database.cache.observe(monitor)
    auditor = threading.Thread(target=monitor.keep_auditing, name="auditor")
    auditor.start()
    periodic.every(_PAUSE_SECONDS, "publishing stats", publish, budget.rest)
    auditor.join()
    database.cache.observe(None)
