"""A collection's writes, builds and description, over its shards.

Shard 0 fits the projection, since the hash makes it a fair sample, and the others are given that.
"""

from collections.abc import Sequence
from dataclasses import replace

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import wait_until
from nearfold.index.collection.base import BaseCollection, Info
from nearfold.index.sharding import index_requests as requests
from nearfold.index.sharding import writes
from nearfold.index.sharding.reader import ShardedReader
from nearfold.index.sharding.transport import Request, Transport
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import GivenVectors
from nearfold.index.values.writes import Write, Writer

_FITTER = 0
_BUILD_POLL_SECONDS = 0.1


class ShardedCollection(BaseCollection):
    """A collection as a coordinator sees it."""

    def __init__(self, uid: str, name: str, settings: Settings, shards: Transport) -> None:
        super().__init__(uid, name, settings)
        self.shards = shards
        self._shared = 0
        """The version of the projection that every shard is known to have been given."""

    def read(self, *, allow_partial: bool = False) -> ShardedReader:
        return ShardedReader(self, self.shards, allow_partial)

    def info(self) -> Info:
        each = self.shards.each(requests.Describe(self.name))
        indexes = [info.index for info in each if info.index]
        index = None
        if indexes:
            index = replace(
                indexes[0],
                number=sum(index.number for index in indexes),
                lists=sum(index.lists for index in indexes),
                bytes=sum(index.bytes for index in indexes),
            )
        activities = (info.activity for info in each)
        return Info(
            settings=each[0].settings,
            count=sum(info.count for info in each),
            unindexed=sum(info.unindexed for info in each),
            deleted=sum(info.deleted for info in each),
            disk_bytes=sum(info.disk_bytes for info in each),
            index=index,
            activity=max(activities, key=lambda a: (bool(a.error), bool(a.task), -a.progress)),
            shards=tuple(zip(self.shards.nodes, (info.count for info in each), strict=True)),
        )

    def ask_for_build(self, queries: GivenVectors = ()) -> None:
        self.shards.each(requests.AskForBuild(queries))

    def build(self, queries: GivenVectors = ()) -> None:
        self._fitter_first(requests.AskForBuild(queries))

    def compact(self) -> None:
        """A projection may hold vectors, so the others drop the old one if they get no new one."""
        others = self.shards.numbers[_FITTER + 1 :]
        self._build_on([_FITTER], requests.AskForPurge())
        if not self.shards.one(_FITTER, requests.HasIndex()):
            self.shards.run(dict.fromkeys(others, requests.ForgetProjection()))
        self.share_projection()
        self._build_on(others, requests.AskForPurge())

    def ensure_index(self) -> None:
        self._fitter_first(requests.AskForMissingIndex())

    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        self.checked(vectors)
        if not self.shards.one(_FITTER, requests.HasIndex()):
            self._build_on([_FITTER], requests.AskForMissingIndex())
        return self.shards.one(_FITTER, requests.Project(vectors))

    def share_projection(self) -> None:
        """Hands a new projection on, if there is one. The shards then rebuild by themselves."""
        others = self.shards.numbers[_FITTER + 1 :]
        if others and (fitted := self.shards.one(_FITTER, requests.GetProjection(self._shared))):
            self.shards.run(dict.fromkeys(others, requests.GiveProjection(*fitted)))
            self._shared = fitted[0]

    def _fitter_first(self, ask: Request[int | None]) -> None:
        self._build_on([_FITTER], ask)
        self.share_projection()
        self._build_on(self.shards.numbers[_FITTER + 1 :], ask)

    def _build_on(self, numbers: Sequence[int], ask: Request[int | None]) -> None:
        """Asks each shard for a build, and waits here, where that takes none of their threads."""
        builds = zip(numbers, self.shards.run(dict.fromkeys(numbers, ask)), strict=True)
        pending = {number: requests.HasBuilt(build) for number, build in builds if build}

        def all_built() -> bool:
            for number, built in zip([*pending], self.shards.run(pending), strict=True):
                if built:
                    del pending[number]
            return not pending

        wait_until(all_built, _BUILD_POLL_SECONDS)

    def apply(self, write: Write, writer: Writer | None = None) -> int:
        return writes.apply(self.shards, write, writer)
