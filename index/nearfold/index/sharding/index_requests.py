"""The requests that describe a shard's index, build it, and share its projection."""

from dataclasses import dataclass, replace

from nearfold.index.arrays import Vectors
from nearfold.index.collection.base import Info
from nearfold.index.maintenance.shared_projection import await_projection, give_projection
from nearfold.index.projection.base import Projection
from nearfold.index.sharding.transport import LONG, Request, Shard
from nearfold.index.values.validation import GivenVectors


@dataclass(frozen=True)
class Describe(Request[Info]):
    """Gets the shard's `Info`, whose error calls it by its collection's `name`."""

    name: str

    def run(self, shard: Shard) -> Info:
        info = shard.collection.info()
        error = info.activity.error.replace(shard.collection.name, self.name)
        return replace(info, activity=replace(info.activity, error=error))


@dataclass(frozen=True)
class AskForBuild(Request[int | None]):
    """Gets the number of a new build."""

    policy = LONG
    queries: GivenVectors

    def run(self, shard: Shard) -> int | None:
        return shard.collection.ask_for_build(self.queries)


@dataclass(frozen=True)
class AskForPurge(Request[int | None]):
    """Gets the number of a build that leaves no deleted data in the shard's files."""

    policy = LONG

    def run(self, shard: Shard) -> int | None:
        return shard.collection.ask_for_build(purge=True)


@dataclass(frozen=True)
class AskForMissingIndex(Request[int | None]):
    """Gets the number of a first build, or None if none is needed."""

    policy = LONG

    def run(self, shard: Shard) -> int | None:
        return shard.collection.ask_for_missing_index()


@dataclass(frozen=True)
class HasBuilt(Request[bool]):
    policy = LONG
    build: int

    def run(self, shard: Shard) -> bool:
        return shard.collection.has_built(self.build)


@dataclass(frozen=True)
class HasIndex(Request[bool]):
    def run(self, shard: Shard) -> bool:
        return shard.collection.has_index()


@dataclass(frozen=True)
class Project(Request[tuple[Vectors, int]]):
    policy = LONG
    vectors: GivenVectors

    def run(self, shard: Shard) -> tuple[Vectors, int]:
        return shard.collection.project(self.vectors)


@dataclass(frozen=True)
class GetProjection(Request[tuple[int, Projection] | None]):
    """Gets the shard's projection with its version, if that is newer than `version`."""

    version: int

    def run(self, shard: Shard) -> tuple[int, Projection] | None:
        collection = shard.collection
        loaded = collection.generation.for_view(collection.store.quick_view())
        if loaded.generation and loaded.meta and loaded.meta.projection_version > self.version:
            return loaded.meta.projection_version, loaded.generation.transform.projection
        return None


@dataclass(frozen=True)
class GiveProjection(Request[None]):
    version: int
    projection: Projection

    def run(self, shard: Shard) -> None:
        give_projection(shard.collection.store, self.version, self.projection)


@dataclass(frozen=True)
class ForgetProjection(Request[None]):
    def run(self, shard: Shard) -> None:
        await_projection(shard.collection.store)
