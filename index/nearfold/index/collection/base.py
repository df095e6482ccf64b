"""What a collection offers, whether it lies in one folder or is split over many.

Searches, picking, sessions, evaluation and snapshots are written against this alone. It speaks of
ids and plain values, so that any call can travel to a shard; slots stay below it.
"""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nearfold.index.arrays import Ints, Vectors
from nearfold.index.errors import InvalidInputError, quoted
from nearfold.index.feedback import SAMPLE_SIZE, CollectionStats
from nearfold.index.feedback.ranker import Ranker
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.stages import Answers
from nearfold.index.filters import Exists, Filter
from nearfold.index.filters.tree import fields_matched_when_missing
from nearfold.index.limits import MAX_DIM, MAX_HITS, MAX_PAGE_SIZE, MAX_REPLY_BYTES
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.values.options import VECTORS_ONLY, Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import (
    GivenVectors,
    check_count,
    check_distinct,
    check_ids,
    check_objects,
    check_range,
    check_vectors,
)
from nearfold.index.values.writes import Delete, Existing, Patch, Upsert, Write, Writer

_PAGE_BYTES = 3 << 20  # Keeps a page within the 4 MiB that gRPC clients accept by default.
_STATS_LAST = 0.1  # The share of the items that may change before it is sampled again.
_VECTORS_PER_READ = MAX_REPLY_BYTES // (4 * MAX_DIM)


class Reader(Protocol):
    """A collection for the length of one call, with every write that has returned.

    In one folder it never changes. Shards answer each question as they are when they get it.
    Rankings obey all of `options` but `group_by` and `diversity`, which are for `picking`.
    """

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        """Those of `ids` that are stored and match, in the order asked."""

    def count(self, where: Filter | None) -> int: ...

    def turnover(self) -> tuple[int, int]:
        """How many vectors were ever written, and how many are live."""

    def sample(self, count: int) -> list[str]:
        """Ids that are as good as random, and the same however the items were written or split."""

    def after(
        self, last_id: str, where: Filter | None, include: Include, count: int
    ) -> tuple[list[str], Ints]:
        """The next matching ids in order, and the bytes that each item's `include` take."""

    def everything(self) -> Iterator[Items]:
        """All items, whole and checked against their checksum, a few megabytes at a time."""

    def typical_queries(self) -> bytes:
        """The float32 queries that builds calibrate on, scaled."""

    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits: ...

    def page(self, ranker: Ranker, options: SearchOptions, include: Include) -> Hits: ...

    def judge(self, ranker: Ranker, options: SearchOptions) -> Comparison:
        """Compares `page` with the one that scoring every item gives."""

    def relevant(
        self, ranker: Ranker, options: SearchOptions, bound: float, include: Include
    ) -> Iterator[Hits]:
        """Every item whose relevance is at least `bound`, in no order."""


@dataclass(frozen=True, kw_only=True)
class IndexInfo:
    number: int
    projection_version: int
    reduced_dim: int
    lists: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Info:
    count: int
    unindexed: int
    deleted: int
    disk_bytes: int
    index: IndexInfo | None
    activity: TaskStatus
    shards: tuple[tuple[str, int], ...] = ()
    """Each one's node and count."""


class BaseCollection(ABC):
    """Safe to call from many threads. Every call sees all writes that have returned."""

    def __init__(self, uid: str, name: str, settings: Settings) -> None:
        self.uid, self.name, self.settings = uid, name, settings
        self._stats: tuple[int, int, CollectionStats] | None = None

    def checked(self, vectors: GivenVectors, ids: Sequence[str] = ()) -> Vectors:
        return check_vectors(vectors, self.name, self.settings, ids)

    def upsert(
        self,
        ids: Sequence[str],
        vectors: GivenVectors,
        payloads: Sequence[str] = (),
        existing: Existing = Existing.REPLACE,
        writer: Writer | None = None,
    ) -> int:
        """Stores items, and returns how many of them it replaced or skipped.

        `payloads` are JSON objects as text: one for each id, or none.
        """
        check_count("vectors", len(vectors), ids)
        check_count("payloads", len(payloads) or len(ids), ids)
        check_ids(ids)
        if existing is Existing.ERROR:
            check_distinct(ids)
        check_objects("payload", payloads, ids)
        write = Upsert(ids, self.checked(vectors, ids), payloads or ["{}"] * len(ids), existing)
        return self.apply(write, writer) if ids else 0

    def patch(
        self, ids: Sequence[str], patches: Sequence[str], writer: Writer | None = None
    ) -> None:
        check_count("patches", len(patches), ids)
        check_objects("patch", patches, ids)
        self.apply(Patch(ids, patches), writer)

    def delete(
        self, ids: Sequence[str] = (), where: Filter | None = None, writer: Writer | None = None
    ) -> int:
        if where is not None:
            if ids:
                raise InvalidInputError("a delete takes ids or a filter, not both")
            self._refuse_unknown_fields(where)
        return self.apply(Delete(ids, where), writer)

    def _refuse_unknown_fields(self, where: Filter) -> None:
        """A misspelt field is missing from every item, so its negation would delete them all."""
        with self.read() as reader:
            for path in dict.fromkeys(fields_matched_when_missing(where)):
                if not reader.count(Exists(path)) and reader.count(None):
                    raise InvalidInputError(
                        f'no item of "{self.name}" has the field {quoted(".".join(path))}, so the'
                        " condition on it spares no item from the delete; check its spelling, or"
                        " remove that condition"
                    )

    def get(self, ids: Sequence[str], include: Include) -> Items:
        check_range("the number of ids", len(ids), 0, MAX_HITS)
        with self.read() as reader:
            return reader.get(ids, include)

    def count(self, where: Filter | None = None) -> int:
        with self.read() as reader:
            return reader.count(where)

    def scroll(
        self, where: Filter | None, include: Include, page_size: int, token: str
    ) -> tuple[Items, str]:
        """A page in order of id, and the token for the next, which is empty after the last."""
        check_range("page_size", page_size, 1, MAX_PAGE_SIZE)
        try:
            last_id = base64.b64decode(token, altchars=b"-_", validate=True).decode()
        except ValueError:
            raise InvalidInputError("page_token is not one that a scroll returned") from None
        with self.read() as reader:
            ids, sizes = reader.after(last_id, where, include, page_size + 1)
            taken = min(page_size, max(1, int(np.searchsorted(sizes.cumsum(), _PAGE_BYTES))))
            page = reader.get(ids[:taken], include, where)
        more = len(ids) > taken
        return page, base64.urlsafe_b64encode(ids[taken - 1].encode()).decode() if more else ""

    def stored(self, reader: Reader, ids: Sequence[str]) -> tuple[list[str], Vectors]:
        """Those of `ids` that are stored, and their vectors as the engine holds them."""
        if not ids:
            return [], np.empty((0, self.settings.dim), np.float32)
        steps = (ids[at : at + _VECTORS_PER_READ] for at in range(0, len(ids), _VECTORS_PER_READ))
        items = Items.joined([reader.get(some, VECTORS_ONLY) for some in steps])
        return items.ids, items.held(self.settings)

    def stats(self, reader: Reader) -> CollectionStats:
        """What feedback needs to know of the items, from a sample that is seldom drawn again."""
        written, live = reader.turnover()
        if self._stats:
            then_written, then_live, stats = self._stats
            if abs(written - then_written) + abs(live - then_live) <= _STATS_LAST * then_live:
                return stats
        _, drawn = self.stored(reader, reader.sample(SAMPLE_SIZE))
        stats = CollectionStats.of(self.settings.metric.for_feedback(drawn))
        if not self._is_partial(reader):
            self._stats = written, live, stats
        return stats

    def _is_partial(self, reader: Reader) -> bool:
        """Whether the moment has passed over some of the items, because their shard is down."""
        return False

    @abstractmethod
    def read(self, *, allow_partial: bool = False) -> AbstractContextManager[Reader]:
        """With `allow_partial`, rankings pass over shards that are down, and name them."""

    @abstractmethod
    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits:
        """`Reader.nearest`, for a call that asks nothing else."""

    @abstractmethod
    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        """What each stage finds. `own` has each query's id, which it must not find, or is empty."""

    @abstractmethod
    def info(self) -> Info: ...

    @abstractmethod
    def ask_for_build(self, queries: GivenVectors = ()) -> object:
        """Leaves a request for maintenance."""

    @abstractmethod
    def build(self, queries: GivenVectors = ()) -> None:
        """Asks, and waits until all that is due has been done."""

    @abstractmethod
    def ensure_index(self) -> None:
        """Indexes every item, waiting for a first build only if there is none and can be one."""

    @abstractmethod
    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        """The vectors' images, and the version of the projection."""

    @abstractmethod
    def apply(self, write: Write, writer: Writer | None = None) -> int:
        """Makes a write whose input has been checked. See `writes.apply`."""
