"""The operations that a run mixes: searches, sessions and writes."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Self

import numpy as np

from nearfold.cli.load.tally import Tally
from nearfold.client import AsyncClient, AsyncCollection, AsyncSession, NotFoundError
from nearfold.client.queries import Options

WRITE_ITEMS = 10
ROUNDS = 3
_MARKS = 3  # Of each kind, in a round.
_SESSION_TTL = 300.0  # For a session whose start timed out, and whose id is therefore unknown.
_TRUTH_BATCH = 20  # Exact queries in a call: few enough to meet a deadline on a large collection.
_TIE = 1e-6  # The share by which two computations of one distance may differ.


@dataclass(frozen=True)
class Queries:
    vectors: np.ndarray
    k: int
    options: Options
    stored: bool = False
    """Whether the vectors are those of stored items, each of which then finds itself."""


@dataclass(frozen=True)
class Searches:
    """One search, for each query in turn."""

    collection: AsyncCollection
    queries: Queries
    truth: list[tuple[float, int]] | None = None
    """For each query, the distance of its last true neighbour, and how many there are."""
    _counter: Iterator[int] = field(default_factory=count)

    @classmethod
    async def with_ground_truth(
        cls, collection: AsyncCollection, queries: Queries, exact: AsyncCollection
    ) -> Self:
        """Searches whose recall is measured, against exact answers that `exact` gives now."""
        truth = []
        options = Options(where=queries.options.get("where"), exact=True, with_payloads=False)
        for start in range(0, len(queries.vectors), _TRUTH_BATCH):
            block = queries.vectors[start : start + _TRUTH_BATCH]
            for hits in await exact.search_batch(block, queries.k, **options):
                radius = float(hits.distances[-1]) if hits else 0.0
                truth.append((radius + _TIE * abs(radius), len(hits)))
        return cls(collection, queries, truth)

    async def __call__(self, tally: Tally, due: float) -> None:
        queries = self.queries
        row = next(self._counter) % len(queries.vectors)
        search = self.collection.search(queries.vectors[row], queries.k, **queries.options)
        hits = await tally.timed("search", search, due)
        if self.truth is not None:
            radius, sought = self.truth[row]
            found = min(sought, int(hits.distances.searchsorted(radius, "right")))
            free = int(queries.stored and sought > 1)  # Finding itself earns a query nothing.
            tally.add_recall(max(0, found - free), sought - free)


@dataclass(frozen=True)
class Sessions:
    """One session, whose rounds mark each page's first hits relevant and its last irrelevant."""

    collection: AsyncCollection
    queries: Queries
    _open: set[str] = field(default_factory=set)
    _counter: Iterator[int] = field(default_factory=count)

    async def __call__(self, tally: Tally, due: float) -> None:
        queries = self.queries
        vector = queries.vectors[next(self._counter) % len(queries.vectors)]
        start = self.collection.start_session(
            vector, queries.k, ttl=_SESSION_TTL, **queries.options
        )
        session = await tally.timed("session start", start, due)
        self._open.add(session.id)
        await _run_rounds(session, tally)
        await tally.timed("session close", session.close())
        self._open.remove(session.id)

    @asynccontextmanager
    async def closing(self, setup: AsyncClient) -> AsyncIterator[Self]:
        """On the way out, closes the sessions that a failed call or an interrupt left open."""
        try:
            yield self
        finally:
            while self._open:
                with suppress(NotFoundError):
                    await (await setup.session(self._open.pop())).close()


async def _run_rounds(session: AsyncSession, tally: Tally) -> None:
    for _ in range(ROUNDS):
        if not (ids := session.page.ids):
            return
        marks = session.feedback(ids[:_MARKS], ids[_MARKS:][-_MARKS:])
        await tally.timed("session round", marks)


@dataclass(frozen=True)
class Writes:
    """Stores row i as item i again and again, which changes neither the size nor true answers."""

    scratch: AsyncCollection
    vectors: np.ndarray
    _counter: Iterator[int] = field(default_factory=count)

    async def __call__(self, tally: Tally, due: float) -> None:
        turn = next(self._counter)
        rows = np.arange(turn * WRITE_ITEMS, (turn + 1) * WRITE_ITEMS) % len(self.vectors)
        upsert = self.scratch.upsert(rows, self.vectors[rows], [{"turn": turn}] * WRITE_ITEMS)
        await tally.timed("write", upsert, due)
