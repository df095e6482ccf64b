"""Carries a sharded collection's requests to the hosts of its shards."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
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
from nearfold.index.sharding.transport import LONG, Request, T, Transport, results
from nearfold.server.cluster.base import Cluster, RemoteCall, remote
from nearfold.server.cluster.placement import Placement
from nearfold.server.cluster.shard_host import ShardHost


class HostTransport(Transport):
    """The `Transport` of one placement, over any `Cluster`."""

    def __init__(self, placement: Placement, cluster: Cluster) -> None:
        self.nodes = [location.node for location in placement.locations]
        self._placement, self._cluster = placement, cluster
        self._names = [placement.name_of(number) for number in self.numbers]

    def collection(self) -> ShardedCollection:
        placement = self._placement
        return ShardedCollection(placement.uid, placement.name, placement.settings, self)

    def create(self) -> None:
        """Makes the empty shards. That is a long call, since a host may have to start first."""
        calls = {
            number: remote(ShardHost.create, name, self._placement.settings, number == 0).under(
                LONG
            )
            for number, name in enumerate(self._names)
        }
        results(self._attempt(calls))

    def attempt(self, requests: Mapping[int, Request[T]]) -> dict[int, T | EngineError]:
        calls: dict[int, RemoteCall[T]] = {
            number: RemoteCall(ShardHost.run, (self._names[number], request), request.policy)
            for number, request in requests.items()
        }
        return self._attempt(calls)

    def stream(self, number: int, request: Request[Iterator[T]]) -> Iterator[T]:
        def ask(sent: RemoteCall[Any]) -> Any:
            return results(self._attempt({number: sent.under(LONG)}))[0]

        token = ask(remote(ShardHost.open_stream, self._names[number], request))
        try:
            while values := ask(remote(ShardHost.next_of, token)):
                yield from values
        finally:
            with suppress(EngineError), only_while(lambda: True):
                ask(remote(ShardHost.close_stream, token))

    def _attempt(self, calls: Mapping[int, RemoteCall[T]]) -> dict[int, T | EngineError]:
        locations = self._placement.locations
        outcomes = self._cluster.attempt([(locations[n], sent) for n, sent in calls.items()])
        return {
            number: self._explained(number, each) if isinstance(each, EngineError) else each
            for number, each in zip(calls, outcomes, strict=True)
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
