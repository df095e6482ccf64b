"""What every feedback method learns from, and the model that it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nearfold.index.arrays import Flags, Floats, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.feedback.geometry import nearest_example
from nearfold.index.feedback.pool import Pool
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.feedback.words import Texts
from nearfold.index.values.options import DEFAULT_RECALL

_BLOCK_VALUES = 1 << 18
_BLOCK_ROWS = 1024
"""Together they bound a block's memory, however long the vectors and however many the marks."""


@dataclass(frozen=True)
class Evidence:
    """What a user has said: `examples` (e, dim), `marked` (n, dim), `relevant` (n,).

    Under cosine and dot these have unit length, and `queries` has the examples as they were given.
    There may be no example if `texts` has a query.
    """

    examples: Vectors
    marked: Vectors
    relevant: Flags
    queries: Vectors | None = None
    texts: Texts | None = None

    def samples(self) -> tuple[Vectors, Flags]:
        """The examples, which count as relevant, then the marks; and which of all are relevant."""
        relevant = np.concatenate([np.ones(len(self.examples), np.bool_), self.relevant])
        return np.concatenate([self.examples, self.marked]), relevant

    def neglected(self) -> tuple[int, ...]:
        """The examples that are nearest to under a quarter of an equal share of the marks."""
        examples = len(self.examples)
        shares = np.bincount(nearest_example(self.marked, self.examples)[0], minlength=examples)
        return tuple(np.flatnonzero(4 * examples * shares < len(self.marked)).tolist())


@dataclass(frozen=True)
class Model(ABC):
    """A fitted feedback method. It is a plain value, so that it can be sent to shards.

    A method must `score`. One that can find its best rows without a scan also has `candidates`.
    """

    examples: Vectors
    """The vectors that the session started from."""
    neglected: tuple[int, ...] = field(default=(), kw_only=True)
    """The examples that have few of the marks. The model knows little of their kinds, and favours
    whatever lies toward the others, so their places on a page go to their nearest rows."""

    @property
    def uses_text(self) -> bool:
        """Whether its source must have a text index."""
        return False

    @abstractmethod
    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """Each row's score (smaller is better) and relevance (0 to 1), whatever its batch."""

    def candidates(self, source: CandidateSource, k: int, target_recall: float) -> Pool:
        """At least min(k, source.size) scored rows, among them `target_recall` of the best k."""
        return self.pool(source, source.slots())

    def page(self, source: CandidateSource, k: int, target_recall: float = DEFAULT_RECALL) -> Pool:
        """The best min(k, source.size) rows, in order."""
        pool = self.candidates(source, k, target_recall)
        return pool.take(pool.page(len(self.examples), source.ids, k))

    def pool(self, source: CandidateSource, slots: Slots) -> Pool:
        """The rows in `slots`, scored."""
        scores, relevance, to_example = np.zeros((3, len(slots)))
        example = np.zeros(len(slots), np.int64)
        for block in self._blocks(slots):
            scores[block], relevance[block] = self._score_rows(source, slots[block])
            if len(self.examples) > 1:
                vectors = source.vectors(slots[block])
                example[block], to_example[block] = nearest_example(vectors, self.examples)
        priority = scores
        if self.neglected:
            priority = np.where(np.isin(example, self.neglected), to_example, scores)
        return Pool(slots, scores, relevance, example, to_example, priority)

    def above(self, source: CandidateSource, min_relevance: float) -> Iterator[Pool]:
        """Every row that is at least so relevant, in order of slot, a block at a time."""
        slots = source.slots()
        for block in self._blocks(slots):
            pool = self.pool(source, slots[block])
            if len(kept := np.flatnonzero(pool.relevance >= min_relevance)):
                yield pool.take(kept)

    def _score_rows(self, source: CandidateSource, slots: Slots) -> tuple[Floats, Floats]:
        return self.score(source.vectors(slots))

    def _blocks(self, slots: Slots) -> Iterator[slice]:
        step = min(_BLOCK_ROWS, _BLOCK_VALUES // self.examples.shape[1] + 1)
        for start in range(0, len(slots), step):
            checkpoint()
            yield slice(start, start + step)
