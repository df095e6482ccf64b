"""A cluster within one process, on which sharded code runs without Ray. See docs/development.md."""

import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from nearfold.index.cancellation import current_condition
from nearfold.index.errors import EngineError
from nearfold.index.limits import reserve_memory
from nearfold.index.sharding.transport import T
from nearfold.server.cluster.base import Address, Cluster, Receiver, RemoteCall
from nearfold.server.cluster.catalog import ClusterCatalog
from nearfold.server.cluster.shard_host import ShardHost
from nearfold.server.config import Config

_NODES = {"a", "b"}


class InProcessCluster(Cluster):
    """Two nodes in subfolders of `data`. Calls and replies are pickled, as between processes."""

    def __init__(self, data: Path, config: Config) -> None:
        self._data, self._config = data, config
        self._receivers: dict[Address, Receiver] = {}

    def attempt(self, calls: Sequence[tuple[Address, RemoteCall[T]]]) -> list[T | EngineError]:
        outcomes = []
        for address, sent in calls:
            receiver = self._receivers.get(address) or self._add_receiver(address)
            wanted = current_condition() if sent.policy.cancellable else lambda: True
            with receiver.answering(pickle.loads(pickle.dumps(sent)), wanted) as (size, reply):
                pickled = pickle.dumps(reply)
            reserve_memory(size)
            outcomes.append(pickle.loads(pickled))
        return outcomes

    def live_nodes(self) -> set[str]:
        return _NODES

    def _add_receiver(self, address: Address) -> Receiver:
        """Of two threads that race here, both get the first one's."""
        return self._receivers.setdefault(address, Receiver(partial(self._make, address)))

    def _make(self, address: Address) -> object:
        if address is None:
            return ClusterCatalog(self._data / min(_NODES), self)
        return ShardHost(address.number, self._data / address.node, self._config)
