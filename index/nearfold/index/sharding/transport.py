"""How a coordinator reaches a collection's shards, whatever carries its requests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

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


@dataclass(frozen=True)
class RequestPolicy:
    """How a request is run."""

    timeout: float = 600.0
    """Seconds until its deadline, at which the sender stops waiting and the shard stops working."""
    long: bool = False
    """A long request has threads of its own, so that it holds up no short one."""
    cancellable: bool = True
    """Whether it stops when its caller stops waiting."""


SHORT = RequestPolicy()
LONG = RequestPolicy(timeout=24 * 3600.0, long=True)
"""For a request that may load an index, or scan a shard many times over."""
UNCANCELLABLE = RequestPolicy(cancellable=False)


class Request(ABC, Generic[T]):
    """A message to a shard: a frozen dataclass of plain values, whose answer is a `T`."""

    policy: ClassVar[RequestPolicy] = SHORT

    @abstractmethod
    def run(self, shard: Shard) -> T:
        """Answers it, in the process that holds the shard."""


class Transport(ABC):
    """The connection to one collection's shards, which are numbered from 0."""

    nodes: Sequence[str]
    """The node that each shard is on."""

    @abstractmethod
    def attempt(self, requests: Mapping[int, Request[T]]) -> dict[int, T | EngineError]:
        """Sends each shard its request, at most once, and waits for every answer or failure.

        A shard that hangs counts as down, though its request may still run later.
        """

    @abstractmethod
    def stream(self, number: int, request: Request[Iterator[T]]) -> Iterator[T]:
        """One shard's answer, fetched a piece at a time."""

    @property
    def numbers(self) -> range:
        return range(len(self.nodes))

    def run(self, requests: Mapping[int, Request[T]]) -> list[T]:
        return results(self.attempt(requests))

    def each(self, request: Request[T]) -> list[T]:
        return self.run(dict.fromkeys(self.numbers, request))

    def one(self, number: int, request: Request[T]) -> T:
        return self.run({number: request})[0]

    def holding(self, ids: Sequence[str]) -> dict[int, list[int]]:
        """For each shard that some of `ids` hash to, their positions in `ids`."""
        owners = Ids.of(ids).hashes(np.arange(len(ids))) % np.uint64(len(self.nodes))
        return {int(owner): np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)}


def results(outcomes: Mapping[int, T | EngineError]) -> list[T]:
    """The shards' answers. It raises if any failed, and then names all that are down."""
    if down := [str(each) for each in outcomes.values() if isinstance(each, UnavailableError)]:
        raise UnavailableError("; ".join(down))
    found = []
    for outcome in outcomes.values():
        if isinstance(outcome, EngineError):
            raise outcome
        found.append(outcome)
    return found
