"""What a collection offers, whether it lies in one folder or is split over shards."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nearfold.index.arrays import Vectors
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.collection.scrolling import PageRequest, position_in, token_of
from nearfold.index.errors import InvalidInputError
from nearfold.index.filters import Exists, Filter
from nearfold.index.filters.ordering import UNORDERED, Order
from nearfold.index.filters.paths import members_at
from nearfold.index.filters.tree import Bounds, Or, Range, fields_matched_when_missing
from nearfold.index.limits import MAX_HITS, MAX_PAGE_SIZE
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.values.options import Include
from nearfold.index.values.results import Items
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import (
    GivenVectors,
    check_count,
    check_distinct,
    check_ids,
    check_objects,
    check_range,
)
from nearfold.index.values.writes import (
    Configure,
    Delete,
    DeleteMatching,
    Existing,
    Patch,
    PatchMatching,
    UpdateVectors,
    Upsert,
    Write,
    Writer,
)
from nearfold.rules import quoted

_ANY_NUMBER, _ANY_DATE = Bounds(gte=float("-inf")), Bounds(gte="0001-01-01")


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
    """A collection's settings, size and state. See `Collection` in collections.proto."""

    settings: Settings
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

    def update_vectors(
        self, ids: Sequence[str], vectors: GivenVectors, writer: Writer | None = None
    ) -> None:
        check_count("vectors", len(vectors), ids)
        if ids:
            self.apply(UpdateVectors(ids, self.checked(vectors, ids)), writer)

    def patch(
        self,
        ids: Sequence[str],
        patches: Sequence[str],
        where: Filter | None = None,
        writer: Writer | None = None,
    ) -> int:
        """Takes a patch for each id, or one for all the items that match. Returns their number."""
        if where is None:
            check_count("patches", len(patches), ids)
            check_objects("patch", patches, ids)
            return self.apply(Patch(ids, patches), writer)
        if len(patches) != 1:
            raise InvalidInputError(f"a filter takes one patch for all, not {len(patches)}")
        check_objects("patch", patches, ())
        self._check_filter("patch", ids, where, json.loads(patches[0]))
        return self.apply(PatchMatching(where, patches[0]), writer)

    def delete(
        self, ids: Sequence[str] = (), where: Filter | None = None, writer: Writer | None = None
    ) -> int:
        if where is None:
            return self.apply(Delete(ids), writer)
        self._check_filter("delete", ids, where)
        return self.apply(DeleteMatching(where), writer)

    def configure(self, changes: Mapping[str, Any], writer: Writer | None = None) -> None:
        """Replaces some settings. Maintenance then rebuilds the indexes that depend on them."""
        self.apply(Configure(changes), writer)

    def _check_filter(
        self, write: str, ids: Sequence[str], where: Filter, patch: object = None
    ) -> None:
        """A misspelt field is missing from every item, so its negation would match them all.

        A field that the `patch` sets is taken to be new, and not misspelt.
        """
        if ids:
            raise InvalidInputError(f"a {write} takes ids or a filter, not both")
        with self.read() as reader:
            for path in dict.fromkeys(fields_matched_when_missing(where)):
                is_set = any(members_at(patch, path))
                if not is_set and not reader.count(Exists(path)) and reader.count(None):
                    raise InvalidInputError(
                        f'no item of "{self.name}" has the field {quoted(".".join(path))}, so the'
                        f" condition on it spares no item from the {write}; check its spelling, or"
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
        self,
        where: Filter | None,
        include: Include,
        page_size: int,
        token: str,
        order: Order | None = None,
    ) -> tuple[Items, str]:
        """A page, and the token for the next, which is empty after the last."""
        check_range("page_size", page_size, 1, MAX_PAGE_SIZE)
        request = PageRequest(where, include, order, position_in(token, order), page_size)
        with self.read() as reader:
            items, first, last = reader.page(request)
            if order and not token and first and first.rank == UNORDERED:
                self._check_orderable(reader, order)
        return items, token_of(last, order) if last else ""

    def _check_orderable(self, reader: Reader, order: Order) -> None:
        """A misspelt field, or one of strings, would leave every item in order of id."""
        if not reader.count(Or((Range(order.path, _ANY_NUMBER), Range(order.path, _ANY_DATE)))):
            raise InvalidInputError(
                f'no item of "{self.name}" has a number or an ISO date in'
                f" {quoted('.'.join(order.path))}, so there is nothing to order by"
            )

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
    def compact(self) -> None:
        """Waits until no file holds anything that was deleted or replaced before now."""

    @abstractmethod
    def ensure_index(self) -> None:
        """Indexes every item, waiting for a first build only if there is none and can be one."""

    @abstractmethod
    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        """The vectors in the reduced space, and the version of the projection."""

    @abstractmethod
    def apply(self, write: Write, writer: Writer | None = None) -> int:
        """Makes a write whose input has been checked. See `writes.apply`."""
