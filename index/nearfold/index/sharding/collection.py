"""A collection's writes, builds and description, over its shards.

Shard 0 fits the projection, since the hash makes it a fair sample, and the others are given that.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import wait_until
from nearfold.index.collection.base import BaseCollection, Info, Reader
from nearfold.index.fidelity.stages import Answers, Found
from nearfold.index.maintenance.shared_projection import give_projection
from nearfold.index.projection import Projection
from nearfold.index.sharding import writes
from nearfold.index.sharding.reader import ShardedReader
from nearfold.index.sharding.transport import Job, Shard, Transport
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import GivenVectors
from nearfold.index.values.writes import Write, Writer

_FITTER = 0
_BUILD_POLL_SECONDS = 0.1


class ShardedCollection(BaseCollection):
    def __init__(self, uid: str, name: str, settings: Settings, shards: Transport) -> None:
        super().__init__(uid, name, settings)
        self.shards = shards
        self._shared = 0
        """The version of the projection that every shard is known to have been given."""

    def read(self, *, allow_partial: bool = False) -> AbstractContextManager[Reader]:
        return nullcontext(ShardedReader(self.shards, self.settings, allow_partial))

    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits:
        with self.read(allow_partial=options.allow_partial) as reader:
            return reader.nearest(queries, options, include)

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        """A stage counts only if every shard has it."""
        each = self.shards.each(lambda it: it.collection.answers(queries, own, options), long=True)
        return {
            stage: Found.best_of([answers[stage] for answers in each], options.k)
            for stage in each[0]
            if all(stage in answers for answers in each)
        }

    def info(self) -> Info:
        each = self.shards.each(partial(_info_as, self.name))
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
            count=sum(info.count for info in each),
            unindexed=sum(info.unindexed for info in each),
            deleted=sum(info.deleted for info in each),
            disk_bytes=sum(info.disk_bytes for info in each),
            index=index,
            activity=max(activities, key=lambda a: (bool(a.error), bool(a.task), -a.progress)),
            shards=tuple(zip(self.shards.nodes, (info.count for info in each), strict=True)),
        )

    def ask_for_build(self, queries: GivenVectors = ()) -> list[int]:
        return self.shards.each(lambda it: it.collection.ask_for_build(queries))

    def build(self, queries: GivenVectors = ()) -> None:
        self._fitter_first(lambda it: it.collection.ask_for_build(queries))

    def ensure_index(self) -> None:
        self._fitter_first(_ask_for_missing_index)

    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        if images := self.shards.one(_FITTER, partial(_project_if_indexed, vectors), long=True):
            return images
        self.checked(vectors)
        self._build_on([_FITTER], _ask_for_missing_index)
        return self.shards.one(_FITTER, lambda it: it.collection.project(vectors), long=True)

    def share_projection(self) -> None:
        """Hands a new projection on, if there is one. The shards then rebuild by themselves."""
        if len(self.shards.nodes) == 1:
            return
        if fitted := self.shards.one(_FITTER, partial(_projection_after, self._shared)):
            others = self.shards.numbers[_FITTER + 1 :]
            self.shards.run(
                dict.fromkeys(others, lambda it: give_projection(it.collection.store, *fitted))
            )
            self._shared = fitted[0]

    def _fitter_first(self, ask: Job[int | None]) -> None:
        self._build_on([_FITTER], ask)
        self.share_projection()
        self._build_on(self.shards.numbers[_FITTER + 1 :], ask)

    def _build_on(self, numbers: Sequence[int], ask: Job[int | None]) -> None:
        """Gets a ticket from each shard, and waits here, where that takes none of their threads."""
        tickets = self.shards.run(dict.fromkeys(numbers, ask), long=True)
        pending = {n: partial(_has_built, t) for n, t in zip(numbers, tickets, strict=True) if t}

        def all_built() -> bool:
            for number, built in zip([*pending], self.shards.run(pending, long=True), strict=True):
                if built:
                    del pending[number]
            return not pending

        wait_until(all_built, _BUILD_POLL_SECONDS)

    def apply(self, write: Write, writer: Writer | None = None) -> int:
        return writes.apply(self.shards, write, writer)

    def _is_partial(self, reader: Reader) -> bool:
        return isinstance(reader, ShardedReader) and bool(reader.missing)


def _info_as(name: str, shard: Shard) -> Info:
    """The shard's description, whose error calls it by the collection's name."""
    info = shard.collection.info()
    error = info.activity.error.replace(shard.collection.name, name)
    return replace(info, activity=replace(info.activity, error=error))


def _ask_for_missing_index(shard: Shard) -> int | None:
    return shard.collection.ask_for_missing_index()


def _has_built(ticket: int, shard: Shard) -> bool:
    return shard.collection.has_built(ticket)


def _project_if_indexed(vectors: GivenVectors, shard: Shard) -> tuple[Vectors, int] | None:
    return shard.collection.project(vectors) if shard.collection.has_index() else None


def _projection_after(version: int, shard: Shard) -> tuple[int, Projection] | None:
    collection = shard.collection
    loaded = collection.generation.for_view(collection.store.quick_view())
    if loaded.generation and loaded.meta and loaded.meta.projection_version > version:
        return loaded.meta.projection_version, loaded.generation.transform.projection
    return None
