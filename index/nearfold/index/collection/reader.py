"""The interface through which every read of a collection goes.

Queries, sessions, evaluation and snapshots are written against it alone. It speaks of ids and plain
values, never of slots, so that each of its calls can travel to a shard.
"""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import wait_until
from nearfold.index.collection.scrolling import Page, PageRequest
from nearfold.index.feedback import SAMPLE_SIZE
from nearfold.index.feedback.stats import CollectionStats
from nearfold.index.fidelity.stages import Answers
from nearfold.index.filters.column import Tally
from nearfold.index.filters.keys import Scalar
from nearfold.index.filters.paths import Path
from nearfold.index.filters.postings import Keys
from nearfold.index.filters.tree import Filter
from nearfold.index.limits import MAX_DIM, MAX_REPLY_BYTES
from nearfold.index.retrieval.base import Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.text.bm25 import TermStats
from nearfold.index.values.options import VECTORS_ONLY, Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import GivenVectors, check_vectors

_STATS_TURNOVER = 0.1  # The share of the items that may change before statistics are drawn again.
_STATS_POLL_SECONDS = 0.005
_VECTORS_PER_READ = MAX_REPLY_BYTES // (4 * MAX_DIM)
_T = TypeVar("_T")


class CollectionContext:
    """What a collection's readers share: its identity, its settings and its cached statistics."""

    def __init__(self, uid: str, name: str, settings: Settings) -> None:
        self.uid, self.name = uid, name
        self.settings = settings
        """Only those that are `FIXED` are sure to be current. `Reader.settings` has them all."""
        self.cached_stats: tuple[int, int, CollectionStats] | None = None
        """With the `Reader.turnover` at which they were drawn."""
        self.stats_lock = threading.Lock()
        """Held to draw them, or every round that found them stale would, and take the CPU."""

    def checked(self, vectors: GivenVectors, ids: Sequence[str] = ()) -> Vectors:
        """Callers' vectors as one matrix in the engine's units, if the collection can take them."""
        return check_vectors(vectors, self.name, self.settings, ids)


class Reader(ABC):
    """A collection for the length of one call, with every write that has returned.

    Use it as a context manager. In one folder, all that it reads from the database is of one
    commit. Shards answer each request as they are when they get it.
    """

    missing: tuple[int, ...] = ()
    """The shards that it has skipped because they are down."""

    def __init__(self, collection: CollectionContext) -> None:
        self.collection = collection

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *error: Any) -> None: ...

    def run(self, call: Callable[[], _T]) -> _T:
        """Runs a call that only reads. It is tried without a transaction, so it may run twice."""
        return call()

    @abstractmethod
    def search(self, retriever: Retriever[Any], options: SearchOptions, include: Include) -> Hits:
        """Each query's best k. Offsets, groups and diversity are left to `query.selection`."""

    @abstractmethod
    def above(
        self,
        retriever: FeedbackRetriever,
        options: SearchOptions,
        min_relevance: float,
        include: Include,
    ) -> Iterator[Hits]:
        """Every item that is at least so relevant, in no order."""

    @abstractmethod
    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        """What each stage finds. `own` has each query's id, which it must not find, or is empty."""

    @abstractmethod
    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        """Those of `ids` that are stored and match, in the order asked."""

    @abstractmethod
    def count(self, where: Filter | None) -> int: ...

    @abstractmethod
    def page(self, request: PageRequest) -> Page:
        """The next page of a scroll."""

    @abstractmethod
    def term_stats(self, texts: Sequence[str]) -> list[TermStats]:
        """The terms of each text, and their statistics in the collection's text fields."""

    @abstractmethod
    def tally(self, path: Path, where: Filter | None) -> Tally:
        """The keys of a field's values, counted over the matching items."""

    @abstractmethod
    def values(self, path: Path, keys: Keys) -> dict[bytes, Scalar]:
        """The value behind each of `keys` that an item has, by the key less its final zeros."""

    @abstractmethod
    def field_counts(self) -> Counter[tuple[str, str]]:
        """How many payloads have each entry of `shape_of`."""

    @abstractmethod
    def settings(self) -> Settings:
        """The settings as they are now."""

    @abstractmethod
    def everything(self) -> Iterator[Items]:
        """All items, whole and checked against their checksums, a few megabytes at a time."""

    @abstractmethod
    def sample(self, count: int) -> list[str]:
        """Ids that are as good as random, and the same however the items were written or split."""

    @abstractmethod
    def turnover(self) -> tuple[int, int]:
        """How many vectors were ever written, and how many are live."""

    @abstractmethod
    def calibration_queries(self) -> bytes:
        """The float32 queries that builds calibrate on, in the engine's units."""

    def vectors(self, ids: Sequence[str]) -> tuple[list[str], Vectors]:
        """Those of `ids` that are stored, and their vectors in the engine's units."""
        if not ids:
            return [], np.empty((0, self.collection.settings.dim), np.float32)
        steps = (ids[at : at + _VECTORS_PER_READ] for at in range(0, len(ids), _VECTORS_PER_READ))
        items = Items.joined([self.get(some, VECTORS_ONLY) for some in steps])
        return items.ids, items.scaled(self.collection.settings)

    def stats(self) -> CollectionStats:
        """The statistics that feedback needs, from a sample that is seldom drawn again."""
        (written, live), lock = self.turnover(), self.collection.stats_lock
        while True:
            if self.collection.cached_stats:
                then_written, then_live, stats = self.collection.cached_stats
                changed = abs(written - then_written) + abs(live - then_live)
                if changed <= _STATS_TURNOVER * then_live:
                    return stats
            if lock.acquire(blocking=False):
                break
            # Blocking on the lock would keep a server's slot, which its holder may be waiting for.
            wait_until(lambda: not lock.locked(), _STATS_POLL_SECONDS)
        try:
            _, drawn = self.vectors(self.sample(SAMPLE_SIZE))
            stats = CollectionStats.of(self.collection.settings.metric.for_feedback(drawn))
            if not self.missing:
                self.collection.cached_stats = written, live, stats
            return stats
        finally:
            lock.release()
