"""Items and hits as callers get them: in columns, with only the parts that they asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.jit import read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.rows import Rows
from nearfold.index.limits import MAX_REPLY_BYTES
from nearfold.index.values.options import Include
from nearfold.index.values.settings import Settings


@dataclass(frozen=True)
class Items:
    ids: list[str]
    payloads: list[str] | None
    """JSON text."""
    vectors: Vectors | None

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """One or more pieces with the same parts, end to end."""
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(_joined, columns))

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(*(_taken(column, positions) for column in vars(self).values()))

    def only(self, include: Include) -> Self:
        """Without the vectors, if those were fetched only to rank by."""
        return self if include.vectors else type(self)(self.ids, self.payloads, None)

    def held(self, settings: Settings) -> Vectors:
        """The vectors as the engine holds them."""
        assert self.vectors is not None
        return read_only(settings.scaled(self.vectors))

    def rows(self, settings: Settings) -> Rows:
        """These items as rows to search, each with its position for a slot."""
        live = Bitmap.everything(len(self.ids))
        return Rows(settings.metric, self.held(settings), Ids.of(self.ids), live)

    def check_size(self) -> None:
        """For a reply that is made of several fetches, each of which kept to the limit."""
        check_reply_size("ids", sum(map(len, self.ids)))
        check_reply_size("payloads", sum(map(len, self.payloads or ())))
        check_reply_size("vectors", 0 if self.vectors is None else self.vectors.nbytes)


def check_reply_size(what: str, size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ReplyTooLargeError(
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
