"""A collection's writes, builds and description, over its shards.

Shard 0 fits the projection, since the hash makes it a fair sample, and the others are given that.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import only_while
from nearfold.index.checks import GivenVectors
from nearfold.index.contract import BaseCollection, Info, Moment
from nearfold.index.fidelity.stages import Answers, Found
from nearfold.index.given_projection import give_projection
from nearfold.index.items import Hits, Parts
from nearfold.index.options import SearchOptions
from nearfold.index.projection import Projection
from nearfold.index.settings import Settings
from nearfold.index.sharded.moment import ShardedMoment
from nearfold.index.sharded.shards import Job, Shard, Shards, T
from nearfold.index.storage import writes
from nearfold.index.storage.filters import Filter

_FITTER = 0


class ShardedCollection(BaseCollection):
    def __init__(self, uid: str, name: str, settings: Settings, shards: Shards) -> None:
        super().__init__(uid, name, settings)
        self.shards = shards
        self._shared = 0
        """The version of the projection that every shard is known to have been given."""

    def read(self, *, allow_partial: bool = False) -> AbstractContextManager[Moment]:
        return nullcontext(ShardedMoment(self.shards, self.settings, allow_partial))

    def nearest(self, queries: Vectors, options: SearchOptions, parts: Parts) -> Hits:
        with self.read(allow_partial=options.allow_partial) as moment:
            return moment.nearest(queries, options, parts)

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        """A stage counts only if every shard has it."""
        each = self.shards.each(lambda it: it.collection.answers(queries, own, options), long=True)
        return {
            stage: Found.best_of([answers[stage] for answers in each], options.k)
            for stage in each[0]
            if all(stage in answers for answers in each)
        }

    def info(self) -> Info:
        each = self.shards.each(lambda it: it.collection.info())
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
        self._fitter_first(lambda it: it.collection.build(queries))

    def ensure_index(self) -> None:
        self._fitter_first(lambda it: it.collection.ensure_index())

    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        return self.shards.one(_FITTER, lambda it: it.collection.project(vectors), long=True)

    def share_projection(self) -> None:
        """Hands a new projection on, if there is one. The shards then rebuild by themselves."""
        if len(self.shards.nodes) == 1:
            return
        if fitted := self.shards.one(_FITTER, partial(_projection_after, self._shared)):
            self._on_others(lambda it: give_projection(it.collection.record, *fitted))
            self._shared = fitted[0]

    def _fitter_first(self, job: Job[None]) -> None:
        self.shards.one(_FITTER, job, long=True)
        self.share_projection()
        self._on_others(job)

    def _on_others(self, job: Job[None]) -> None:
        self.shards.run(dict.fromkeys(self.shards.numbers[_FITTER + 1 :], job), long=True)

    def _upsert(self, ids: Sequence[str], vectors: Vectors, payloads: Sequence[str]) -> None:
        self._write(
            {
                number: partial(_upsert, _at(ids, rows), vectors[rows], _at(payloads, rows))
                for number, rows in self.shards.holding(ids).items()
            }
        )

    def _patch(self, ids: Sequence[str], patches: Sequence[str]) -> None:
        """Only its shard can tell that a patch is bad, so all try theirs before any keeps it."""
        holding = self.shards.holding(ids)
        for keep in (False, True) if len(holding) > 1 else (True,):
            self._write(
                {
                    number: partial(_patch, _at(ids, rows), _at(patches, rows), keep)
                    for number, rows in holding.items()
                }
            )

    def _delete(self, ids: Sequence[str]) -> int:
        holding = self.shards.holding(ids).items()
        return sum(self._write({n: partial(_delete, _at(ids, rows), None) for n, rows in holding}))

    def _delete_matching(self, where: Filter) -> int:
        return sum(self._write(dict.fromkeys(self.shards.numbers, partial(_delete, (), where))))

    def _write(self, jobs: Mapping[int, Job[T]]) -> list[T]:
        with only_while(lambda: True):  # A caller who hangs up must not leave it half done.
            return self.shards.run(jobs)


def _at(values: Sequence[str], positions: list[int]) -> list[str]:
    return [values[position] for position in positions]


def _upsert(ids: list[str], vectors: Vectors, payloads: list[str], shard: Shard) -> None:
    writes.upsert(shard.collection.record, ids, vectors, payloads)


def _patch(ids: list[str], patches: list[str], keep: bool, shard: Shard) -> None:
    writes.patch(shard.collection.record, ids, patches, keep=keep)


def _delete(ids: Sequence[str], where: Filter | None, shard: Shard) -> int:
    return shard.collection.delete(ids, where)


def _projection_after(version: int, shard: Shard) -> tuple[int, Projection] | None:
    collection = shard.collection
    loaded = collection.generation.for_view(collection.record.quick_view())
    if loaded.generation and loaded.published and loaded.published.projection_version > version:
        return loaded.published.projection_version, loaded.generation.space.projection
    return None
