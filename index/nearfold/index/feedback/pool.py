"""The rows that have been scored for a page, and the rule that picks the page from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.feedback.geometry import euclidean_squared, squared_from
from nearfold.index.feedback.model import Model

SHORTLIST = 8
"""An example's share of a page is the best of this many times as many of its nearest rows."""

_BLOCK_VALUES = 1 << 18
_BLOCK_ROWS = 1024
"""Together they bound a block's memory, however long the vectors and however many the marks."""


class CandidateSource(Protocol):
    """The rows that may appear on a page. Filtered, marked and seen rows are already left out."""

    @property
    def size(self) -> int: ...

    @property
    def indexed(self) -> bool:
        """Whether `near` may be called."""

    def near(self, points: Vectors, count: int) -> Slots:
        """The distinct rows that are, approximately, among the `count` nearest of any point.

        For a lone point those `count` come first, roughly nearest first.
        """

    def vectors(self, slots: Slots) -> Vectors: ...

    def slots(self) -> Slots:
        """Every row."""

    def best(self, slots: Slots, scores: Floats, k: int) -> Ints:
        """Positions in `slots` of the k smallest scores, in order, with ties broken by id."""


def blocks(model: Model, slots: Slots) -> Iterator[slice]:
    """Ranges of `slots` that are small enough to score at once."""
    step = min(_BLOCK_ROWS, _BLOCK_VALUES // model.examples.shape[1] + 1)
    for start in range(0, len(slots), step):
        checkpoint()
        yield slice(start, start + step)


def nearest_example(vectors: Vectors | Floats, examples: Vectors) -> tuple[Ints, Floats]:
    """Each row's kind, which is the number of its nearest example, and its squared distance."""
    kinds = euclidean_squared(vectors, examples).argmin(axis=1)
    return kinds, squared_from(examples[kinds], vectors)


@dataclass(frozen=True)
class Pool:
    """`kinds` and `distances` are from `nearest_example`, or all 0 if there is only one."""

    slots: Slots
    scores: Floats
    relevance: Floats
    kinds: Ints
    distances: Floats

    @classmethod
    def of(cls, model: Model, source: CandidateSource, slots: Slots) -> Self:
        scores, relevance, distances = np.zeros((3, len(slots)))
        kinds = np.zeros(len(slots), np.int64)
        for block in blocks(model, slots):
            vectors = source.vectors(slots[block])
            scores[block], relevance[block] = model.score(vectors)
            if len(model.examples) > 1:
                kinds[block], distances[block] = nearest_example(vectors, model.examples)
        return cls(slots, scores, relevance, kinds, distances)

    def joined(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def page(self, model: Model, source: CandidateSource, k: int) -> Ints:
        """Positions of the best k rows, in order of score.

        A quarter of the page is shared equally among the examples. Otherwise the kind that scores a
        little higher would take all of it, collect all the marks, and never give it back.
        """
        everything = np.arange(len(self.slots))
        if len(model.examples) == 1:
            return self._best(source, everything, k)
        share, shortlists = _share(model, k), self._shortlists(model, source, k)
        kept = np.concatenate([self._best(source, shortlist, share) for shortlist in shortlists])
        others = self._best(source, np.delete(everything, kept), k - len(kept))
        return self._best(source, np.concatenate([kept, others]), k)

    def contenders(self, model: Model, source: CandidateSource, k: int) -> Ints:
        """Positions of the rows that `page` could pick, whatever other rows joined the pool."""
        leaders = self._best(source, np.arange(len(self.slots)), k)
        if len(model.examples) == 1:
            return leaders
        return np.unique(np.concatenate([leaders, *self._shortlists(model, source, k)]))

    def _shortlists(self, model: Model, source: CandidateSource, k: int) -> list[Ints]:
        length = SHORTLIST * _share(model, k)
        kinds = (np.flatnonzero(self.kinds == kind) for kind in range(len(model.examples)))
        return [self._best(source, kind, length, self.distances) for kind in kinds]

    def _best(
        self, source: CandidateSource, among: Ints, count: int, by: Floats | None = None
    ) -> Ints:
        if count <= 0 or not len(among):
            return among[:0]
        values = (self.scores if by is None else by)[among]
        return among[source.best(self.slots[among], values, min(count, len(among)))]


def _share(model: Model, k: int) -> int:
    """The places on a page that each example is sure of."""
    return max(1, k // (4 * len(model.examples)))
