"""A worker's recall monitor: it audits sampled answers, and steers the effort by what it finds."""

import queue
import time
from collections.abc import Callable, Iterator

from nearfold.index.cancellation import only_while
from nearfold.index.collection.local import LocalCollection
from nearfold.index.monitor.audit import audit_page, audit_searches
from nearfold.index.monitor.controller import EffortController
from nearfold.index.monitor.cpu_budget import CpuBudget
from nearfold.index.monitor.findings import Findings, Kind, of_kind, window
from nearfold.index.monitor.sampler import SEARCHES_PER_AUDIT
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.stats import StatsFiles, Tally, Usage

_PAUSE_SECONDS = 0.25
_AUDIT_SHARE = 0.8  # Of the budget. The rest is for publishing, and for caches that audits empty.
_AUDITS_PER_PROJECTION = 4  # Under load, one audit in this many also measures the projection.


class CollectionMonitor:
    """One open collection's findings. `audit` hands them to `steer`'s thread through a queue."""

    def __init__(
        self, collection: LocalCollection, config: Config, findings: Findings, earlier: Usage
    ) -> None:
        self.collection, self.findings = collection, findings
        self.closed = False
        self._sampler = sampler = collection.sampler
        self._epoch = 0
        """Audits of earlier epochs are given up, to let go of their vector files."""
        steered = config.monitor_budget and not config.freeze_effort
        self._controller = (
            EffortController(collection.store, sampler, time.monotonic()) if steered else None
        )
        self._tallies = {kind.value: Tally() for kind in Kind} | earlier.tallies
        sampler.searches.take()  # Warming up is no caller's search.
        self._queries_before = earlier.queries - self._seen()
        self._fresh = queue.SimpleQueue[Findings]()
        self._audits = 0

    def audit(self, rest: Callable[[], bool]) -> None:
        """Audits the answers sampled so far. `rest` paces it, and returns False to stop it."""

        def while_current(epoch: int) -> Callable[[], bool]:
            return lambda: rest() and not self.closed and epoch >= self._epoch

        if searches := self._sampler.searches.take():
            idle = len(searches) < SEARCHES_PER_AUDIT
            with_projection = idle or self._audits % _AUDITS_PER_PROJECTION == 0
            self._audits += 1
            with only_while(while_current(searches[0].epoch)):
                self._fresh.put(audit_searches(searches, with_projection=with_projection))
        for page in self._sampler.pages.take():
            with only_while(while_current(page.epoch)):
                self._fresh.put(audit_page(page))

    def steer(self, *, shedding: bool) -> bool:
        """Takes in new findings and adjusts the effort factor. Returns whether there were any."""
        self._epoch, now = self.collection.store.view().state.epoch, time.monotonic()
        self._sampler.searches.forget_before(self._epoch)
        self._sampler.pages.forget_before(self._epoch)
        fresh = [self._fresh.get() for _ in range(self._fresh.qsize())]
        for findings in fresh:
            for kind in Kind:
                rows = of_kind(findings, kind)
                found, promised = (rows["neighbours"] @ rows[x] for x in ("accuracy", "promised"))
                self._tallies[kind.value] += Tally(len(rows), float(found), float(promised))
        if fresh:
            self.findings = window([self.findings, *fresh], now)
        if self._controller and (fresh or self._sampler.effort_factor > 1):
            self._controller.steer(self.findings, now, shedding=shedding)
        elif self._controller:
            self._controller.follow(now)
        return bool(fresh)

    def usage(self) -> Usage:
        queries = self._queries_before + self._seen()
        return Usage(effort=self._sampler.effort_factor, queries=queries, tallies=self._tallies)

    def _seen(self) -> int:
        return self._sampler.searches.seen + self._sampler.pages.seen


class RecallMonitor:
    """Observes a worker's collection cache, and monitors each collection while it is open."""

    def __init__(self, config: Config, periodic: Periodic) -> None:
        self._config, self._periodic, self._files = config, periodic, StatsFiles(config.runtime)
        self._open: dict[str, CollectionMonitor] = {}
        self.cpu_seconds = 0.0
        self.closed_usage = {
            uid: Usage(queries=usage.queries, tallies=usage.tallies)
            for uid, usage in self._files.usage(config.worker).items()
        }
        """Each collection's usage when it was last closed, here or in the worker replaced."""
        self.closings = 0
        """How often an entry of `closed_usage` has been set."""

    def __iter__(self) -> Iterator[CollectionMonitor]:
        """Yields one at a time, so that a slow pass keeps no closed collection's files open."""
        return filter(None, map(self._open.get, list(self._open.copy())))

    def opened(self, collection: LocalCollection) -> None:
        earlier = self.closed_usage.get(uid := collection.uid, Usage())
        with self._periodic.attempt(f'monitoring "{collection.name}"'):
            findings = self._files.findings(uid, self._config.worker)
            self._open[uid] = CollectionMonitor(collection, self._config, findings, earlier)

    def closed(self, collection: LocalCollection) -> None:
        if monitor := self._open.get(collection.uid):
            monitor.closed = True
            if (usage := monitor.usage()).queries or usage.effort > 1:
                self.closed_usage[collection.uid] = usage
                self.closings += 1
            del self._open[collection.uid]

    def keep_auditing(self) -> None:
        """Audits within the CPU budget until the process stops. It needs a thread of its own."""
        if not self._config.monitor_budget:
            return
        stopping = self._periodic.stopping
        budget = CpuBudget(_AUDIT_SHARE * self._config.monitor_budget, stopping.wait)

        def rest() -> bool:
            budget.rest()
            self.cpu_seconds = time.thread_time()
            return not stopping.is_set()

        def audit() -> None:
            for monitor in self:
                with self._periodic.attempt(f'auditing "{monitor.collection.name}"'):
                    monitor.audit(rest)

        while rest() and not stopping.wait(_PAUSE_SECONDS):
            audit()
