"""The items that a session's options allow, marked or not, and how they change."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfold.index.collection.reader import Reader
from nearfold.index.retrieval.shuffled import Keys, Shuffled
from nearfold.index.storage.session_store import Draw
from nearfold.index.values.options import IDS_ONLY, SearchOptions

_SKETCH_SIZE = 1000


@dataclass(frozen=True)
class Population:
    """The stored items that pass the filter of `options`, and that it does not exclude."""

    reader: Reader
    options: SearchOptions

    @cached_property
    def size(self) -> int:
        excluded = self._matching(set(self.options.exclude))
        return self.reader.count(self.options.where) - len(excluded)

    @cached_property
    def sketch(self) -> Keys:
        """The lowest keys of its ids, rising: a bottom-k sketch."""
        order, options = Shuffled(), replace(self.options, k=_SKETCH_SIZE)
        return order.keys(self.reader.search(order, options, IDS_ONLY).items.ids)

    def among(self, ids: Iterable[str]) -> list[str]:
        """Those of `ids` that belong to it."""
        excluded = set(self.options.exclude)
        return self._matching(item for item in ids if item not in excluded)

    def arrivals(self, draw: Draw) -> float:
        """About how many items have joined it since a draw, by an upsert or by a patch.

        It is never less than its growth, and is 0 if items have only left or been replaced.
        """
        now, then = self.sketch, np.frombuffer(draw.sketch, "<u8")
        comparable = now[now <= then[-1]] if len(then) == _SKETCH_SIZE else now
        if not len(comparable):
            return self.size
        newcomers = len(np.setdiff1d(comparable, then))
        return max(self.size - draw.population, newcomers * self.size / len(comparable))

    def _matching(self, ids: Iterable[str]) -> list[str]:
        return self.reader.get(list(ids), IDS_ONLY, self.options.where).ids
