"""A worker's monitor: one thread audits sampled answers, and one steers and posts the figures."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from nearfold.index.cancellation import only_while
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.monitor.audit import audit_page, audit_searches
from nearfold.index.monitor.controller import EffortController
from nearfold.index.monitor.cpu_budget import CpuBudget
from nearfold.index.monitor.findings import Findings, Kind, of_kind, window
from nearfold.index.monitor.sampler import SEARCHES_PER_AUDIT
from nearfold.index.timing import STAGES
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.prometheus import CALLS, inherit_calls
from nearfold.server.telemetry.stats import CollectionStatus, StatsFiles, Status, Tally, Usage

_PAUSE_SECONDS = 0.25
_AUDIT_SHARE = 0.8  # Of the budget. The rest is for posting, and for the caches that audits empty.
_POSTING_SHARE = 0.01  # Of a core, at most. With many collections, figures are posted less often.
_AUDITS_PER_PROJECTION = 4


def run(
    database: Database, config: Config, stopping: threading.Event, shedding: Callable[[], bool]
) -> None:
    """Monitors this worker's calls from now until `stopping` is set."""
    monitoring = _Monitoring(database, config, stopping, shedding)
    database.cache.observe(monitoring)
    auditor = threading.Thread(target=monitoring.keep_auditing, name="auditor")
    auditor.start()
    monitoring.keep_posting()
    auditor.join()
    database.cache.observe(None)


class _Watch:
    """One collection's figures. The auditing thread hands its findings over through a queue."""

    def __init__(
        self, collection: LocalCollection, stats: StatsFiles, config: Config, earlier: Usage
    ) -> None:
        self.collection = collection
        self.uid = collection.uid
        self.epoch = 0
        """Audits of earlier epochs are given up, to let go of their vector files."""
        self.closed = False
        steered = config.monitor_budget and not config.freeze_effort
        self.control = (
            EffortController(collection.store, collection.sampler, time.monotonic())
            if steered
            else None
        )
        self.findings = stats.findings(self.uid, config.worker)
        self.tallies = {kind.value: Tally() for kind in Kind} | earlier.tallies
        collection.sampler.searches.take()  # Warming up is no caller's search.
        self._queries_before = earlier.queries - self._seen()
        self._fresh = queue.SimpleQueue[Findings]()
        self._audits = 0

    def audit(self, rest: Callable[[], bool]) -> None:
        monitor = self.collection.sampler

        def while_current(epoch: int) -> Callable[[], bool]:
            return lambda: rest() and not self.closed and epoch >= self.epoch

        if searches := monitor.searches.take():
            to_spare = len(searches) < SEARCHES_PER_AUDIT
            with_projection = to_spare or self._audits % _AUDITS_PER_PROJECTION == 0
            self._audits += 1
            with only_while(while_current(searches[0].epoch)):
                self._fresh.put(audit_searches(searches, with_projection=with_projection))
        for page in monitor.pages.take():
            with only_while(while_current(page.epoch)):
                self._fresh.put(audit_page(page))

    def catch_up(self) -> bool:
        """Returns whether there were new findings."""
        self.epoch = self.collection.store.view().state.epoch
        self.collection.sampler.searches.forget_before(self.epoch)
        self.collection.sampler.pages.forget_before(self.epoch)
        fresh = [self._fresh.get() for _ in range(self._fresh.qsize())]
        for findings in fresh:
            for kind in Kind:
                rows = of_kind(findings, kind)
                found, promised = (rows["neighbours"] @ rows[x] for x in ("accuracy", "promised"))
                self.tallies[kind.value] += Tally(len(rows), float(found), float(promised))
        if fresh:
            self.findings = window([self.findings, *fresh], time.monotonic())
        return bool(fresh)

    def usage(self) -> Usage:
        queries = self._queries_before + self._seen()
        return Usage(
            effort=self.collection.sampler.effort_factor, queries=queries, tallies=self.tallies
        )

    def status(self) -> CollectionStatus:
        stored = CollectionStatus.of(self.collection).with_usage(self.usage())
        return replace(stored, unindexed=self.collection.info().unindexed)

    def _seen(self) -> int:
        return self.collection.sampler.searches.seen + self.collection.sampler.pages.seen


class _Monitoring:
    """Watches the collections that are open, and remembers the usage of those that have been."""

    def __init__(
        self,
        database: Database,
        config: Config,
        stopping: threading.Event,
        shedding: Callable[[], bool],
    ) -> None:
        self._database, self._config = database, config
        self._stopping, self._shedding = stopping, shedding
        self._stats = StatsFiles(config.runtime)
        self._periodic = Periodic()
        self._watches: dict[str, _Watch] = {}
        # A worker that replaces another counts on from it, so that the server's sums never fall.
        (self._inherited,) = self._stats.statuses(config.worker) or [Status()]
        self._audit_seconds = self._inherited.audit_seconds
        for stage, durations in self._inherited.stages.items():
            STAGES[stage].absorb(durations)
        inherit_calls(self._inherited)
        self._closed = {
            uid: Usage(queries=usage.queries, tallies=usage.tallies)
            for uid, usage in self._stats.usage(config.worker).items()
        }
        self._unposted = True
        self._entries: object = None

    def opened(self, collection: LocalCollection) -> None:
        earlier = self._closed.get(collection.uid, Usage())
        with self._periodic.attempt(f'monitoring "{collection.name}"'):
            self._watches[collection.uid] = _Watch(collection, self._stats, self._config, earlier)

    def closed(self, collection: LocalCollection) -> None:
        if watch := self._watches.get(collection.uid):
            watch.closed = True
            if (usage := watch.usage()).queries or usage.effort > 1:
                self._closed[watch.uid], self._unposted = usage, True
            del self._watches[watch.uid]

    def keep_auditing(self) -> None:
        if not self._config.monitor_budget:
            return
        budget = CpuBudget(_AUDIT_SHARE * self._config.monitor_budget, self._stopping.wait)

        def rest() -> bool:
            budget.rest()
            self._audit_seconds = self._inherited.audit_seconds + time.thread_time()
            return not self._stopping.is_set()

        while rest() and not self._stopping.wait(_PAUSE_SECONDS):
            self._audit(rest)

    def keep_posting(self) -> None:
        budget = CpuBudget(_POSTING_SHARE, self._stopping.wait)
        while not self._stopping.is_set():
            with self._periodic.attempt("posting metrics"):
                self._post()
            budget.rest()
            self._stopping.wait(_PAUSE_SECONDS)

    def _audit(self, rest: Callable[[], bool]) -> None:
        for watch in self._each_watch():
            with self._periodic.attempt(f'auditing "{watch.collection.name}"'):
                watch.audit(rest)

    def _each_watch(self) -> Iterator[_Watch]:
        """One at a time, so that a slow pass keeps no closed collection's files open."""
        return filter(None, map(self._watches.get, list(self._watches.copy())))

    def _post(self) -> None:
        statuses, sessions = {}, None
        for watch in self._each_watch():
            with self._periodic.attempt(f'monitoring "{watch.collection.name}"'):
                self._tend(watch)
            with self._periodic.attempt(f'measuring "{watch.collection.name}"'):
                statuses[watch.uid] = watch.status()
        self._post_closed()
        with self._periodic.attempt("counting sessions"):
            sessions = self._database.session_store.count()
        status = Status(
            at=time.monotonic(),
            calls=CALLS,
            stages=STAGES,
            sessions=sessions,
            audit_seconds=self._audit_seconds,
            collections=statuses,
        )
        self._stats.post_status(self._config.worker, status)

    def _post_closed(self) -> None:
        closed, entries = self._closed.copy(), self._database.entries()
        if self._unposted or entries is not self._entries:
            self._unposted, self._entries = False, None
            for uid in closed.keys() - entries.keys():
                del self._closed[uid]
                self._stats.remove_findings(self._config.worker, uid)
            self._stats.post_closed(self._config.worker, self._closed.copy())
            self._entries = entries

    def _tend(self, watch: _Watch) -> None:
        fresh = watch.catch_up()
        if watch.control and (fresh or watch.collection.sampler.effort_factor > 1):
            watch.control.steer(watch.findings, time.monotonic(), shedding=self._shedding())
        elif watch.control:
            watch.control.follow(time.monotonic())
        if fresh:
            self._stats.post_findings(self._config.worker, watch.uid, watch.findings)
