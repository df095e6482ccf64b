"""Items and hits, as callers get them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any, Self

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.jit import read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.rows import Rows
from nearfold.index.limits import MAX_REPLY_BYTES
from nearfold.index.values.settings import Settings


@dataclass(frozen=True)
class Items:
    """Items in columns. A column that was not asked for is None."""

    ids: list[str]
    payloads: list[str] | None
    """JSON text."""
    vectors: Vectors | None

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """One or more pieces with the same columns, end to end."""
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(_joined, columns))

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(*[_taken(column, positions) for column in vars(self).values()])

    def rows(self, settings: Settings) -> Rows:
        """These items as rows to measure, each with its position for a slot."""
        live = Bitmap.everything(len(self.ids))
        return Rows(settings.metric, self.scaled(settings), Ids.of(self.ids), live)

    def scaled(self, settings: Settings) -> Vectors:
        """The vectors in the engine's units. See `Settings.scales`."""
        assert self.vectors is not None
        return read_only(settings.scaled(self.vectors))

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
    counts: list[int]
    scores: Floats
    """What the hits were ranked by. Smaller is better."""
    distances: Floats
    """NaN if the query has no vector."""
    relevance: Floats | None = None
    missing: tuple[int, ...] = ()
    """The shards that were down, and so were not searched."""
    by_text: bool = False
    """Whether `scores` are BM25 or fused scores, negated, which the caller is given."""

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """The queries of one or more pieces, end to end."""
        columns = zip(*((piece.counts, *piece._columns()) for piece in pieces), strict=True)
        counts, scores, distances, relevance = map(_joined, columns)
        missing = tuple(sorted({shard for piece in pieces for shard in piece.missing}))
        items = Items.joined([piece.items for piece in pieces])
        return cls(items, counts, scores, distances, relevance, missing, pieces[0].by_text)

    def take(self, positions: Sequence[int]) -> Self:
        """Some of the hits, as those of one query."""
        scores, distances, relevance = [_taken(column, positions) for column in self._columns()]
        items, rest = self.items.take(positions), (self.missing, self.by_text)
        return type(self)(items, [len(scores)], scores, distances, relevance, *rest)

    def of_queries(self, queries: Iterable[int]) -> Self:
        """The hits of some of its queries, in the order given."""
        edges = [*accumulate(self.counts, initial=0)]
        runs = [range(edges[query], edges[query + 1]) for query in queries]
        return replace(self.take([*chain(*runs)]), counts=[*map(len, runs)])

    def _columns(self) -> tuple[Floats, Floats, Floats | None]:
        return self.scores, self.distances, self.relevance


def _joined(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], list):
        return list(chain.from_iterable(columns))
    return None if columns[0] is None else np.concatenate(columns)


def _taken(column: Any, positions: Sequence[int]) -> Any:
    if column is None:
        return None
    if isinstance(column, list):
        return [column[position] for position in positions]
    return column[np.array(positions, np.int64)]
