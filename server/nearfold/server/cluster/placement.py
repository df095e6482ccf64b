"""Where a collection's shards are."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec

from nearfold.index.storage.formats import Format
from nearfold.index.values.settings import Settings

_NAME_KEPT = 80  # Of a collection's name in its shards', which must stay within 128.


@dataclass(frozen=True)
class ShardLocation:
    """A shard host: its node, and its number among that node's hosts."""

    node: str
    number: int


class Placement(msgspec.Struct, frozen=True):
    """A sharded collection's identity and settings, and the location of each shard."""

    uid: str
    name: str
    settings: Settings
    locations: tuple[ShardLocation, ...] = msgspec.field(name="homes")

    def name_of(self, shard: int) -> str:
        """The shard's name on its host. The uid tells it from a shard of an earlier namesake."""
        return f"{self.name[:_NAME_KEPT]}.{shard}.{self.uid}"

    @staticmethod
    def uid_in(shard_name: str) -> str:
        return shard_name.rpartition(".")[2]


PLACEMENT = Format(Placement)


def place(
    shards: int, nodes: Collection[str], others: Iterable[Placement]
) -> tuple[ShardLocation, ...]:
    """Deals shards out, to the nodes with the fewest first. No two share a process."""
    load = Counter(location.node for placement in others for location in placement.locations)
    order = sorted(nodes, key=lambda node: (load[node], node))
    return tuple(
        ShardLocation(order[shard % len(order)], shard // len(order)) for shard in range(shards)
    )
