"""The writes that change a collection, as values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

from nearfold.index.arrays import Vectors
from nearfold.index.filters.tree import Filter
from nearfold.index.values.validation import check_range

_MAX_ID_BYTES = 64
_MAX_SPARED = 100_000


@dataclass(frozen=True)
class Writer:
    """The process that sent a write, and which of its earlier writes it has given up."""

    id: str
    number: int  # Of this write.
    fence: int = 0  # The writes with lower numbers are over, except those `spared`.
    spared: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_range("the length of the writer's id", len(self.id.encode()), 1, _MAX_ID_BYTES)
        check_range("the number of spared writes", len(self.spared), 0, _MAX_SPARED)


class Existing(Enum):
    """What an upsert does with an id that is stored, or that came earlier in the same upsert."""

    REPLACE = auto()
    ERROR = auto()
    SKIP = auto()


@dataclass(frozen=True)
class Upsert:
    """Stores items. `vectors` is (len(ids), dim), already scaled, and payloads are JSON text."""

    ids: Sequence[str]
    vectors: Vectors
    payloads: Sequence[str]
    existing: Existing = Existing.REPLACE

    def take(self, rows: list[int]) -> Self:
        ids, payloads = _at(self.ids, rows), _at(self.payloads, rows)
        return replace(self, ids=ids, vectors=self.vectors[rows], payloads=payloads)


@dataclass(frozen=True)
class Patch:
    """Merges a JSON merge patch into the payload of each id."""

    ids: Sequence[str]
    patches: Sequence[str]

    def take(self, rows: list[int]) -> Self:
        return replace(self, ids=_at(self.ids, rows), patches=_at(self.patches, rows))


@dataclass(frozen=True)
class UpdateVectors:
    """Gives each id a new vector, as in `Upsert`, and keeps its payload."""

    ids: Sequence[str]
    vectors: Vectors

    def take(self, rows: list[int]) -> Self:
        return replace(self, ids=_at(self.ids, rows), vectors=self.vectors[rows])


@dataclass(frozen=True)
class Delete:
    """Deletes those of `ids` that are stored."""

    ids: Sequence[str]

    def take(self, rows: list[int]) -> Self:
        return replace(self, ids=_at(self.ids, rows))


@dataclass(frozen=True)
class PatchMatching:
    """Merges one patch into the payload of every item that matches."""

    where: Filter
    patch: str


@dataclass(frozen=True)
class DeleteMatching:
    """Deletes every item that matches."""

    where: Filter


@dataclass(frozen=True)
class Configure:
    """Replaces some settings. `changes` are keywords of `Settings`."""

    changes: Mapping[str, Any]


ById = Upsert | Patch | UpdateVectors | Delete
"""The writes that are split over shards. Each shard gets the others whole."""
Write = ById | PatchMatching | DeleteMatching | Configure


def is_conditional(write: Write) -> bool:
    """Whether what is stored can make `apply` refuse the write."""
    if isinstance(write, Upsert):
        return write.existing is Existing.ERROR
    return not isinstance(write, Delete | DeleteMatching)


def _at(values: Sequence[str], rows: list[int]) -> list[str]:
    return [values[row] for row in rows]
