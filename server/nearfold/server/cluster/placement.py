"""Where a collection's shards are, and the way to them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from nearfold.index.cancellation import only_while
from nearfold.index.errors import (
    AlreadyExistsError,
    EngineError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Job, T, Transport, results
from nearfold.index.storage.formats import Format
from nearfold.index.values.settings import Settings
from nearfold.server.cluster.actors import Actor, attempt
from nearfold.server.cluster.environment import NODE_LABEL
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config

_NAME_KEPT = 80  # Of a collection's name in its shards', which must stay within 128.


@dataclass(frozen=True)
class ShardLocation:
    """One of a node's stores."""

    node: str
    number: int


@dataclass(frozen=True)
class Placement:
    uid: str
    name: str
    settings: Settings
    homes: tuple[ShardLocation, ...]

    def name_of(self, shard: int) -> str:
        """The uid keeps it from being taken for a shard of another collection of the same name."""
        return f"{self.name[:_NAME_KEPT]}.{shard}.{self.uid}"

    @staticmethod
    def uid_in(shard_name: str) -> str:
        return shard_name.rpartition(".")[2]


PLACEMENT = Format(Placement)


def place(
    shards: int, nodes: Collection[str], others: Iterable[Placement]
) -> tuple[ShardLocation, ...]:
    """Deals shards out, to the nodes with the fewest first. No two share a process."""
    load = Counter(location.node for placement in others for location in placement.homes)
    order = sorted(nodes, key=lambda node: (load[node], node))
    return tuple(
        ShardLocation(order[shard % len(order)], shard // len(order)) for shard in range(shards)
    )


@cache
def host_at(location: ShardLocation, config: Config) -> Actor[ShardHost]:
    name = f"store/{location.node}/{location.number}"
    return Actor(name, (NODE_LABEL, location.node), partial(ShardHost, location.number), config)


class RayTransport(Transport):
    def __init__(self, placement: Placement, config: Config) -> None:
        self.nodes = [location.node for location in placement.homes]
        self._placement = placement
        self._hosts = [host_at(location, config) for location in placement.homes]
        self._names = [placement.name_of(number) for number in self.numbers]

    def collection(self) -> ShardedCollection:
        return ShardedCollection(
            self._placement.uid, self._placement.name, self._placement.settings, self
        )

    def create(self) -> None:
        create = partial(ShardHost.create, settings=self._placement.settings)
        jobs = {n: partial(create, name=self._names[n], fits=n == 0) for n in self.numbers}
        results(self._attempt(jobs, long=True))  # A store may have to start first.

    def attempt(
        self, jobs: Mapping[int, Job[T]], *, long: bool = False, cancel: bool = True
    ) -> dict[int, T | EngineError]:
        on_hosts = {
            n: partial(ShardHost.run, name=self._names[n], job=job) for n, job in jobs.items()
        }
        return self._attempt(on_hosts, long, cancel)

    def stream(self, number: int, job: Job[Iterator[T]]) -> Iterator[T]:
        def call(step: Callable[[ShardHost], Any]) -> Any:
            return results(self._attempt({number: step}, long=True))[0]

        token = call(partial(ShardHost.open_stream, name=self._names[number], job=job))
        try:
            while values := call(partial(ShardHost.next_of, token=token)):
                yield from values
        finally:
            with suppress(EngineError), only_while(lambda: True):
                call(partial(ShardHost.close_stream, token=token))

    def _attempt(
        self, jobs: Mapping[int, Callable[[ShardHost], T]], long: bool = False, cancel: bool = True
    ) -> dict[int, T | EngineError]:
        calls = [(self._hosts[n], job) for n, job in jobs.items()]
        outcomes = attempt(calls, long=long, cancel=cancel)
        return {
            number: self._explained(number, outcome)
            if isinstance(outcome, EngineError)
            else outcome
            for number, outcome in zip(jobs, outcomes, strict=True)
        }

    def _explained(self, number: int, error: EngineError) -> EngineError:
        """Names the collection as its users do, and the shard unless the fault is the caller's."""
        name = self._placement.name
        text = str(error).replace(self._names[number], name)
        shard = f'shard {number} of "{name}", on node "{self.nodes[number]}"'
        if isinstance(error, UnavailableError):
            return UnavailableError(f"{shard}, is down: {text}")
        if isinstance(error, AlreadyExistsError | InvalidInputError | NotFoundError):
            return type(error)(text)
        return type(error)(f"{shard}: {text}")
