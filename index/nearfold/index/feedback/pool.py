"""The candidates that a model has scored for a page, and the rule that picks the page from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import best

SHORTLIST = 8
"""An example's quota is filled from this many times as many of the rows that are nearest to it."""
_SHORTEST_SHORTLIST = 4  # For a page with under four places an example, which needs no longer one.
_SORTED_ROWS = 2000  # Sorting this many costs less than the heap that breaks ties.


@dataclass(frozen=True)
class Pool:
    """Scored rows, in no order. Every field has shape (rows,)."""

    slots: Slots
    scores: Floats
    relevance: Floats
    example: Ints
    to_example: Floats
    """Each row's nearest example, and its squared distance. Both are 0 if there is one example."""
    priority: Floats
    """The order in which the rows on an example's shortlist take its places. Smaller is sooner."""

    def joined(self, *others: Self) -> Self:
        columns = zip(*(vars(pool).values() for pool in (self, *others)), strict=True)
        return type(self)(*map(np.concatenate, columns))

    def take(self, positions: Ints) -> Self:
        return type(self)(*[column[positions] for column in vars(self).values()])

    def page(self, examples: int, ids: Ids, k: int) -> Ints:
        """Positions of the best k rows, in order of score, with ties in order of id.

        A quarter of the page is shared equally among the examples. Otherwise the one whose rows
        score a little better would take all of it, collect all the marks, and never give it back.
        """
        everything = np.arange(len(self.slots))
        if examples <= 1:
            return self._best(ids, everything, k)
        quota, shortlists = _quota(examples, k), self._shortlists(examples, ids, k)
        kept = np.concatenate([self._best(ids, each, quota, self.priority) for each in shortlists])
        others = self._best(ids, np.delete(everything, kept), k - len(kept))
        return self._best(ids, np.concatenate([kept, others]), k)

    def contenders(self, examples: int, ids: Ids, k: int) -> Ints:
        """Positions of the rows that `page` could pick whatever rows joined the pool, in order."""
        leaders = self._best(ids, np.arange(len(self.slots)), k)
        if examples <= 1:
            return leaders
        found = np.unique(np.concatenate([leaders, *self._shortlists(examples, ids, k)]))
        return self._best(ids, found, len(found))

    def _shortlists(self, examples: int, ids: Ids, k: int) -> list[Ints]:
        length = max(SHORTLIST * (k // (4 * examples)), _SHORTEST_SHORTLIST)
        groups = (np.flatnonzero(self.example == number) for number in range(examples))
        return [self._best(ids, group, length, self.to_example) for group in groups]

    def _best(self, ids: Ids, among: Ints, count: int, by: Floats | None = None) -> Ints:
        """The `count` of the positions `among` with the smallest scores, or the smallest `by`."""
        if count <= 0 or not len(among):
            return among[:0]
        values = (self.scores if by is None else by)[among]
        if len(among) <= _SORTED_ROWS:
            order = values.argsort()[: count + 1]
            leading = values[order]
            if (leading[1:] > leading[:-1]).all():  # No tie needs an id.
                return among[order[:count]]
        return among[best(ids, self.slots[among], values, count)]


def _quota(examples: int, k: int) -> int:
    """The places on a page that each example is sure of."""
    return max(1, k // (4 * examples))
