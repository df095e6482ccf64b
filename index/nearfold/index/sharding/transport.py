"""The way to a collection's shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nearfold.index.collection.local import LocalCollection
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.kernels.ids import Ids
from nearfold.index.storage.session_store import LocalSessionStore

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    """An ordinary collection, in the process that holds it."""

    collection: LocalCollection
    sessions: LocalSessionStore


Job = Callable[[Shard], T]
"""It is sent to the shard with all that it refers to, which must be plain values."""


class Transport(ABC):
    """A `long` job may load an index or scan many times over, and must not hold up others."""

    nodes: Sequence[str]
    """Where each shard is."""

    @abstractmethod
    def attempt(
        self, jobs: Mapping[int, Job[T]], *, long: bool = False, cancel: bool = True
    ) -> dict[int, T | EngineError]:
        """Runs each job at most once, all at the same time, and waits until all have ended.

        A shard that hangs counts as down, though its job may still run later. If the caller stops
        waiting, so does this; without `cancel`, the jobs then run on.
        """

    @abstractmethod
    def stream(self, number: int, job: Job[Iterator[T]]) -> Iterator[T]: ...

    @property
    def numbers(self) -> range:
        return range(len(self.nodes))

    def run(self, jobs: Mapping[int, Job[T]], *, long: bool = False) -> list[T]:
        return results(self.attempt(jobs, long=long))

    def each(self, job: Job[T], *, long: bool = False) -> list[T]:
        return self.run(dict.fromkeys(self.numbers, job), long=long)

    def one(self, number: int, job: Job[T], *, long: bool = False) -> T:
        return self.run({number: job}, long=long)[0]

    def holding(self, ids: Sequence[str]) -> dict[int, list[int]]:
        """The positions in `ids` of those that belong to each shard, if any do."""
        homes = Ids.of(ids).hashes(np.arange(len(ids))) % np.uint64(len(self.nodes))
        return {int(home): np.flatnonzero(homes == home).tolist() for home in np.unique(homes)}


def results(outcomes: Mapping[int, T | EngineError]) -> list[T]:
    """Raises if any shard failed. Of shards that are down, the error names all."""
    if down := [str(each) for each in outcomes.values() if isinstance(each, UnavailableError)]:
        raise UnavailableError("; ".join(down))
    found = []
    for outcome in outcomes.values():
        if isinstance(outcome, EngineError):
            raise outcome
        found.append(outcome)
    return found
