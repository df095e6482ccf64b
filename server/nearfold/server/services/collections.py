"""`nearfold.v1.CollectionService`."""

import reprlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.collection.base import BaseCollection
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.database import AnyDatabase
from nearfold.index.errors import AlreadyExistsError
from nearfold.index.values.settings import Settings
from nearfold.rules import quoted
from nearfold.server.replica.copies import Copy
from nearfold.server.services import decode, settings
from nearfold.v1 import collections_pb2 as pb

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class CollectionService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["CollectionService"]
    _database: AnyDatabase
    _replica: bool

    def CreateCollection(self, request: pb.CreateCollectionRequest) -> pb.CreateCollectionResponse:
        wanted = settings.of_new(request.settings)
        try:
            collection = self._database.create(request.name, wanted, _shards(request))
        except AlreadyExistsError:
            if not request.exist_ok:
                raise
            collection = self._database.collection(request.name)
            _check_agreement(collection, request)
        return pb.CreateCollectionResponse(collection=_described(collection))

    def ConfigureCollection(
        self, request: pb.ConfigureCollectionRequest
    ) -> pb.ConfigureCollectionResponse:
        collection = self._database.collection(request.collection)
        changes = settings.changes(request.settings, request.reset)
        collection.configure(changes, decode.writer(request))
        return pb.ConfigureCollectionResponse(collection=_described(collection))

    def GetCollection(self, request: pb.GetCollectionRequest) -> pb.GetCollectionResponse:
        collection = self._database.collection(request.collection)
        message = _described(collection)
        if self._replica and (copy := Copy.named(collection.name)):
            message.snapshot_age_seconds = max(0, time.time() - copy.taken_at)
        return pb.GetCollectionResponse(collection=message)

    def ListCollections(self, _: pb.ListCollectionsRequest) -> pb.ListCollectionsResponse:
        catalog = self._database.catalog
        names = [entry.name for entry in catalog.entries()]
        return pb.ListCollectionsResponse(names=names, aliases=catalog.aliases())

    def DropCollection(self, request: pb.DropCollectionRequest) -> pb.DropCollectionResponse:
        self._database.drop(request.collection)
        return pb.DropCollectionResponse()

    def BuildIndex(self, request: pb.BuildIndexRequest) -> pb.BuildIndexResponse:
        collection = self._database.collection(request.collection)
        collection.build(decode.vectors(request.queries))
        return pb.BuildIndexResponse(collection=_described(collection))

    def Compact(self, request: pb.CompactRequest) -> pb.CompactResponse:
        collection = self._database.collection(request.collection)
        collection.compact()
        return pb.CompactResponse(collection=_described(collection))

    def SetAlias(self, request: pb.SetAliasRequest) -> pb.SetAliasResponse:
        self._database.catalog.set_alias(request.alias, request.collection)
        return pb.SetAliasResponse()

    def DropAlias(self, request: pb.DropAliasRequest) -> pb.DropAliasResponse:
        self._database.catalog.drop_alias(request.alias)
        return pb.DropAliasResponse()

    def Snapshot(self, request: pb.SnapshotRequest) -> Iterator[pb.SnapshotResponse]:
        for piece in write_snapshot(self._database.collection(request.collection)):
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield pb.SnapshotResponse(data=piece[start : start + _CHUNK_BYTES])

    def Restore(self, stream: Iterator[pb.RestoreRequest]) -> pb.RestoreResponse:
        first = next(stream, pb.RestoreRequest())
        data = (request.data for request in chain([first], stream))
        collection = self._database.restore(first.name, data, _shards(first))
        return pb.RestoreResponse(collection=_described(collection))


def _shards(request: pb.CreateCollectionRequest | pb.RestoreRequest) -> int | None:
    return request.shards if request.HasField("shards") else None


def _check_agreement(collection: BaseCollection, request: pb.CreateCollectionRequest) -> None:
    """Refuses a collection that differs from the request in its scales or in anything given."""
    info, wanted = collection.info(), {"scales": Settings.scales} | settings.given(request.settings)
    differences = [
        f"{name} is {_shown(getattr(info.settings, name))}, not {_shown(wanted[name])}"
        for name in info.settings.differences(wanted)
    ]
    if _shards(request) not in (None, shards := len(info.shards) or 1):
        differences.append(f"shards is {shards}, not {request.shards}")
    if differences:
        raise AlreadyExistsError(
            f'"{request.name}" exists with other settings: {"; ".join(differences)}'
        )


def _shown(value: object) -> str:
    if isinstance(value, str):
        return quoted(str(value))
    return reprlib.repr(list(value) if isinstance(value, tuple) else value)


def _described(collection: BaseCollection) -> pb.Collection:
    info = collection.info()
    message = pb.Collection(
        name=collection.name,
        settings=settings.message_of(info.settings),
        count=info.count,
        unindexed=info.unindexed,
        deleted=info.deleted,
        disk_bytes=info.disk_bytes,
        shards=[pb.Shard(node=node, count=count) for node, count in info.shards],
    )
    if index := info.index:
        generation = message.generation
        generation.number, generation.projection_version = index.number, index.projection_version
        generation.reduced_dim, generation.lists = index.reduced_dim, index.lists
        generation.bytes = index.bytes
    if info.activity.task or info.activity.error:
        message.activity.task = info.activity.task
        message.activity.progress = info.activity.progress
        message.activity.error = info.activity.error
    return message
