"""Items and hits as callers get them: in columns, with only the parts that they asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.checks import check_range
from nearfold.index.errors import InvalidInputError
from nearfold.index.jit import read_only
from nearfold.index.limits import MAX_ID_BYTES, MAX_PAYLOAD_FIELDS, MAX_REPLY_BYTES, reserve_memory
from nearfold.index.settings import Settings
from nearfold.index.storage.damage import checked_ids
from nearfold.index.storage.filters import Path, with_fields
from nearfold.index.storage.ids import Ids
from nearfold.index.storage.reading import Reading
from nearfold.index.storage.rows import Rows
from nearfold.index.storage.selection import Selection

_UNMEASURED_BYTES = 4 << 20  # Payloads up to this size are read without first asking their size.


@dataclass(frozen=True, kw_only=True)
class Parts:
    payloads: bool = True
    fields: tuple[Path, ...] = ()
    """When given, payloads keep only these."""
    vectors: bool = False

    def __post_init__(self) -> None:
        check_range("the number of payload fields", len(self.fields), 0, MAX_PAYLOAD_FIELDS)


IDS_ONLY = Parts(payloads=False)
VECTORS_ONLY = Parts(payloads=False, vectors=True)


@dataclass(frozen=True)
class Items:
    ids: list[str]
    payloads: list[str] | None
    """JSON text."""
    vectors: Vectors | None

    @classmethod
    def fetch(cls, reading: Reading, slots: Slots, parts: Parts, *, measured: bool = True) -> Self:
        """Raises `DamagedError` for a damaged vector that is asked for, or that was `measured`."""
        rows, payloads, vectors = reading.rows, None, None
        if parts.vectors:
            _reserve("vectors", 4 * len(slots) * rows.vectors.shape[1])
            vectors = reading.view.settings.unscaled(rows.vectors[slots])
        ids = ids_of(rows, slots, checked=measured or parts.vectors)
        if parts.payloads and parts.fields:
            reserve_memory(min(int(reading.payload_sizes(slots).sum()), MAX_REPLY_BYTES))
            payloads, size = [], 0
            for _, payload in reading.each_payload(slots):
                payloads.append(with_fields(payload, parts.fields))
                _check_size("payloads", size := size + len(payloads[-1]))
        elif parts.payloads:
            payloads = _payloads(reading, slots)
        return cls(ids, payloads, vectors)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """One or more pieces with the same parts, end to end."""
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(_joined, columns))

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(*(_taken(column, positions) for column in vars(self).values()))

    def only(self, parts: Parts) -> Self:
        """Without the vectors, if those were fetched only to rank by."""
        return self if parts.vectors else type(self)(self.ids, self.payloads, None)

    def held(self, settings: Settings) -> Vectors:
        """The vectors as the engine holds them."""
        assert self.vectors is not None
        return read_only(settings.scaled(self.vectors))

    def rows(self, settings: Settings) -> Rows:
        """These items as rows to search, each with its position for a slot."""
        live = Selection.everything(len(self.ids))
        return Rows(settings.metric, self.held(settings), Ids.of(self.ids), live)

    def check_size(self) -> None:
        """For a reply that is made of several fetches, each of which kept to the limit."""
        _check_size("ids", sum(map(len, self.ids)))
        _check_size("payloads", sum(map(len, self.payloads or ())))
        _check_size("vectors", 0 if self.vectors is None else self.vectors.nbytes)


def ids_of(rows: Rows, slots: Slots, *, checked: bool = True) -> list[str]:
    """The ids for a reply. If `checked`, the items' vectors must pass their checksums."""
    if len(slots) * MAX_ID_BYTES > MAX_REPLY_BYTES:
        _reserve("ids", int(rows.ids.sizes(slots).sum()))
    return checked_ids(rows, slots) if checked else rows.ids.take(slots)


def _payloads(reading: Reading, slots: Slots) -> list[str]:
    try:
        payloads = reading.payloads_of(slots, _UNMEASURED_BYTES)
    except InvalidInputError:
        _reserve("payloads", int(reading.payload_sizes(slots).sum()))
        return reading.payloads_of(slots)
    reserve_memory(sum(map(len, payloads)))
    return payloads


def _reserve(what: str, size: int) -> None:
    _check_size(what, size)
    reserve_memory(size)


def _check_size(what: str, size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise InvalidInputError(
            f"the reply's {what} would pass {MAX_REPLY_BYTES} bytes; ask for less"
        )


@dataclass(frozen=True)
class Hits:
    """The hits of one or more queries, end to end. `counts` says how many each query has."""

    items: Items
    distances: Floats
    counts: list[int]
    relevance: Floats | None = None
    missing: tuple[int, ...] = ()
    """The shards that were down, and so were not searched."""

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """The queries of one or more pieces, end to end."""
        return cls(
            Items.joined([piece.items for piece in pieces]),
            _joined([piece.distances for piece in pieces]),
            _joined([piece.counts for piece in pieces]),
            _joined([piece.relevance for piece in pieces]),
            tuple(sorted({shard for piece in pieces for shard in piece.missing})),
        )

    def take(self, positions: Sequence[int]) -> Self:
        """Some of the hits, as those of one query."""
        distances, relevance = _taken(self.distances, positions), _taken(self.relevance, positions)
        items = self.items.take(positions)
        return type(self)(items, distances, [len(positions)], relevance, self.missing)

    def by_query(self) -> list["Hits"]:
        if len(self.counts) == 1:
            return [self]
        edges = list(accumulate(self.counts, initial=0))
        return [self._part(start, end) for start, end in pairwise(edges)]

    def _part(self, start: int, end: int) -> "Hits":
        def cut(column: Any) -> Any:
            return None if column is None else column[start:end]

        items = Items(cut(self.items.ids), cut(self.items.payloads), cut(self.items.vectors))
        return Hits(items, cut(self.distances), [end - start], cut(self.relevance), self.missing)


def _joined(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], list):
        return list(chain.from_iterable(columns))
    return None if columns[0] is None else np.concatenate(columns)


def _taken(column: Any, positions: Sequence[int]) -> Any:
    if isinstance(column, list):
        return [column[position] for position in positions]
    return None if column is None else column[np.array(positions, np.int64)]
