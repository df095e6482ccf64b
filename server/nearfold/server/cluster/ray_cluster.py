"""A cluster on Ray, in which the catalog and each shard host is an actor."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import ray

from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.sharding.transport import T
from nearfold.server.cluster import actors
from nearfold.server.cluster.base import Address, Cluster, RemoteCall
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.environment import CATALOGUE_LABEL, NODE_LABEL
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config


class RayCluster(Cluster):
    """For a process that has joined Ray. Actors that it has to create get `config`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._actors: dict[Address, actors.Actor] = {}

    def attempt(self, calls: Sequence[tuple[Address, RemoteCall[T]]]) -> list[T | EngineError]:
        return actors.attempt([(self._actor(address), sent) for address, sent in calls])

    def live_nodes(self) -> set[str]:
        return actors.labels_of_live_nodes(NODE_LABEL)

    def _actor(self, address: Address) -> actors.Actor:
        if actor := self._actors.get(address):
            return actor
        if address is None:
            actor = actors.Actor("catalogue", (CATALOGUE_LABEL, "true"), _catalog, self._config)
        else:
            name, label = f"store/{address.node}/{address.number}", (NODE_LABEL, address.node)
            actor = actors.Actor(name, label, partial(ShardHost, address.number), self._config)
        return self._actors.setdefault(address, actor)


@contextmanager
def joined(config: Config) -> Iterator[RayCluster]:
    """Joins the Ray cluster at `config.ray` for the block."""
    try:
        ray.init(
            config.ray, namespace=actors.NAMESPACE, log_to_driver=False, logging_level=logging.ERROR
        )
    except Exception as error:  # Of many kinds: no route, no token, another version.
        raise UnavailableError(f"cannot join Ray at {config.ray}: {error}") from None
    try:
        yield RayCluster(config.for_shards())
    finally:
        ray.shutdown()


def _catalog(data: Path, config: Config) -> ClusterCatalog:
    return ClusterCatalog(data, RayCluster(config))
