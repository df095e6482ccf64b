"""Items, hits and marks as the client returns them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from nearfold.v1 import items_pb2, search_pb2, vectors_pb2


@dataclass(frozen=True, eq=False)
class Item:
    """A stored item. `vector` and `payload` are None when they were not asked for."""

    id: str
    vector: NDArray[np.float32] | None
    payload: dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class Hit(Item):
    """An item that a search found."""

    distance: float
    """NaN in a search by words alone."""
    relevance: float | None
    """From 0 to 1 under feedback; None in a plain search."""
    score: float | None = None
    """Larger is better. None in a search without text."""


class Facet(NamedTuple):
    """A value of a field, and how many items hold it."""

    value: str | int | float | bool
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Field:
    """A payload field, as a filter names it, and how many items have it."""

    path: str
    count: int
    kinds: dict[str, int]
    """How many hold a "string", "number", "date", "boolean", "null", "object" or "list" there."""


@dataclass(frozen=True, eq=False)
class Mark:
    """A stored item, or an outside vector if `id` is None, as a session remembers it."""

    id: str | None
    vector: NDArray[np.float32]
    source: str = ""
    """The uid of the session's collection. Another collection uses its own item, not `vector`."""


@dataclass(frozen=True)
class Upserted:
    """What became of the items of an upsert. The counts add up to the number of ids."""

    added: int = 0
    replaced: int = 0
    skipped: int = 0

    def __add__(self, other: "Upserted") -> "Upserted":
        return Upserted(
            self.added + other.added, self.replaced + other.replaced, self.skipped + other.skipped
        )


@dataclass(frozen=True)
class Marks:
    """A session's examples and marks. Pass them to `start_session` to begin another from there."""

    examples: list[Mark]
    relevant: list[Mark]
    irrelevant: list[Mark]


def vectors_from(message: vectors_pb2.Vectors) -> NDArray[np.float32]:
    return np.frombuffer(message.packed, "<f4").reshape(-1, message.dim).copy()


def marks_from(examples: Sequence[search_pb2.Example]) -> list[Mark]:
    ids = (each.id if each.HasField("id") else None for each in examples)
    vectors = (np.frombuffer(each.vector.packed, "<f4") for each in examples)
    return list(map(Mark, ids, vectors, (each.source for each in examples)))


class Columns:
    """The items of one reply. Each column is decoded when it is first used."""

    def __init__(self, items: items_pb2.Items) -> None:
        self._items = items

    @cached_property
    def ids(self) -> list[str]:
        return self._items.ids[:]

    @cached_property
    def payloads(self) -> list[dict[str, Any]] | None:
        if self._items.ids and not self._items.payloads:
            return None
        payloads: list[dict[str, Any]] = json.loads(f"[{','.join(self._items.payloads[:])}]")
        return payloads

    @property
    def payload_texts(self) -> list[str]:
        """The payloads as JSON text. Empty when they were not asked for."""
        return self._items.payloads[:]

    @cached_property
    def vectors(self) -> NDArray[np.float32] | None:
        return vectors_from(self._items.vectors) if self._items.HasField("vectors") else None

    def items(self) -> Iterator[Item]:
        vectors = repeat(None) if self.vectors is None else self.vectors
        return map(Item, self.ids, vectors, self.payloads or repeat(None))


class Page(Columns):
    """One page of a scroll."""

    def __init__(self, reply: items_pb2.ScrollResponse) -> None:
        super().__init__(reply.items)
        self.next_page_token = reply.next_page_token or None
        """As `page_token`, it resumes the scroll after this page. None after the last."""


class _HitColumns(Columns):
    def __init__(self, hits: search_pb2.Hits) -> None:
        super().__init__(hits.items)
        self.message = hits

    @cached_property
    def distances(self) -> NDArray[np.float64]:
        distances = self.message.distances[:] or [np.nan] * len(self.ids)
        return np.array(distances, np.float64)

    @cached_property
    def relevance(self) -> NDArray[np.float64] | None:
        return self._optional(self.message.relevance)

    @cached_property
    def scores(self) -> NDArray[np.float64] | None:
        return self._optional(self.message.scores)

    def _optional(self, column: Sequence[float]) -> NDArray[np.float64] | None:
        return None if self._items.ids and not column else np.array(column[:], np.float64)


class Hits(Sequence[Hit]):
    """One query's hits, best first: as columns, or as a sequence of `Hit`."""

    __slots__ = ("_columns", "_rows")

    def __init__(self, columns: _HitColumns, rows: slice) -> None:
        self._columns = columns
        self._rows = rows

    @staticmethod
    def of(message: search_pb2.Hits) -> "Hits":
        return Hits(_HitColumns(message), slice(0, len(message.items.ids)))

    @staticmethod
    def of_batch(message: search_pb2.Hits, counts: Sequence[int]) -> list["Hits"]:
        edges = list(accumulate(counts[:], initial=0))
        return list(map(Hits, repeat(_HitColumns(message)), map(slice, edges, edges[1:])))

    @property
    def ids(self) -> list[str]:
        return self._columns.ids[self._rows]

    @property
    def distances(self) -> NDArray[np.float64]:
        """NaN in a search by words alone."""
        return self._columns.distances[self._rows]

    @property
    def scores(self) -> NDArray[np.float64] | None:
        """Larger is better: BM25, or with a vector the fused score. None without text."""
        return None if self._columns.scores is None else self._columns.scores[self._rows]

    @property
    def payloads(self) -> list[dict[str, Any]] | None:
        """None when they were not asked for."""
        return None if self._columns.payloads is None else self._columns.payloads[self._rows]

    @property
    def vectors(self) -> NDArray[np.float32] | None:
        """None unless they were asked for."""
        return None if self._columns.vectors is None else self._columns.vectors[self._rows]

    @property
    def relevance(self) -> NDArray[np.float64] | None:
        """None in a plain search."""
        return None if self._columns.relevance is None else self._columns.relevance[self._rows]

    @property
    def missing_shards(self) -> list[int]:
        """With `allow_partial`, the shards that were down. Empty when the answer is whole."""
        return self._columns.message.missing_shards[:]

    def __len__(self) -> int:
        return int(self._rows.stop - self._rows.start)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | list[Hit]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(self._rows.start, self._rows.stop)[index]
        return next(iter(Hits(self._columns, slice(row, row + 1))))

    def __iter__(self) -> Iterator[Hit]:
        vectors, relevance, scores = self.vectors, self.relevance, self.scores
        return map(
            Hit,
            self.ids,
            repeat(None) if vectors is None else vectors,
            self.payloads or repeat(None),
            self.distances.tolist(),
            repeat(None) if relevance is None else relevance.tolist(),
            repeat(None) if scores is None else scores.tolist(),
        )

    def __repr__(self) -> str:
        missing = f", missing_shards={self.missing_shards}" if self.missing_shards else ""
        scores = f", scores={self.scores.tolist()}" if self and self.scores is not None else ""
        return f"Hits(ids={self.ids}, distances={self.distances.tolist()}{scores}{missing})"
