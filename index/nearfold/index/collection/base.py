"""What a collection offers, whether it lies in one folder or is split over shards."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.errors import InvalidInputError
from nearfold.index.filters import Exists, Filter
from nearfold.index.filters.tree import fields_matched_when_missing
from nearfold.index.limits import MAX_HITS, MAX_PAGE_SIZE
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.values.options import Include
from nearfold.index.values.results import Items
from nearfold.index.values.validation import (
    GivenVectors,
    check_count,
    check_distinct,
    check_ids,
    check_objects,
    check_range,
)
from nearfold.index.values.writes import Delete, Existing, Patch, Upsert, Write, Writer
from nearfold.rules import quoted

_PAGE_BYTES = 3 << 20  # Keeps a page within the 4 MiB that gRPC clients accept by default.


@dataclass(frozen=True, kw_only=True)
class IndexInfo:
    """The index generation in use. See `IndexInfo` in collections.proto."""

    number: int
    projection_version: int
    reduced_dim: int
    lists: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Info:
    """A collection's size and state. See `Collection` in collections.proto."""

    count: int
    unindexed: int
    deleted: int
    disk_bytes: int
    index: IndexInfo | None
    activity: TaskStatus
    shards: tuple[tuple[str, int], ...] = ()
    """Each shard's node and its number of items."""


class BaseCollection(CollectionContext, ABC):
    """A collection's writes and builds, and the way to its readers.

    It is safe to call from many threads. Every call sees all writes that have returned.
    """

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

    @abstractmethod
    def read(self, *, allow_partial: bool = False) -> Reader:
        """A reader for one call. With `allow_partial`, its searches skip shards that are down."""

    @abstractmethod
    def info(self) -> Info: ...

    @abstractmethod
    def ask_for_build(self, queries: GivenVectors = ()) -> object:
        """Asks maintenance to bring the index up to date, calibrated on `queries` if given."""

    @abstractmethod
    def build(self, queries: GivenVectors = ()) -> None:
        """`ask_for_build`, and then waits until that has been done."""

    @abstractmethod
    def ensure_index(self) -> None:
        """Indexes every item, waiting for a first build only if there is none and can be one."""

    @abstractmethod
    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        """The vectors in the reduced space, and the version of the projection."""

    @abstractmethod
    def apply(self, write: Write, writer: Writer | None = None) -> int:
        """Makes a write whose input has been checked. See `writes.apply`."""
