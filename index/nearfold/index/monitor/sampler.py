"""The monitor's part on the search path: it keeps a fair sample of answers, to be audited later."""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from nearfold.index.arrays import Slots, Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback import Model
from nearfold.index.values.options import SearchOptions

SEARCHES_PER_AUDIT = 128  # Enough to share the cost of reading every row.
PAGES_PER_AUDIT = 2  # Each has its own model, and costs about as much as all those searches.
_KEPT_SECONDS = 120.0  # A sample keeps its index in memory, even one that has been replaced.


@dataclass(frozen=True, eq=False)
class Answer:
    """What a caller was given, and the unchanging view of the collection that it came from."""

    at: float
    """By `time.monotonic`, which all processes share."""
    epoch: int
    searcher: Searcher
    options: SearchOptions
    slots: Slots


@dataclass(frozen=True, eq=False)
class Search(Answer):
    query: Vectors


@dataclass(frozen=True, eq=False)
class Page(Answer):
    model: Model


_Kept = TypeVar("_Kept", bound=Answer)


class Reservoir(Generic[_Kept]):
    """A uniform sample of the answers since the last `take`, whatever their batches.

    It draws the gap to the next answer to keep (Li's algorithm L), so the rest cost a subtraction.
    """

    _gap: int
    """How many answers to pass over before the next is kept."""

    def __init__(self, size: int) -> None:
        self.seen = 0
        self._size = size
        self._lock = threading.Lock()
        self._random = random.Random()
        self._restart()

    def passes_over(self, count: int) -> bool:
        """Counts that many answers. If it returns False, they must be offered."""
        self.seen += count
        if count > self._gap:
            return False
        self._gap -= count
        return True

    def offer(self, count: int, answer_at: Callable[[int], _Kept]) -> None:
        """Keeps its share of `count` answers. `answer_at` makes the one at a given position."""
        with self._lock:
            if self._kept and time.monotonic() - self._kept[0].at > _KEPT_SECONDS:
                self._restart()
            position = self._gap
            while position < count:
                if len(self._kept) == self._size:
                    del self._kept[self._random.randrange(self._size)]
                self._kept.append(answer_at(position))
                position += 1 + self._next_gap()
            self._gap = position - count

    def take(self) -> Sequence[_Kept]:
        """Removes and returns the sample, oldest first."""
        with self._lock:
            kept = self._kept
            self._restart()
        return kept

    def forget_before(self, epoch: int) -> None:
        """Drops a sample that holds on to a vector file which compaction has replaced."""
        with self._lock:
            if any(answer.epoch < epoch for answer in self._kept):
                self._restart()

    def _restart(self) -> None:
        self._kept: list[_Kept] = []
        self._gap = 0
        self._chance = 1.0

    def _next_gap(self) -> int:
        if len(self._kept) < self._size:
            return 0
        self._chance *= self._random.betavariate(self._size, 1)
        return int(self._random.expovariate(-math.log1p(-self._chance)))


class Sampler:
    """One collection's sampled answers and current effort factor, in one process."""

    def __init__(self) -> None:
        self.effort_factor = 1.0
        self.searches = Reservoir[Search](SEARCHES_PER_AUDIT)
        self.pages = Reservoir[Page](PAGES_PER_AUDIT)

    def note_searches(
        self, epoch: int, searcher: Searcher, options: SearchOptions, queries: Vectors, found: Slots
    ) -> None:
        if not found.size or self.searches.passes_over(len(queries)):
            return
        now = time.monotonic()
        # Rows are copied, since a view would keep its whole batch alive.
        self.searches.offer(
            len(queries),
            lambda row: Search(
                now, epoch, searcher, options, found[row].copy(), queries[row].copy()
            ),
        )

    def note_page(
        self, epoch: int, searcher: Searcher, options: SearchOptions, model: Model, page: Slots
    ) -> None:
        if len(page) and not self.pages.passes_over(1):
            self.pages.offer(
                1, lambda _: Page(time.monotonic(), epoch, searcher, options, page, model)
            )
