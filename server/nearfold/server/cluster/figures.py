"""Adds up what the shards' monitors have found, and posts it as a front's own figures."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nearfold.index.cancellation import only_while
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.fidelity.findings import NONE, WINDOW_SAMPLES, Findings, Kind
from nearfold.index.fidelity.timing import Durations
from nearfold.server.board import Board, CollectionStatus, Status, Tally
from nearfold.server.chores import Chores
from nearfold.server.cluster.actors import attempt
from nearfold.server.cluster.catalogue import Catalogue
from nearfold.server.cluster.database import ClusterDatabase
from nearfold.server.cluster.layout import Home, Layout, store_at
from nearfold.server.cluster.store import Store
from nearfold.server.config import Config
from nearfold.server.metrics import CALLS, inherit_calls

_PAUSE_SECONDS = 1.0
_ANSWER_SECONDS = 10.0  # A store whose threads are all stuck counts as down too.


def keep_posting(database: ClusterDatabase, config: Config, chores: Chores) -> None:
    """Every worker posts its calls. The first also asks the stores, which restarts lost ones."""
    board = Board(config.runtime)
    for earlier in board.statuses(config.worker):
        inherit_calls(earlier)
    figures = _Figures(database, board)
    while True:
        with chores.attempt("posting metrics"), only_while(lambda: not chores.stopping.is_set()):
            status = figures.gather() if config.worker == 0 else Status(calls=CALLS)
            board.post_status(config.worker, status)
        if chores.stopping.wait(_PAUSE_SECONDS):
            return


class _Figures:
    def __init__(self, database: ClusterDatabase, board: Board) -> None:
        self._database, self._board = database, board
        self._layouts: list[Layout] = []
        self._last: dict[Home, Status] = {}
        """Kept while a store is down, so that sums do not fall."""

    def gather(self) -> Status:
        before = {layout.uid for layout in self._layouts}
        with suppress(UnavailableError):
            self._layouts = self._database.catalog.ask(Catalogue.layouts)
        for uid in before - {layout.uid for layout in self._layouts}:
            self._board.remove_findings(0, uid)
        findings = self._ask_stores()
        collections = {}
        for layout in self._layouts:
            names = {home: layout.name_of(shard) for shard, home in enumerate(layout.homes)}
            found = [findings[name] for name in names.values() if name in findings]
            self._board.post_findings(0, layout.uid, np.concatenate([NONE, *found]))
            known = (self._last.get(home, Status()).collections.get(names[home]) for home in names)
            shards = [shard for shard in known if shard]
            collections[layout.uid] = _sum(layout.name, shards, len(names) - len(found))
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

    def _ask_stores(self) -> dict[str, Findings]:
        """Returns the findings of every shard that is up, by its name."""
        samples: dict[Home, dict[str, int]] = defaultdict(dict)
        for layout in self._layouts:
            for shard, home in enumerate(layout.homes):
                samples[home][layout.name_of(shard)] = -(-WINDOW_SAMPLES // len(layout.homes))
        calls = [
            (store_at(home, self._database.config), partial(Store.figures, samples=wanted))
            for home, wanted in samples.items()
        ]
        findings: dict[str, Findings] = {}
        for home, outcome in zip(samples, attempt(calls, timeout=_ANSWER_SECONDS), strict=True):
            if not isinstance(outcome, EngineError):
                self._last[home], found = outcome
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
